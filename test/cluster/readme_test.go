//go:build e2e && linux

package cluster

import (
	"regexp"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

// TestReadme encrypts a running cluster with the README's own commands. Unless
// the run is short, it then takes that cluster through its first year.
func TestReadme(t *testing.T) {
	t.Parallel()
	c := bed.Start(t, bed.Options{NoPush: true, QuickRestarts: true})
	c.InstallAWSCLI()
	traffic := c.StartTraffic()

	runDocumented(c, strings.Join(documentedBlocks(t, "README.md", "On a real cluster"), "")+`echo "$KEY_ARN" >key-arn`, bed.Variables()...)
	firstKey := c.Sh("cat key-arn")
	wantStoredUnder(t, c, firstKey)
	traffic.Stop().WantNoHarm()
	if testing.Short() {
		c.Reboot()
		traffic.Stop().WantNoLoss()
		return
	}

	later := c.StartTraffic()
	upgradeNode(t, c.Node("cp2"))
	key := c.NewKey()
	newKeyCommand := regexp.MustCompile(`.*\$NEW_KEY_ARN.*`).FindString(documentedBlock(t, "docs/change.md", "", "$NEW_KEY_ARN"))
	runDocumented(c, newKeyCommand, "CONTEXT="+bed.Context, "NEW_KEY_ARN="+key)
	wantStoredUnder(t, c, key)
	runAudit(t, c, key)
	later.Stop().WantNoHarm()

	c.KMS.SetState(firstKey, kmsemu.Disabled)
	c.Reboot()
	traffic.Stop().WantNoLoss()
	later.Stop().WantNoLoss()
}

// upgradeNode has kubeadm write the node's manifests again, from what the cluster keeps.
func upgradeNode(t *testing.T, n *bed.Node) {
	n.Sh("kubeadm upgrade node " + bed.KubeadmFlags)
	n.AwaitReady()
	must.Contain(t, n.Sh("pgrep --list-full --exact kube-apiserver"), "--encryption-provider-config="+bed.EncryptionConfig)
	must.Contain(t, n.ReadFile("/etc/kubernetes/manifests/kube-apiserver.yaml"), "mountPath: /var/run/kmsplugin")
}

func runAudit(t *testing.T, c *bed.Cluster, key string) {
	runDocumented(c, documentedBlock(t, "docs/monitoring.md", "", "create job"),
		"CONTEXT="+bed.Context, "KEY_ARN="+key, "KMSCTL_IMAGE="+bed.KmsctlImage)
	job := c.Sh("kubectl --namespace kube-system get jobs --output name | grep kmsctl-audit | head -n 1")
	c.Await("the audit to end", "kubectl --namespace kube-system get "+job+" | grep -E 'Complete|Failed'")
	must.Contain(t, c.Sh("kubectl --namespace kube-system logs "+job), key)
	must.Contain(t, c.Sh("kubectl --namespace kube-system get "+job), "Complete")
}
