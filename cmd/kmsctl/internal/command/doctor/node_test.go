package doctor

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	kmsv1 "k8s.io/kms/apis/v1beta1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/faketime"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

// oldPlugin speaks only KMS v1, and reverses what it is given.
type oldPlugin struct {
	kmsv1.UnimplementedKeyManagementServiceServer
	corrupt bool
}

//nolint:staticcheck // KMS v1 is deprecated, and still in use.
func (oldPlugin) Version(context.Context, *kmsv1.VersionRequest) (*kmsv1.VersionResponse, error) {
	return &kmsv1.VersionResponse{Version: "v1beta1"}, nil
}

//nolint:staticcheck // KMS v1 is deprecated, and still in use.
func (oldPlugin) Encrypt(_ context.Context, r *kmsv1.EncryptRequest) (*kmsv1.EncryptResponse, error) {
	slices.Reverse(r.Plain)
	return &kmsv1.EncryptResponse{Cipher: r.Plain}, nil
}

//nolint:staticcheck // KMS v1 is deprecated, and still in use.
func (p oldPlugin) Decrypt(_ context.Context, r *kmsv1.DecryptRequest) (*kmsv1.DecryptResponse, error) {
	if !p.corrupt {
		slices.Reverse(r.Cipher)
	}
	return &kmsv1.DecryptResponse{Plain: r.Cipher}, nil
}

// listen makes the plugin's socket, behind the absolute link that /var/run is on a real node.
func (n *node) listen() (*net.UnixListener, string) {
	dir := filepath.Join(n.root, "run/kms")
	n.must(os.MkdirAll(dir, 0o755), os.MkdirAll(filepath.Join(n.root, "var"), 0o755), os.Symlink("/run", filepath.Join(n.root, "var/run")))
	n.Chdir(dir) // its whole path may be too long to bind
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: "kms.sock"})
	n.must(err)
	n.Cleanup(func() { listener.Close() })
	return listener, filepath.Join(dir, "kms.sock")
}

func (n *node) serve(plugin oldPlugin) string {
	listener, path := n.listen()
	server := grpc.NewServer()
	kmsv1.RegisterKeyManagementServiceServer(server, plugin)
	go func() { _ = server.Serve(listener) }() // until Stop
	n.Cleanup(server.Stop)
	return path
}

func installed(t *testing.T) *node {
	n := newNode(t)
	n.plugin("", "--key="+n.key)
	n.apiServer("v1.27.0", "")
	n.provider("v1")
	return n
}

func TestSocketsThatDoNotServe(t *testing.T) {
	n := installed(t)
	n.doctor().has("error socket", "does not exist").lacks("", "round trip")
	n.doctor("--key", n.key).has("note", "no plugin is running").lacks("error", "")

	listener, path := n.listen()
	listener.SetUnlinkOnClose(false)
	listener.Close()
	n.doctor().has("error socket", "refuses connections")

	n.must(os.Remove(path), os.Mkdir(path, 0o755))
	n.doctor().has("error socket", "is not a socket")
}

func TestRoundTrips(t *testing.T) {
	n := installed(t)
	n.serve(oldPlugin{})
	n.doctor().has("pass round-trip", "v1").has("warning round-trip", "v2 round trip through /var/run/kms/kms.sock fails").lacks("error", "")
	n.provider("v2")
	n.doctor().has("error round-trip", "does not speak it")

	// With a plugin running, --key is tested beside it.
	other := n.kms.CreateKey("eu-west-1")
	n.doctor("--key", other).has("pass key-access", other).has("pass key-access", n.key).has("pass round-trip", "")
}

func TestRoundTripThatChangesTheData(t *testing.T) {
	n := installed(t)
	n.serve(oldPlugin{corrupt: true})
	n.doctor().has("error round-trip", "not what was encrypted")
}

func TestSocketAsTheAPIServersUser(t *testing.T) {
	n := installed(t)
	path := n.serve(oldPlugin{})
	stranger := os.Getuid() + 1
	n.apiServer("v1.27.0", fmt.Sprintf("runAsUser: %d, runAsGroup: %d", stranger, os.Getgid()+1))
	n.must(os.Chmod(path, 0o660))
	n.doctor().has("error socket-permission", "mode 0660").lacks("pass socket", "")

	n.apiServer("v1.27.0", fmt.Sprintf("runAsUser: %d, runAsGroup: %d, supplementalGroups: [%d]", stranger, os.Getgid()+1, os.Getgid()))
	n.must(os.Chmod(filepath.Join(n.root, "run"), 0o700)) // above the mount, so of no account
	n.doctor().has("pass socket", "may open")

	n.must(os.Chmod(filepath.Dir(path), 0o700))
	n.doctor().has("error socket-permission", "chmod go+x /var/run/kms")
}

