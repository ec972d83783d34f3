package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

const (
	// greetingTimeout is how long an endpoint has to answer its first request.
	greetingTimeout = 10 * time.Second
	requestTimeout  = 30 * time.Second
)

// ServerOptions say how to reach a running etcd. The files hold PEM.
type ServerOptions struct {
	Endpoints                 []string
	CAFile, CertFile, KeyFile string
}

// ErrNotEtcd says that a server only imitates etcd. kine does not promise to
// list every key, and has no members to compare.
var ErrNotEtcd = errors.New("this store is not etcd but an imitation such as kine, so kmsctl cannot be sure to see every object in it")

// ErrTwoClusters says that one list of endpoints leads to several etcds.
var ErrTwoClusters = errors.New("different etcd clusters")

// ErrDenied says that etcd does not let this client read some keys.
var ErrDenied = errors.New("permission denied")

// Server is a running etcd. It sends every request to one endpoint.
type Server struct {
	client    *clientv3.Client
	endpoints []string // as given
	tls       *tls.Config
	home      string // a key that the client may read
	clusterID uint64

	// Of the last Scan.
	revision  int64
	rewritten []version
}

// Dial connects to the first endpoint that answers, and fails unless all that
// answer are of one cluster. The client must be allowed to read under prefix.
func Dial(ctx context.Context, o ServerOptions, prefix string) (*Server, error) {
	settings, err := o.TLS()
	if err != nil {
		return nil, err
	}
	return (&Server{tls: settings, home: prefix}).DialOther(ctx, o.Endpoints)
}

// DialOther is Dial for other endpoints, with the certificates that s has read.
func (s *Server) DialOther(ctx context.Context, endpoints []string) (*Server, error) {
	endpoints = usertext.TidyList(endpoints)
	servers, failures := make([]*Server, len(endpoints)), make([]error, len(endpoints))
	var greetings sync.WaitGroup
	for i, endpoint := range endpoints {
		greetings.Go(func() { servers[i], _, failures[i] = s.greet(ctx, endpoint, false) })
	}
	greetings.Wait()
	servers = slices.DeleteFunc(servers, func(server *Server) bool { return server == nil })
	if len(servers) == 0 {
		return nil, cmp.Or(ctx.Err(), cmp.Or(failures...), errors.New("--etcd-endpoints names no URL"))
	}
	first := servers[0]
	first.endpoints = endpoints
	var failure error
	for _, other := range servers[1:] {
		same, err := first.IsSameCluster(ctx, other)
		if err == nil && !same {
			err = fmt.Errorf("%s and %s are of %w; list the members of one alone, as kube-apiserver's --etcd-servers does",
				first, other, ErrTwoClusters)
		}
		failure = cmp.Or(failure, err)
		other.Close()
	}
	if failure != nil {
		first.Close()
		return nil, failure
	}
	return first, nil
}

// greet connects to one endpoint, and asks who answers there. With local set,
// the member does not consult the others.
func (s *Server) greet(ctx context.Context, endpoint string, local bool) (_ *Server, memberID uint64, _ error) {
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{strings.TrimRight(endpoint, "/")}, TLS: s.tls, Logger: zap.NewNop(), MaxUnaryRetries: 5,
	})
	if err != nil {
		return nil, 0, fmt.Errorf("--etcd-endpoints: %w", err)
	}
	own := &Server{client: client, tls: s.tls, home: s.home}
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	answer, err := own.read(ctx, &etcdserverpb.RangeRequest{Key: []byte(s.home), Serializable: local})
	if own.clusterID = answer.GetHeader().GetClusterId(); err == nil && own.clusterID == 0 {
		err = ErrNotEtcd
	}
	if err != nil {
		own.Close()
		return nil, 0, err
	}
	return own, answer.Header.MemberId, nil
}

// IsSameCluster reports whether two servers are of one etcd. Their ids do not
// settle that, since a restored copy, or an etcd made with the same flags, has
// the same id. Within one cluster, successive reads never go back in revision.
func (s *Server) IsSameCluster(ctx context.Context, other *Server) (bool, error) {
	var revisions []int64
	for _, server := range []*Server{s, other, s} {
		revision, err := server.now(ctx)
		if err != nil {
			return false, err
		}
		revisions = append(revisions, revision)
	}
	return s.clusterID == other.clusterID && slices.IsSorted(revisions), nil
}

// TLS returns the client's settings, or nil if no file is named. It reads each
// file once, so any may be a pipe.
func (o ServerOptions) TLS() (*tls.Config, error) {
	if o.CAFile == "" && o.CertFile == "" && o.KeyFile == "" {
		return nil, nil
	}
	if (o.CertFile == "") != (o.KeyFile == "") {
		return nil, errors.New("--etcd-cert and --etcd-key go together")
	}
	config, err := transport.TLSInfo{TrustedCAFile: o.CAFile}.ClientConfig()
	if err == nil && o.CertFile != "" { // TLSInfo would read the pair again at every handshake
		var pair tls.Certificate
		pair, err = tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("etcd's certificates: %w; run this as root", err)
	case err != nil:
		return nil, fmt.Errorf("etcd's certificates: %w; %s must be PEM files of a CA, a client certificate and its key",
			err, cmp.Or(o.CAFile, "--etcd-cacert")+", "+cmp.Or(o.CertFile, "--etcd-cert")+" and "+cmp.Or(o.KeyFile, "--etcd-key"))
	case o.CAFile != "" && config.RootCAs.Equal(x509.NewCertPool()):
		return nil, fmt.Errorf("%s holds no PEM certificate; give etcd's CA as --etcd-cacert", o.CAFile)
	}
	return config, nil
}

// now returns the cluster's present revision.
func (s *Server) now(ctx context.Context) (int64, error) {
	answer, err := s.read(ctx, &etcdserverpb.RangeRequest{Key: []byte(s.home)})
	return answer.GetHeader().GetRevision(), err
}

// read goes beneath the client's Get, which waits for a connection and then
// reports a timeout in place of the reason why there is none.
func (s *Server) read(ctx context.Context, request *etcdserverpb.RangeRequest) (*etcdserverpb.RangeResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer, err := clientv3.RetryKVClient(s.client).Range(ctx, request, grpc.WaitForReady(false), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	switch {
	case errors.Is(err, rpctypes.ErrGRPCCompacted), errors.Is(err, rpctypes.ErrGRPCFutureRev):
		return nil, rpctypes.Error(err)
	case err != nil:
		return nil, s.explain(err)
	case s.clusterID != 0 && answer.GetHeader().GetClusterId() != s.clusterID:
		return nil, fmt.Errorf("%s answers from %w; give the members' own addresses", s, ErrTwoClusters)
	}
	return answer, nil
}

func (s *Server) explain(err error) error {
	if status.Code(err) == codes.PermissionDenied {
		return fmt.Errorf("read etcd at %s: %w; use a client certificate that may read every key under %s, or a snapshot", s, ErrDenied, s.home)
	}
	return fmt.Errorf("read etcd at %s: %s; check the address and its scheme, --etcd-cacert, --etcd-cert and --etcd-key", s, status.Convert(err).Message())
}

// String returns the endpoint.
func (s *Server) String() string { return s.client.Endpoints()[0] }

// Close ends the connection.
func (s *Server) Close() error { return s.client.Close() }
