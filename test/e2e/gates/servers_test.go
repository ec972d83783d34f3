//go:build e2e

package gates_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// discovering returns cmd without --servers.
func (c *cluster) discovering(cmd rig.Command) rig.Command {
	cmd.Args = slices.DeleteFunc(cmd.Args, func(arg string) bool { return arg == c.servers() })
	return cmd
}

// wantDiscovery advertises both servers, as their reconcilers would on addresses
// that are not loopback. They share a port there, so the second is reached through
// 127.0.0.2, a name that its certificate lacks.
func (c *cluster) wantDiscovery() {
	t := c.t
	_, port, err := net.SplitHostPort(strings.TrimPrefix(c.first.URL, "https://"))
	must.Do(t, err)
	forward(t, "127.0.0.2:"+port, strings.TrimPrefix(c.second.URL, "https://"))
	// The API refuses loopback addresses, so the object goes straight into etcd.
	c.etcd.Put(map[string][]byte{"/registry/endpointslices/default/kubernetes": fmt.Appendf(nil, `{"apiVersion":"discovery.k8s.io/v1","kind":"EndpointSlice",
		"metadata":{"name":"kubernetes","namespace":"default"},"addressType":"IPv4","ports":[{"name":"https","port":%s}],
		"endpoints":[{"addresses":["127.0.0.1"]},{"addresses":["127.0.0.2"]}]}`, port)})

	second := "https://127.0.0.2:" + port
	want(t, 0, c.discovering(c.migrate("kmsctl-migrate")), "API server "+c.first.URL, "API server "+second)
	want(t, 0, c.discovering(c.statusProof("kmsctl-status")), "yes (2 API servers)", second)
	alone := c.discovering(c.migrate("kmsctl-migrate"))
	alone.Args = append(alone.Args, "--servers", c.first.URL)
	want(t, 1, alone, "only 1 of 2")
}

func forward(t *testing.T, from, to string) {
	listener, err := net.Listen("tcp", from)
	must.Do(t, err)
	t.Cleanup(func() { listener.Close() })
	relay := func(dst, src net.Conn) {
		_, _ = io.Copy(dst, src) // until either end closes
		dst.Close()
	}
	go func() {
		for {
			front, err := listener.Accept()
			if err != nil {
				return
			}
			if back, err := net.Dial("tcp", to); err != nil {
				front.Close()
			} else {
				go relay(front, back)
				go relay(back, front)
			}
		}
	}()
}

// One run waits through a server that is down, a key id that is behind, and a wrong first provider.
func TestWait(t *testing.T) {
	rig.NeedFull(t)
	t.Parallel()
	c := startCluster(t, rig.Kubernetes)
	c.second.Kill()
	c.keyID += ",suffix=2"
	before := fmt.Sprint(c.etcd.List(rig.SecretKey("app-")))
	migrate := rig.StartProcess(t, c.migrate("admin", "--wait", rig.Patience.String()))
	migrate.WaitLog("only 1 of 2")
	migrate.WaitLog(`lacks "suffix=2"`)

	c.plugin.Args = append(c.plugin.Args, "--key-id-suffix=2")
	c.plugin.Restart()
	c.second.Providers = c.providers(c.identity)
	c.second.Start()
	migrate.WaitLog("writes secrets with identity (plaintext)")
	if fmt.Sprint(c.etcd.List(rig.SecretKey("app-"))) != before {
		t.Error("a Secret was rewritten during the wait")
	}

	c.second.Providers = c.providers(c.right)
	c.second.Restart()
	if code := migrate.Wait(); code != 0 || !strings.Contains(migrate.Log(), "10 rewritten") {
		t.Errorf("exit status %d:\n%s", code, migrate.Log())
	}
	want(t, 0, c.statusProof("admin"), "10 secrets with kms:v2:right under "+c.keyID)
}

// stoppedServer leaves the lease of a server that nothing has replaced.
func (c *cluster) stoppedServer() {
	c.send(http.MethodPost, leases, `{"metadata":{"name":"stopped","labels":{"apiserver.kubernetes.io/identity":"kube-apiserver",
		"kubernetes.io/hostname":"kube-apiserver-6d8f7b9c4-x7k2p"}},"spec":{"renewTime":%q}}`, time.Now().Add(-time.Minute).UTC().Format(metav1.RFC3339Micro))
	for _, gate := range []rig.Command{c.migrate("admin"), c.statusProof("admin")} {
		want(c.t, 1, c.discovering(gate), "kube-apiserver-6d8f7b9c4-x7k2p, which stopped")
	}
	c.send(http.MethodDelete, leases+"/stopped", "")
}

// A hosted control plane replaces its pod, whose lease stays for an hour.
func TestAReplacedPodIsLetGo(t *testing.T) {
	rig.NeedFull(t)
	if rig.Cmd("unshare", "--uts", "true").Run(t).Code != 0 {
		t.Skip("a host name of its own for kube-apiserver takes root")
	}
	t.Parallel()
	kms := rig.StartKMS(t)
	plugin := rig.StartPlugin(t, rig.PluginOptions{Key: kms.CreateKey(region), Endpoint: kms.URL()})
	// With this etcd, lists and their revisions come from the server's cache.
	etcd, _ := rig.Etcd37(t)
	api := rig.StartAPIServer(t, rig.APIServerOptions{
		Version: rig.NewestKubernetes, Etcd: rig.StartEtcdAt(t, etcd),
		Hostname: "kube-apiserver-6d8f7b9c4-x7k2p", Providers: []rig.Provider{rig.KMSv2("aws", plugin.Socket)},
	})
	api.Fill("app", 1)
	api.Hostname = "kube-apiserver-79c5bd6f8-h2j4l"
	api.Restart()

	// For half a minute the old pod might only be slow to renew.
	proof := rig.Cmd(rig.Kmsctl(t), "status", "--kubeconfig", api.Kubeconfig, "--root", t.TempDir(), "--etcd-endpoints", api.Etcd.URL, "--require-key", plugin.Key)
	want(t, 0, rig.Cmd(rig.Kmsctl(t), "migrate", "--kubeconfig", api.Kubeconfig, "--require-key-id", plugin.Key, "--wait=2m"))
	must.Equal(t, "leases of API servers", len(api.Etcd.List("/registry/leases/kube-system/apiserver-")), 2)
	for i := range 5 {
		api.Fill(fmt.Sprint("more", i), 1)
		want(t, 0, proof, "\nPROVEN")
	}
}
