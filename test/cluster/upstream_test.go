//go:build e2e && linux

package cluster

import (
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

const peerImage = bed.Registry + "/upstream:v1"

func pushPeer(c *bed.Cluster, program string) {
	c.PushImage(peerImage, map[string]string{"/aws-encryption-provider": program}, "/aws-encryption-provider")
}

// oldManifest fills in a manifest of testdata. edits are pairs of old and new text.
func oldManifest(t *testing.T, c *bed.Cluster, file string, edits ...string) string {
	return strings.NewReplacer(append(edits, "IMAGE", bed.Image, "KEY", c.Key)...).Replace(must.ReadFile(t, "testdata", file))
}

// installAsOfOld sets the nodes up as the upstream plugin's users have them.
func installAsOfOld(t *testing.T, c *bed.Cluster, manifest string) {
	c.WriteOnNodes(bed.PluginManifest, manifest)
	c.WriteOnNodes(bed.EncryptionConfig, must.ReadFile(t, "testdata/old-encryption-config.yaml"))
	c.ConfigureAPIServer(must.ReadFile(t, "testdata/old-apiserver.yaml"))
}

// storeOnV1 writes an object of the resource that installAsOfOld puts on KMS v1.
func storeOnV1(t *testing.T, c *bed.Cluster, n *bed.Node, name string) {
	t.Helper()
	n.Sh("kubectl --server https://" + n.IP + ":6443 create -f - <<<'{apiVersion: v1, kind: PodTemplate, metadata: {name: " + name +
		"}, template: {spec: {containers: [{name: a, image: b}]}}}'")
	must.Contain(t, c.Stored("/registry/podtemplates/default/"+name), "k8s:enc:kms:v1:")
}

// TestSwitchFromUpstream follows docs/switching.md: only the image changes, one node at a time.
func TestSwitchFromUpstream(t *testing.T) {
	t.Parallel()
	peer := rig.Peer(t)
	if peer == "" {
		t.Skip("NOT RUN: the switch from the upstream plugin; set PEER_BINARY to a build of it")
	}
	c := bed.Start(t, bed.Options{Kmsctl: true, Setup: func(c *bed.Cluster) {
		c.Key = c.NewKey()
		pushPeer(c, peer)
		installAsOfOld(t, c, oldManifest(t, c, "args-manifest.yaml", "IMAGE", peerImage))
	}})
	storeOnV1(t, c, c.Node("cp1"), "by-upstream")
	before := c.Stored("/registry/secrets/default/old")
	traffic := c.StartTraffic()

	for _, n := range c.Nodes() {
		n.Sh("kmsctl doctor")
		n.WriteFile(bed.PluginManifest, strings.Replace(n.ReadFile(bed.PluginManifest), peerImage, bed.Image, 1))
		// The upstream plugin has no such route.
		n.Await("this plugin to serve", "curl --silent --fail http://127.0.0.1:8083/readyz")
		n.AwaitReady()
		n.Sh("kmsctl doctor")

		storeOnV1(t, c, n, "by-"+n.Name)
		for _, reader := range c.Nodes() {
			reader.Sh("kubectl --server https://" + reader.IP + ":6443 get podtemplates by-upstream by-" + n.Name)
		}
	}
	traffic.Stop().WantNoHarm()

	c.Reboot()
	traffic.Stop().WantNoLoss()
	must.Equal(t, "objects on v1", c.Sh("kubectl get podtemplates --output name | wc -l"), "4")
	must.Equal(t, "the oldest Secret's bytes", c.Stored("/registry/secrets/default/old"), before)
	c.Node("cp1").Sh("kmsctl status --kubeconfig /etc/kubernetes/admin.conf --require-key " + c.Key)
}

// TestConfigureSwitchesBothWays runs the one command of docs/switching.md, and then the way back.
func TestConfigureSwitchesBothWays(t *testing.T) {
	t.Parallel()
	peer := rig.Peer(t)
	if peer == "" {
		t.Skip("NOT RUN: the switch from the upstream plugin; set PEER_BINARY to a build of it")
	}
	c := bed.Start(t, bed.Options{Nodes: 1, QuickRestarts: true, Setup: func(c *bed.Cluster) {
		c.Key = c.NewKey()
		pushPeer(c, peer)
		installAsOfOld(t, c, oldManifest(t, c, "args-manifest.yaml", "IMAGE", peerImage))
	}})
	cp1 := c.Node("cp1")
	storeOnV1(t, c, cp1, "by-upstream")
	traffic := c.StartTraffic()

	runDocumented(c, documentedBlock(t, "docs/switching.md", "", "kmsctl configure"), "CONTEXT="+bed.Context, "IMAGE="+bed.Image)
	cp1.Sh("curl --silent --fail http://127.0.0.1:8083/readyz") // The upstream plugin has no such route.
	storeOnV1(t, c, cp1, "by-ours")

	wantResult(t, configure(c, "--to-upstream", "--image", peerImage, "--yes"), 0, "Done")
	must.Contain(t, cp1.ReadFile(bed.PluginManifest), peerImage)
	c.Reboot()
	traffic.Stop().WantNoLoss()
	c.Sh("kubectl get podtemplates by-upstream by-ours")
}
