package rig

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"slices"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// APIServerOptions become kube-apiserver's command line.
type APIServerOptions struct {
	Version string // default: Kubernetes
	Etcd    *Etcd  // default: a new one
	// Hostname gives it an identity of its own. That takes root on Linux.
	Hostname string

	// Providers encrypt Resources (default: secrets), and turn on the KMSv1
	// feature gate where they need it. With none, nothing is encrypted, unless
	// Args name an --encryption-provider-config.
	Providers []Provider
	Resources []string

	// Users are known beside the administrator. Everyone may do everything,
	// unless Args set --authorization-mode.
	Users []User
	Args  []string
}

// An APIServer is a kube-apiserver with an administrator's client. Changes to
// its options apply from the next Start; its address stays.
type APIServer struct {
	*Process
	APIServerOptions

	URL        string
	Kubeconfig string // the path of the administrator's kubeconfig

	addr, dir         string
	certFile, keyFile string
	tokenSalt         string
	client            *http.Client
}

// NewAPIServer returns an API server that is not running yet.
func NewAPIServer(t testing.TB, o APIServerOptions) *APIServer {
	t.Helper()
	o.Version = cmp.Or(o.Version, Kubernetes)
	if o.Etcd == nil {
		o.Etcd = StartEtcd(t)
	}
	s := &APIServer{APIServerOptions: o, addr: FreeAddr(t), dir: TempDir(t), tokenSalt: rand.Text()}
	s.Process = NewProcess(t, Command{})
	s.URL = "https://" + s.addr

	cert, key := selfSigned(t)
	s.certFile, s.keyFile = writeFile(t, s.dir, "tls.crt", cert), writeFile(t, s.dir, "tls.key", key)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	s.client = &http.Client{
		Timeout:   Patience,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true},
	}
	t.Cleanup(s.client.CloseIdleConnections)
	s.Kubeconfig = s.KubeconfigFor(admin.Name)
	return s
}

// StartAPIServer starts an API server and waits until it is ready.
func StartAPIServer(t testing.TB, o APIServerOptions) *APIServer {
	t.Helper()
	s := NewAPIServer(t, o)
	s.Start()
	return s
}

// Launch starts the API server and does not wait for it.
func (s *APIServer) Launch() {
	s.t.Helper()
	host, port, err := net.SplitHostPort(s.addr)
	must.Do(s.t, err)
	args := []string{
		"--etcd-servers=" + s.Etcd.URL,
		"--bind-address=" + host,
		"--advertise-address=" + host,
		"--secure-port=" + port,
		"--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.0.0.0/24",
		"--cert-dir=" + s.dir,
		"--tls-cert-file=" + s.certFile,
		"--tls-private-key-file=" + s.keyFile,
		"--token-auth-file=" + writeFile(s.t, s.dir, "tokens.csv", s.tokenFile()),
		"--service-account-issuer=" + s.URL,
		"--service-account-key-file=" + s.keyFile,
		"--service-account-signing-key-file=" + s.keyFile,
	}
	minor := releaseOf(s.Version).minor
	if minor < 20 {
		args = append(args, "--insecure-port=0")
	}
	if len(s.Providers) > 0 {
		args = append(args, "--encryption-provider-config="+WriteEncryptionConfig(s.t, s.Providers, s.Resources...))
	}
	if minor >= 29 && slices.ContainsFunc(s.Providers, Provider.isKMSv1) {
		args = append(args, "--feature-gates=KMSv1=true")
	}
	s.Command = Cmd(KubeTool(s.t, "kube-apiserver", s.Version), append(args, s.Args...)...)
	if s.Hostname != "" {
		s.Command = Cmd("unshare", append([]string{"--uts", "sh", "-c", `hostname "$0" && exec "$@"`, s.Hostname, s.Command.Path}, s.Command.Args...)...)
	}
	s.Process.Start()
}

// Start starts the API server and waits until it is ready.
func (s *APIServer) Start() {
	s.t.Helper()
	s.Launch()
	s.WaitReady()
}

// Restart kills the API server and starts it with empty caches.
func (s *APIServer) Restart() {
	s.t.Helper()
	s.Kill()
	s.Start()
}

// Ready returns nil if /readyz passes.
func (s *APIServer) Ready() error {
	_, err := s.Do(http.MethodGet, "/readyz", nil)
	return err
}

// WaitReady waits until /readyz passes and the built-in namespaces exist.
func (s *APIServer) WaitReady() {
	s.t.Helper()
	s.Await("kube-apiserver to be ready", s.Ready)
	for _, namespace := range []string{"default", "kube-system"} {
		s.Await("the namespace "+namespace, func() error {
			_, err := s.Do(http.MethodGet, "/api/v1/namespaces/"+namespace, nil)
			return err
		})
	}
}

// Do sends a request as the administrator and returns the answer's body. A body
// is JSON, and for PATCH a merge patch. A refusal is a *StatusError.
func (s *APIServer) Do(method, path string, body []byte) ([]byte, error) {
	header := http.Header{"Authorization": {"Bearer " + s.token(admin.Name)}, "Content-Type": {"application/json"}}
	if method == http.MethodPatch {
		header.Set("Content-Type", "application/merge-patch+json")
	}
	return send(s.client, method, s.URL+path, header, body)
}

// Metrics scrapes /metrics.
func (s *APIServer) Metrics() Metrics {
	s.t.Helper()
	metrics, err := parseMetrics(s.Do(http.MethodGet, "/metrics", nil))
	must.Do(s.t, err)
	return metrics
}

// Kubectl returns a kubectl command that acts as the administrator.
func (s *APIServer) Kubectl(args ...string) Command {
	s.t.Helper()
	own := []string{"--kubeconfig=" + s.Kubeconfig, "--cache-dir=" + s.dir}
	return Cmd(KubeTool(s.t, "kubectl", Kubernetes), append(own, args...)...)
}

// Sibling returns another API server of the same cluster, not running yet. It
// starts with a copy of s's options and shares its certificate and tokens, so
// the credentials in either's kubeconfig work at both.
func (s *APIServer) Sibling() *APIServer {
	s.t.Helper()
	other := NewAPIServer(s.t, s.APIServerOptions)
	other.certFile, other.keyFile, other.tokenSalt, other.client = s.certFile, s.keyFile, s.tokenSalt, s.client
	other.Kubeconfig = other.KubeconfigFor(admin.Name)
	return other
}
