package rollout_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/generate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

const (
	oldKey   = "arn:aws:kms:eu-west-1:111122223333:key/1111abcd-12ab-34cd-56ef-1234567890ab"
	farKey   = "arn:aws:kms:us-east-1:444455556666:key/2222abcd-12ab-34cd-56ef-1234567890ab"
	localKey = "dGhpcyBpcyBhIGxvY2FsL2tleSsgb2YgMzIgYnl0ZXM="
	image    = "registry.example.com/aws-encryption-provider:v1"

	serverPod  = "/etc/kubernetes/manifests/kube-apiserver.yaml"
	serverUnit = "/etc/systemd/system/kube-apiserver.service"
	configFile = "/etc/kubernetes/enc/config.yaml"
	configFlag = "--encryption-provider-config=" + configFile

	aescbc = "{aescbc: {keys: [{name: key1, secret: " + localKey + "}]}}"
)

// A change is today's files on every node, and what to generate from them.
type change struct {
	target string
	files  map[string]string
	flags  []string
}

func config(provider string) string {
	return "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n- resources: [secrets]\n  providers: [" + provider + "]\n"
}

func kms(version string) string {
	return "{kms: {apiVersion: " + version + ", name: old, endpoint: 'unix:///var/run/kmsplugin/socket.sock'}}"
}

func pod(name, image string, command ...string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: %s, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: %[1]s
    image: %s
    command: ['%s']
    volumeMounts: [{name: enc, mountPath: /etc/kubernetes/enc}, {name: kms, mountPath: /var/run/kmsplugin}]
  volumes: [{name: enc, hostPath: {path: /etc/kubernetes/enc}}, {name: kms, hostPath: {path: /var/run/kmsplugin, type: DirectoryOrCreate}}]
`, name, image, strings.Join(command, "', '"))
}

func server(flags ...string) string {
	return pod("kube-apiserver", "registry.example.com/kube-apiserver:v1.34.3", append([]string{"kube-apiserver"}, flags...)...)
}

func withPlugin(version string, serverFlags ...string) map[string]string {
	return map[string]string{
		serverPod: server(append(serverFlags, configFlag)...), configFile: config(kms(version)),
		"/etc/kubernetes/manifests/kms.yaml": pod("kms", image, "/aws-encryption-provider", "--key="+oldKey, "--format=direct"),
	}
}

func kopsCluster(extra string) string {
	return "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: prod.example.com}\nspec:\n  kubernetesVersion: 1.34.3\n" + extra
}

var (
	firstEncryption = change{"kubeadm", map[string]string{serverPod: server()}, []string{"--key", oldKey, "--image", image}}
	moveOnV2        = change{"kubeadm", withPlugin("v2"), []string{"--key", farKey, "--encryption-context", "cluster=prod"}}
	moveOnV1        = change{"kubeadm", withPlugin("v1", "--feature-gates=KMSv1=true"), []string{"--key", farKey, "--kms-api", "v1"}}
	byReload        = change{"kubeadm", withPlugin("v1", "--feature-gates=KMSv1=true", "--encryption-provider-config-automatic-reload=true"), []string{"--kms-api", "v2"}}
	fromLocalKey    = change{"systemd", map[string]string{
		serverUnit: "[Service]\nExecStart=/usr/bin/kube-apiserver " + configFlag + "\n", configFile: config(aescbc),
	}, []string{"--key", oldKey, "--kubernetes-version", "1.34"}}
	// The plan overrides the package's unit with one of its own.
	packagedUnit = change{"systemd", map[string]string{
		serverUnit: "[Service]\nExecStart=/usr/bin/kube-apiserver " + configFlag + "\n", configFile: config(kms("v2")),
		"/usr/lib/systemd/system/aws-encryption-provider.service": "[Service]\nExecStart=/usr/bin/aws-encryption-provider --format=direct --key=" + oldKey + "\n",
	}, []string{"--key", farKey, "--kubernetes-version", "1.34"}}

	kopsOnV2 = change{"kops", map[string]string{"/cluster.yaml": kopsCluster("")}, []string{"--key", oldKey, "--image", image}}
	kopsOnV1 = change{"kops", map[string]string{"/cluster.yaml": strings.Replace(kopsCluster(""), "1.34.3", "1.28.4", 1)}, []string{"--key", oldKey, "--image", image}}
)

// plan runs kmsctl generate --from, and also returns each later stage's EncryptionConfiguration.
func (c change) plan(t *testing.T) (*plan.Plan, [][]byte) {
	t.Helper()
	today, out := t.TempDir(), t.TempDir()
	for path, content := range c.files {
		must.Do(t, os.MkdirAll(filepath.Dir(today+path), 0o755))
		must.Do(t, os.WriteFile(today+path, []byte(content), 0o600))
	}
	cmd := generate.Command()
	cmd.SetArgs(append([]string{c.target, "--from", today, "--out", out}, c.flags...))
	cmd.SetOut(io.Discard)
	cmd.SetErr(io.Discard)
	must.Do(t, cmd.Execute())
	p, configs := must.Get(plan.Load(out)), [][]byte{nil}
	for _, stage := range p.Stages[1:] {
		configs = append(configs, must.Get(os.ReadFile(filepath.Join(out, stage.Dir, "encryption-config.yaml"))))
	}
	return p, configs
}
