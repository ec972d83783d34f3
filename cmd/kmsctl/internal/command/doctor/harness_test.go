package doctor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

// node is a tree for --root, and an emulated AWS that this process's environment points at.
type node struct {
	*testing.T
	root string
	kms  *kmsemu.Server
	key  string
}

func newNode(t *testing.T) *node {
	kms := storagetest.StartKMS(t)
	t.Setenv("AWS_ACCESS_KEY_ID", "OPERATOR")
	t.Setenv("AWS_ENDPOINT_URL_STS", kms.URL())
	return &node{t, t.TempDir(), kms, kms.CreateMultiRegionKey("eu-west-1")}
}

func (n *node) must(errs ...error) {
	n.Helper()
	if err := errors.Join(errs...); err != nil {
		n.Fatal(err)
	}
}

func (n *node) write(file, content string) {
	path := filepath.Join(n.root, file)
	n.must(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o600))
}

// plugin writes its manifest. Without a --health-port it has no port for doctor to call.
func (n *node) plugin(env string, flags ...string) {
	args, _ := json.Marshal(append([]string{"--listen=/s/kms.sock", "--health-port=127.0.0.1:0"}, flags...))
	n.write("etc/kubernetes/manifests/kms.yaml", fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: kms, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: kms
    image: aws-encryption-provider
    args: %s
    env: [%s]
    volumeMounts: [{name: s, mountPath: /s}, {name: aws, mountPath: /root/.aws}]
  volumes: [{name: s, hostPath: {path: /var/run/kms}}, {name: aws, hostPath: {path: /etc/aws}}]
`, args, env))
}

func (n *node) apiServer(version, security string, flags ...string) {
	args, _ := json.Marshal(append([]string{"kube-apiserver", "--encryption-provider-config=/k/encryption.yaml"}, flags...))
	n.write("etc/kubernetes/manifests/kube-apiserver.yaml", fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  securityContext: {%s}
  containers:
  - {name: api, image: "kube-apiserver:%s", command: %s, volumeMounts: [{name: s, mountPath: /kms}, {name: k, mountPath: /k}]}
  volumes: [{name: s, hostPath: {path: /var/run/kms}}, {name: k, hostPath: {path: /etc/kubernetes}}]
`, security, version, args))
}

func (n *node) provider(version string) {
	n.write("etc/kubernetes/encryption.yaml", `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{kms: {name: aws, apiVersion: `+version+`, endpoint: "unix:///kms/kms.sock"}}]}]
`)
}

// result is doctor's report as lines of the form "error ID: MESSAGE; FIX", "pass ID: MESSAGE" and "note: TEXT".
type result struct {
	*testing.T
	lines []string
	err   error
}

func (n *node) doctor(args ...string) result {
	var out bytes.Buffer
	cmd := Command()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(append([]string{"--root", n.root, "--skip-etcd", "-o", "json"}, args...))
	cmd.SetOut(&out)
	r := result{T: n.T, err: cmd.ExecuteContext(n.Context())}
	var report finding.Report
	if out.Len() > 0 {
		n.must(json.Unmarshal(out.Bytes(), &report))
	}
	for _, f := range report.Findings {
		r.lines = append(r.lines, fmt.Sprintf("%s %s: %s; %s", f.Severity, f.ID, f.Message, f.Fix))
	}
	for _, pass := range report.Passed {
		r.lines = append(r.lines, fmt.Sprintf("pass %s: %s", pass.ID, pass.Message))
	}
	for _, note := range report.Notes {
		r.lines = append(r.lines, "note: "+note)
	}
	return r
}

func (r result) expect(wanted bool, prefix, text string) result {
	r.Helper()
	if wanted != slices.ContainsFunc(r.lines, func(line string) bool { return strings.HasPrefix(line, prefix) && strings.Contains(line, text) }) {
		r.Errorf("want a line %q with %q: %v; got %v and\n%s", prefix, text, wanted, r.err, strings.Join(r.lines, "\n"))
	}
	return r
}

func (r result) has(prefix, text string) result {
	r.Helper()
	return r.expect(true, prefix, text)
}

func (r result) lacks(prefix, text string) result {
	r.Helper()
	return r.expect(false, prefix, text)
}
