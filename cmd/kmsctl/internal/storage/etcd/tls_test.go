package etcd

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// piped returns a path that can be read once, as a shell's <(...) gives.
func piped(t *testing.T, kind string, der []byte) string {
	r, w, err := os.Pipe()
	must.Do(t, err)
	t.Cleanup(func() { r.Close() })
	must.Do(t, pem.Encode(w, &pem.Block{Type: kind, Bytes: der}))
	must.Do(t, w.Close())
	return fmt.Sprint("/dev/fd/", r.Fd())
}

func TestCertificatesFromPipesServeEveryMember(t *testing.T) {
	lender := httptest.NewTLSServer(nil) // for its certificate, which covers 127.0.0.1
	lender.Close()
	pair := lender.TLS.Certificates[0]

	var all []*etcdserverpb.Member
	var listeners []net.Listener
	for i, name := range []string{"a", "b"} {
		listeners = append(listeners, must.Get(net.Listen("tcp", "127.0.0.1:0")))
		all = append(all, &etcdserverpb.Member{ID: uint64(i + 1), Name: name, ClientURLs: []string{"https://" + listeners[i].Addr().String()}})
	}
	for i, listener := range listeners {
		fake := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert})))
		m := &member{cluster: 1, id: all[i].ID, revision: 1, peers: all}
		etcdserverpb.RegisterKVServer(fake, m)
		etcdserverpb.RegisterClusterServer(fake, m)
		go func() { _ = fake.Serve(listener) }() // a failure shows in Compare
		t.Cleanup(fake.Stop)
	}

	server, err := Dial(t.Context(), ServerOptions{
		Endpoints: all[0].ClientURLs,
		CAFile:    piped(t, "CERTIFICATE", pair.Certificate[0]),
		CertFile:  piped(t, "CERTIFICATE", pair.Certificate[0]),
		KeyFile:   piped(t, "PRIVATE KEY", must.Get(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))),
	}, "/")
	must.Do(t, err)
	defer server.Close()
	members, err := server.Compare(t.Context(), "")
	if err != nil || len(members) != 2 || members[0].Error+members[1].Error != "" {
		t.Errorf("got %#v: %v", members, err)
	}
}
