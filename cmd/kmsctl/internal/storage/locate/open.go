package locate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

// Open returns the snapshot or the running etcd. With neither flags nor a
// kube-apiserver here, the error is an ErrNoAPIServer.
func (f *Flags) Open(ctx context.Context) (*Store, error) {
	if f.Snapshot.Path != "" {
		return OpenFiles(ctx, f.Prefix, f.Snapshot)
	}
	s := &Store{Kind: Running}
	options, prefix := f.Etcd, f.Prefix
	given := len(options.Endpoints) > 0
	server, err := f.apiServer()
	if err != nil && !given {
		return nil, fmt.Errorf("%w; %s", err, f.advice())
	}
	if server != nil && (!given || !f.hasCertificates() && isTLS(options.Endpoints)) {
		if options, prefix, err = f.completeFrom(server); err != nil {
			return nil, err
		}
	}
	s.Prefix = stored.NewPrefix(cmp.Or(prefix, stored.DefaultPrefix))
	main, err := etcd.Dial(ctx, options, string(s.Prefix))
	if err != nil {
		return nil, err
	}
	s.Servers, s.certificates = []*etcd.Server{main}, options
	if !given {
		s.FoundIn = server.Pos.File
	}
	if server != nil {
		f.addOverrides(ctx, s, server, options)
	}
	if s.Missed != nil && !given {
		s.Close()
		return nil, fmt.Errorf("%w; to go on with the main etcd alone, give --etcd-endpoints", s.Missed)
	}
	return s, nil
}

// completeFrom fills in what the flags leave out of the main etcd and its prefix.
func (f *Flags) completeFrom(server *deployment.APIServer) (options etcd.ServerOptions, prefix string, err error) {
	if options, err = f.WithCertificates(server); err != nil {
		return options, "", err
	}
	if len(options.Endpoints) == 0 {
		clusters, err := etcdClusters(server)
		if err != nil {
			return options, "", err
		}
		options.Endpoints = clusters[0].endpoints
	}
	prefix, err = f.prefixOf(server)
	return options, prefix, err
}

// addOverrides adds the etcds of kube-apiserver's --etcd-servers-overrides, unless
// s is of another cluster than this node's, as a hosted control plane's may be.
func (f *Flags) addOverrides(ctx context.Context, s *Store, server *deployment.APIServer, options etcd.ServerOptions) {
	clusters, err := etcdClusters(server)
	if err != nil || len(clusters) == 1 {
		s.knowsOverrides = s.FoundIn != ""
		return // the flags have said where etcd is, and NotCovered says the rest
	}
	dial := func(endpoints []string) (*etcd.Server, error) {
		if options.CAFile+options.CertFile != "" || !isTLS(endpoints) { // the files may be pipes, and are read once
			return s.Servers[0].DialOther(ctx, endpoints)
		}
		own, err := f.WithCertificates(server)
		if own.Endpoints = endpoints; err != nil {
			return nil, err
		}
		return etcd.Dial(ctx, own, string(s.Prefix))
	}
	isGiven := func(endpoint string) bool { return slices.Contains(usertext.TidyList(options.Endpoints), endpoint) }
	if !slices.ContainsFunc(clusters[0].endpoints, isGiven) && !isAlsoAt(ctx, s.Servers[0], clusters[0].endpoints, dial) {
		return
	}
	if prefix, err := (&Flags{}).prefixOf(server); s.FoundIn == "" && err == nil && stored.NewPrefix(cmp.Or(prefix, stored.DefaultPrefix)) != s.Prefix {
		return
	}
	for _, override := range clusters[1:] {
		other, err := dial(override.endpoints)
		if err != nil {
			s.Missed = fmt.Errorf("kube-apiserver keeps %s in another etcd, by its --etcd-servers-overrides: %w", override.resource, err)
			continue
		}
		s.Servers, s.Overridden = append(s.Servers, other), append(s.Overridden, override.resource)
	}
	s.knowsOverrides = true
}

// isAlsoAt reports whether an etcd is shown to be the one at other endpoints.
func isAlsoAt(ctx context.Context, known *etcd.Server, endpoints []string, dial func([]string) (*etcd.Server, error)) bool {
	other, err := dial(endpoints)
	if err != nil {
		return false
	}
	defer other.Close()
	same, err := known.IsSameCluster(ctx, other)
	return same && err == nil
}

func (f *Flags) advice() string {
	if f.takesSnapshot {
		return "run this as root on a control-plane node, or give one of --snapshot FILE and --etcd-endpoints URL"
	}
	return "run this as root on a control-plane node, or give --etcd-endpoints URL"
}

// prefixOf returns --etcd-prefix, or else kube-apiserver's. It is empty if neither has one.
func (f *Flags) prefixOf(server *deployment.APIServer) (string, error) {
	flag, set := server.Flag("etcd-prefix")
	switch {
	case f.Prefix != "" || !set:
		return f.Prefix, nil
	case !deployment.Known(flag.Text):
		return "", fmt.Errorf("%s: kube-apiserver's --etcd-prefix is only filled in when it starts; give --etcd-prefix", flag.Pos)
	}
	return cmp.Or(flag.Text, "/"), nil
}

func isTLS(endpoints []string) bool {
	return slices.ContainsFunc(endpoints, func(e string) bool { return strings.Contains(e, "https://") })
}

// etcdCluster is one etcd of a kube-apiserver.
type etcdCluster struct {
	resource  string // the first that is kept there; empty for the main etcd
	endpoints []string
}

// etcdClusters returns the main etcd, and each other one that holds some
// resource, as kops has for events.
func etcdClusters(server *deployment.APIServer) ([]etcdCluster, error) {
	clusters := []etcdCluster{{endpoints: server.List("etcd-servers")}}
	for _, override := range server.List("etcd-servers-overrides") {
		resource, list, _ := strings.Cut(override, "#")
		endpoints := strings.Split(list, ";")
		if override != "" && !slices.ContainsFunc(clusters, func(known etcdCluster) bool { return slices.Contains(known.endpoints, endpoints[0]) }) {
			clusters = append(clusters, etcdCluster{resource[strings.LastIndex(resource, "/")+1:], endpoints})
		}
	}
	for _, cluster := range clusters {
		if all := strings.Join(cluster.endpoints, ""); all == "" || !deployment.Known(all) {
			return nil, fmt.Errorf("%s: kube-apiserver's etcd servers are missing, or only filled in when it starts; give --etcd-endpoints URL",
				server.FlagPos("etcd-servers", ""))
		}
	}
	return clusters, nil
}

// WithCertificates fills in the files that no flag gives from kube-apiserver's.
func (f *Flags) WithCertificates(server *deployment.APIServer) (etcd.ServerOptions, error) {
	options := f.Etcd
	for _, file := range []struct {
		theirs, ours string
		path         *string
	}{
		{"etcd-cafile", "--etcd-cacert", &options.CAFile},
		{"etcd-certfile", "--etcd-cert", &options.CertFile},
		{"etcd-keyfile", "--etcd-key", &options.KeyFile},
	} {
		if flag, _ := server.Flag(file.theirs); flag.Text != "" && *file.path == "" {
			var err error
			if *file.path, err = f.hostFile(server, flag, file.ours); err != nil {
				return options, err
			}
		}
	}
	return options, nil
}
