//go:build e2e && linux

package bed

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// Where kmsctl generate has a kubeadm node keep its files.
const (
	PluginManifest   = "/etc/kubernetes/manifests/aws-encryption-provider.yaml"
	EncryptionConfig = "/etc/kubernetes/kms/encryption-config.yaml"
)

const (
	kubeadmConfig = "/root/kubeadm.yaml"
	// kubelet.service does not start while this file exists.
	kubeletHold = "/var/lib/kubelet/held"
)

// Encrypted is a Setup that calls Encrypt with a new key, which it leaves in Key.
func Encrypted(c *Cluster) {
	c.t.Helper()
	c.Key = c.NewKey()
	c.Encrypt("--key", c.Key)
}

// Encrypt installs, unedited, what kmsctl generate kubeadm writes for a new
// cluster with these flags. It is for a Setup.
func (c *Cluster) Encrypt(flags ...string) {
	c.t.Helper()
	out := filepath.Join(c.Home, "installed")
	generate := []string{"kmsctl", "generate", "kubeadm", "--image", Image, "--kubernetes-version", rig.Kubernetes, "--out", out}
	if result := c.run(append(generate, flags...)); result.Code != 0 {
		c.t.Fatalf("%q with %q: %s", generate, flags, result.Stderr)
	}
	for _, entry := range must.Get(os.ReadDir(out)) {
		switch name, content := entry.Name(), must.ReadFile(c.t, out, entry.Name()); name {
		case "STEPS.md", "iam-policy.json":
		case "kubeadm.yaml":
			c.ConfigureAPIServer(content)
		case filepath.Base(PluginManifest):
			c.WriteOnNodes(PluginManifest, content)
		default:
			c.WriteOnNodes(filepath.Join(filepath.Dir(EncryptionConfig), name), content)
		}
	}
}

// WriteOnNodes calls WriteFile on every node.
func (c *Cluster) WriteOnNodes(path, content string) {
	c.t.Helper()
	for _, n := range c.Nodes() {
		n.WriteFile(path, content)
	}
}

// ConfigureAPIServer has kubeadm write every kube-apiserver's manifest again,
// from the field apiServer of a ClusterConfiguration. It is for a Setup, after
// which the cluster's kubeadm-config has that field too.
func (c *Cluster) ConfigureAPIServer(clusterConfiguration string) {
	c.t.Helper()
	var fields map[string]json.RawMessage
	must.Do(c.t, yaml.Unmarshal([]byte(clusterConfiguration), &fields))
	const kind = "kind: ClusterConfiguration\n"
	c.WriteOnNodes(kubeadmConfig, strings.Replace(render("init.yaml"), kind, kind+"apiServer: "+string(fields["apiServer"])+"\n", 1))
	for _, n := range c.Nodes() {
		n.output("kubeadm", "init", "phase", "control-plane", "apiserver", "--config", kubeadmConfig)
	}
}
