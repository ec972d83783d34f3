//go:build e2e && linux

package cluster

import (
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

// TestSnapshot follows "Take a snapshot" of docs/recovery.md, through a node and on one.
func TestSnapshot(t *testing.T) {
	t.Parallel()
	const page, heading = "docs/recovery.md", "Take a snapshot"
	c := bed.Start(t, bed.Options{Nodes: 1, Setup: bed.Encrypted})
	node := c.Node("cp1")
	through := " --context " + bed.Context + " --node-image " + bed.KmsctlImage

	runDocumented(c, documentedBlock(t, page, heading, "--node-image"), "CONTEXT="+bed.Context, "KMSCTL_IMAGE="+bed.KmsctlImage)
	c.Sh("kmsctl inspect --snapshot backup.db --require-key " + c.Key + "; etcdctl snapshot restore backup.db --data-dir restored")
	must.Equal(t, "the saved configuration", c.Sh("tar -xOf backup.db.config.tar "+bed.EncryptionConfig[1:]), strings.TrimSpace(node.ReadFile(bed.EncryptionConfig)))
	must.Contain(t, c.Sh("tar -tf backup.db.config.tar"), bed.PluginManifest[1:], "kube-apiserver.yaml")
	must.Equal(t, "files left on the node", node.Sh("ls -A /var/lib/kmsctl"), "")
	must.Equal(t, "logins", node.Logins(), 0)

	must.Contain(t, c.Sh("kmsctl inspect --encryption-context= --require-key "+c.Key+through), "PROVEN", "every wrapped key opens")
	refused := c.Try("kmsctl inspect --require-unused " + c.Key + through)
	must.Equal(t, "exit status of a claim that is false", refused.Code, 1)
	must.Contain(t, refused.Stdout, "NOT PROVEN", "/registry/secrets/")
	c.Await("the pods to go", `test -z "$(kubectl --namespace kube-system get jobs --output name)"`)

	c.InstallKmsctl()
	must.Contain(t, c.Sh("ssh cp1 '"+documentedBlock(t, page, heading, "sudo kmsctl")+"'"), "Saved backup.db ", "through the node's providers")

	c.KMS.SetState(c.Key, kmsemu.Disabled)
	c.Await("a backup that does not open to fail", "rm -f lost.db*; ! kmsctl snapshot --out lost.db"+through+" && test -s lost.db")
}
