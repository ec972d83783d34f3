//go:build e2e && linux

package cluster

import (
	"regexp"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

// TestLostKey is the drill of docs/recovery.md, on three members of etcd.
func TestLostKey(t *testing.T) {
	t.Parallel()
	const page = "docs/recovery.md"
	c := bed.Start(t, bed.Options{Kmsctl: true, QuickRestarts: true, Setup: func(c *bed.Cluster) {
		c.Sh("kmsctl keygen")
		c.Key = c.NewKey()
		c.Encrypt("--key", c.Key, "--recovery-recipients-file", "recovery-recipients.txt")
	}})
	traffic := c.StartTraffic()
	traffic.Stop().WantNoHarm()
	c.KMS.SetState(c.Key, kmsemu.Disabled)
	newKey := c.NewKey()

	stopStaticPods(c, "kube-apiserver")
	c.Node("cp1").Sh("cd /root\n" + strings.TrimSpace(documentedBlock(t, page, "The key is lost", "kmsctl snapshot")) + " --manifests /root")
	c.Sh("ssh cp1 sudo cat /root/backup.db >backup.db")
	runDocumented(c, documentedBlock(t, page, "The key is lost", "kmsctl rekey"), "NEW_KEY="+newKey, "ENCRYPTION_CONTEXT=")

	stopStaticPods(c, "etcd")
	var members []string
	for _, n := range c.Nodes() {
		members = append(members, n.Name+"=https://"+n.IP+":2380")
	}
	// As the page says, etcd 3.4 has no etcdutl, and lacks two of its flags.
	restore := strings.Replace(documentedBlock(t, page, "Restore a snapshot", "etcdutl snapshot restore"), "etcdutl", "etcdctl", 1)
	restore = regexp.MustCompile(`--bump-revision \d+|--mark-compacted`).ReplaceAllString(restore, "")
	for _, n := range c.Nodes() {
		n.WriteFile(bed.PluginManifest, strings.ReplaceAll(n.ReadFile(bed.PluginManifest), c.Key, newKey))
		c.Sh("ssh " + n.Name + " 'cat >rekeyed.db' <rekeyed.db")
		n.Sh("set -u; mv /var/lib/etcd /var/lib/etcd.old\nSNAPSHOT=/home/ops/rekeyed.db DATA_DIR=/var/lib/etcd NAME=" + n.Name +
			" PEER_URL=https://" + n.IP + ":2380 MEMBERS=" + strings.Join(members, ",") + "\n" + restore)
	}
	for _, n := range c.Nodes() {
		n.Sh("mv /root/{etcd,kube-apiserver}.yaml /etc/kubernetes/manifests/")
	}
	c.AwaitReady()
	runDocumented(c, documentedBlock(t, page, "Restore a snapshot", "kubectl"), "CONTEXT="+bed.Context)
	traffic.Stop().WantNoLoss()

	runDocumented(c, documentedBlock(t, page, "The key is lost", "kmsctl migrate"), "CONTEXT="+bed.Context)
	wantStoredUnder(t, c, newKey)
	c.StartTraffic().Stop().WantNoHarm()
}

// stopStaticPods moves a program's manifest to /root on every node.
func stopStaticPods(c *bed.Cluster, program string) {
	for _, n := range c.Nodes() {
		n.Sh("mv /etc/kubernetes/manifests/" + program + ".yaml /root/")
	}
	for _, n := range c.Nodes() {
		n.Await(program+" to end", "! pgrep --exact "+program)
	}
}
