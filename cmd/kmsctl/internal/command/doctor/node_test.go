package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	kmsv1 "k8s.io/kms/apis/v1beta1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/doctor"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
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

func TestANodeThatHasJoinedWithoutTheFilesIsSentToNodeFiles(t *testing.T) {
	n := newNode(t)
	n.apiServer("v1.27.0", "")
	n.doctor().has("error unreadable", "kmsctl node-files").has("error socket", "kmsctl node-files").lacks("", "generate")

	n.provider("v2") // but still no plugin
	n.doctor().has("error socket", "kmsctl node-files").lacks("", "generate")
}

func TestBackupsThatAreLeft(t *testing.T) {
	n := installed(t)
	n.serve(oldPlugin{})
	n.write("var/lib/kmsctl/rollout-step.json", "{}")
	n.doctor().lacks("", "left-behind")
	n.write("var/lib/kmsctl/backup-0123abcd/etcd.db", "")
	n.write("var/lib/kmsctl/backup-killed/.kmsctl-draft", "")
	n.write("etc/kubernetes/manifests/kmsctl-rehearsal-x.json", "{}")
	n.doctor().has("warning left-behind", "rm -r /var/lib/kmsctl/backup-0123abcd").has("warning left-behind", "backup-killed").
		has("warning left-behind", "spare plugin").lacks("error", "")
}

func TestAllowedKeysNeedStoredData(t *testing.T) {
	n := newNode(t)
	n.doctor("--key", n.key, "--allowed-keys", n.key).has("error stored-data", "only stored data can test")
}

func TestEveryNodeAtOnce(t *testing.T) {
	const secret = "a-secret-of-the-node"
	good, broken := installed(t), newNode(t)
	good.serve(oldPlugin{})
	broken.plugin("{name: AWS_ACCESS_KEY_ID, value: POD}, {name: AWS_SECRET_ACCESS_KEY, value: "+secret+"}", "--key="+broken.key, "--format="+secret)
	good.plugin("", "--key="+broken.key) // the last emulator serves both
	roots := map[string]string{"good": good.root, "broken": broken.root, "worker": t.TempDir()}
	var sent bytes.Buffer
	run := func(ctx context.Context, node string, args []string, stdin io.Reader, stdout, _ io.Writer) error {
		if roots[node] == "" {
			return errors.New("its pod does not start")
		}
		if node == "broken" {
			stdout = io.MultiWriter(stdout, &sent)
		}
		cmd := Command()
		cmd.SetArgs(args[1:])
		cmd.SetIn(bytes.NewReader(bytes.Replace(must.Get(io.ReadAll(stdin)), []byte("ROOT"), []byte(roots[node]), 1)))
		cmd.SetOut(stdout)
		return cmd.ExecuteContext(ctx)
	}
	results := doctor.ExamineNodes(t.Context(), []string{"good", "broken", "worker", "down"}, run, doctor.Options{Root: "ROOT", SkipEtcd: true})
	var text strings.Builder
	for nodes, code := range []int{0, 1, 2, 2} {
		text.Reset()
		must.Equal(t, "the exit status", terminal.ExitCode(printNodes(&text, terminal.Text, results[:nodes+1])), code)
	}
	must.Contain(t, text.String(), "== good\npass: ", "== worker\nnot tested: found neither", "== down\nnot tested: its pod does not start", "1 of 4 nodes passed")
	if must.Contain(t, sent.String(), "[redacted]"); strings.Contains(sent.String(), secret) {
		t.Errorf("a credential left the node: %s", &sent)
	}
}
