//go:build e2e && linux

package cluster

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

// managementCluster stands in for kubectl on Cluster API's management cluster.
// As there, apply returns at once, and the machines are replaced afterwards.
const managementCluster = `#!/bin/sh
case "$*" in
'--context management --namespace fleet get kubeadmcontrolplane prod -o yaml') cat ~/control-plane.yaml ;;
'--context management apply -f control-plane.yaml') cp control-plane.yaml ~/draft.yaml && mv ~/draft.yaml ~/applied.yaml ;;
*) echo "unexpected: kubectl $*" >&2; exit 1 ;;
esac
`

// TestAnInstallerReplacesEachNode runs the two commands that configure prints for Cluster API.
func TestAnInstallerReplacesEachNode(t *testing.T) {
	t.Parallel()
	c := bed.Start(t, bed.Options{Setup: bed.Encrypted})
	c.WriteFile("control-plane.yaml", controlPlaneOf(t, c))
	must.Do(t, os.Chmod(c.WriteFile("management/kubectl", managementCluster), 0o755))
	c.Sh(`kubectl annotate nodes --all cluster.x-k8s.io/machine=m cluster.x-k8s.io/cluster-namespace=fleet \
		cluster.x-k8s.io/owner-kind=KubeadmControlPlane cluster.x-k8s.io/owner-name=prod`)
	for _, n := range c.Nodes() {
		n.StopSSH()
	}
	key := c.NewKey()
	printed := configure(c, "--key", key, "--yes")
	wantResult(t, printed, 2, "Cluster API owns")

	traffic := c.StartTraffic()
	var output bytes.Buffer
	cmd := c.Command("bash", "-e", "-o", "pipefail", "-c", "export MANAGEMENT_CONTEXT=management PATH=~/management:$PATH\n"+printed.Stdout)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("y\n"), &output, &output
	must.Do(t, cmd.Start())
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for running := true; running; {
		select {
		case err := <-ended:
			t.Log(&output)
			must.Do(t, err)
			running = false
		case <-time.After(time.Second):
			replaceMachines(t, c, filepath.Join(c.Home, "applied.yaml"))
		}
	}
	must.Contain(t, output.String(), "backup", "proven", "Done", "The old key "+c.Key+" is now unused")
	must.Contain(t, c.Stored(oldSecret), key)
	if names := c.Names(); strings.Contains(names, "cp1") || strings.Contains(names, "cp3") {
		t.Errorf("the nodes are %s", names)
	}
	traffic.Stop().WantNoLoss()
}

// replaceMachines gives the cluster new nodes, one at a time, if a KubeadmControlPlane has been applied.
func replaceMachines(t *testing.T, c *bed.Cluster, applied string) {
	text, err := os.ReadFile(applied)
	if err != nil {
		return
	}
	must.Do(t, os.Remove(applied))
	var wanted controlplanev1.KubeadmControlPlane
	must.Do(t, yaml.Unmarshal(text, &wanted))
	for _, old := range c.Nodes() {
		n := c.NewNode()
		n.StopSSH()
		for _, f := range wanted.Spec.KubeadmConfigSpec.Files {
			n.WriteFile(f.Path, f.Content)
		}
		n.Join()
		old.Remove()
	}
}

// controlPlaneOf returns the KubeadmControlPlane that would have made the cluster.
func controlPlaneOf(t *testing.T, c *bed.Cluster) string {
	var object controlplanev1.KubeadmControlPlane
	object.APIVersion, object.Kind = controlplanev1.GroupVersion.String(), "KubeadmControlPlane"
	object.Name, object.Namespace, object.Spec.Version = "prod", "fleet", "v"+rig.Kubernetes
	spec := &object.Spec.KubeadmConfigSpec
	kubeadm := must.Get(yaml.YAMLToJSON([]byte(must.ReadFile(t, c.Home, "installed", "kubeadm.yaml"))))
	must.Do(t, json.Unmarshal(kubeadm, &spec.ClusterConfiguration))
	for _, path := range []string{bed.PluginManifest, bed.EncryptionConfig} {
		spec.Files = append(spec.Files, bootstrapv1.File{Path: path, Permissions: "0600", Content: c.Node("cp1").ReadFile(path)})
	}
	return string(must.Get(yaml.Marshal(object)))
}