func TestFilesOfTheNode(t *testing.T) {
	n := installed(t)
	n.must(os.Remove(filepath.Join(n.root, "etc/kubernetes/encryption.yaml")))
	n.doctor().has("error unreadable", "cannot read its EncryptionConfiguration")

	n.provider("v1")
	n.must(os.Rename(filepath.Join(n.root, "etc/kubernetes/manifests"), filepath.Join(n.root, "pods")))
	n.write("var/lib/kubelet/config.yaml", "staticPodPath: /pods\n")
	n.doctor("--kubernetes-version", "1.30").has("error kms-v1-disabled", "")
}

func TestDifferencesFromTheUpstreamPlugin(t *testing.T) {
	n := installed(t)
	path := n.serve(oldPlugin{})
	health := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/metrics" {
			http.Error(w, "bad signature. The Canonical String was x-amz-security-token:TOKEN", http.StatusInternalServerError)
		}
		fmt.Fprintln(w, "go_goroutines 7")
	}))
	defer health.Close()
	port := "--health-port=" + health.Listener.Addr().String()
	const differs = "warning switch-difference"

	n.plugin("", "--key="+n.key, port)
	n.must(os.Chmod(path, 0o755))
	n.doctor().has("error health", "500: bad signature").lacks("", "TOKEN").has(differs, "passing outage").
		lacks(differs, "stops kube-apiserver's writes").lacks(differs, "own health").lacks(differs, "stale").lacks(differs, "mode")

	n.kms.SetAlias("alias/k8s", n.key)
	n.plugin("", "--key=alias/k8s,"+n.key, "--listen=/s/old.sock", "--region=eu-west-1", port)
	n.provider("v2")
	n.must(os.Chmod(path, 0o777))
	n.doctor().has(differs, "stops kube-apiserver's writes").has(differs, "own health").has(differs, "stale").has(differs, "mode 0600, and not 0777")
}

func TestATestThatIgnoresItsDeadlineIsLeftBehind(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		ctx, cancel := context.WithTimeout(t.Context(), totalTime)
		defer cancel()
		began, report := time.Now(), new(finding.Report)
		runTests(ctx, []test{
			{finding.MirrorPod, "a helper", func(context.Context, *finding.Report) { <-release }},
			{finding.Health, "a port", func(_ context.Context, r *finding.Report) { r.Passf(finding.Health, "fine") }},
		}, report)
		if took := time.Since(began); took >= 15*time.Second || report.Count(finding.Error) != 1 || len(report.Passed) != 1 {
			t.Errorf("after %s: %+v", took, report)
		}
	})
}

func TestAFailureOfNoKnownKindGetsTheKeysCure(t *testing.T) {
	n := installed(t)
	n.serve(oldPlugin{corrupt: true})
	n.doctor().has("error round-trip", "then restart it")
	n.kms.SetState(n.key, kmsemu.Disabled)
	n.doctor().has("error round-trip", "aws kms enable-key")
}

func TestAnUnreadEtcdIsNoPass(t *testing.T) {
	n := installed(t)
	n.doctor("--key", n.key, "--previous-encryption-context", "a=b").has("error stored-data", "only stored data can test")
	n.serve(oldPlugin{})
	n.doctor().has("note", "--skip-etcd").lacks("", "stored-data")
	n.doctor("--skip-etcd=false").has("error stored-data", "give --etcd-endpoints")
}

func TestAMoveThatIsNotTestedIsNoPass(t *testing.T) {
	n := newNode(t)
	n.apiServer("v1.27.0", "")
	n.provider("v1")
	n.serve(oldPlugin{}) // which no file of this node starts
	n.doctor("--key", n.key, "--previous-encryption-context", "a=b").has("error stored-data", "only stored data can test")
}

func TestASocketThatNoFileAccountsForIsNamed(t *testing.T) {
	report := new(finding.Report)
	restarts{}.reopen(t.Context(), "/run/other.sock", []wrappedKey{{}}, report)
	if report.Count(finding.Warning) != 1 || len(report.Passed) > 0 {
		t.Errorf("got %+v, want one warning", report)
	}
}
