package migrate

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// resolveTo makes every name have these addresses. The test must not be parallel.
func resolveTo(t *testing.T, addresses ...[4]byte) {
	server := must.Get(net.ListenPacket("udp", "127.0.0.1:0"))
	go func() {
		for packet := make([]byte, 512); ; {
			n, from, err := server.ReadFrom(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			m.Response, m.Authoritative = true, true
			for _, address := range addresses {
				if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
					m.Answers = append(m.Answers, dnsmessage.Resource{
						Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: address},
					})
				}
			}
			_, _ = server.WriteTo(must.Get(m.Pack()), from) // the resolver would ask again
		}
	}()
	before := net.DefaultResolver
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", server.LocalAddr().String())
	}}
	t.Cleanup(func() {
		net.DefaultResolver = before
		server.Close()
	})
}

// Each zone's address leads to that zone's server alone, and the third leads nowhere.
func TestEveryAddressOfTheName(t *testing.T) {
	f, behind := newFakeAPI(t, 1), newFakeAPI(t, 0)
	behind.documents["/metrics"] = metricsText(2, "key-old")
	_, port, err := net.SplitHostPort(f.Listener.Addr().String())
	must.Do(t, err)
	listener, err := net.Listen("tcp", "127.0.0.2:"+port)
	if err != nil {
		t.Skip("this system has one loopback address:", err)
	}
	zone := &httptest.Server{Listener: listener, Config: &http.Server{Handler: behind.Config.Handler, ErrorLog: f.Config.ErrorLog}}
	zone.StartTLS()
	t.Cleanup(zone.Close)
	resolveTo(t, [4]byte{127, 0, 0, 1}, [4]byte{127, 0, 0, 2}, [4]byte{127, 0, 0, 3})
	f.configure(func(c *clientcmdapi.Config) {
		entry := c.Clusters["fake"]
		entry.Server, entry.TLSServerName = "https://api.test:"+port, "example.com" // in httptest's certificate
	})

	must.Contain(t, f.report(requireA).Error, "not key-a", "Nothing was rewritten")
	behind.change(func() { behind.documents["/metrics"] = metricsText(2, "key-a") })
	if r := f.report(requireA); !r.Complete || len(r.Servers) != 2 {
		t.Errorf("saw %d servers, want 2; %s", len(r.Servers), r.Error)
	}
}
