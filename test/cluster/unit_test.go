//go:build e2e && linux

package cluster

import (
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

// TestSystemdUnit runs the generated unit, confined as it is, beside a
// kube-apiserver in a pod. It changes the key, and reboots.
func TestSystemdUnit(t *testing.T) {
	t.Parallel()
	const unit = "aws-encryption-provider.service"
	c := bed.Start(t, bed.Options{Nodes: 1, Kmsctl: true, NoPush: true, QuickRestarts: true, Setup: func(c *bed.Cluster) {
		c.Key = c.NewKey()
		c.Sh("kmsctl generate systemd --kubernetes-version " + rig.Kubernetes + " --key " + c.Key + " --out unit")
		n := c.Node("cp1")
		n.Install("aws-encryption-provider", bed.Program(t, "aws-encryption-provider"))
		n.WriteFile("/etc/systemd/system/"+unit, must.ReadFile(t, c.Home, "unit", unit))
		n.WriteFile(bed.EncryptionConfig, must.ReadFile(t, c.Home, "unit/encryption-config.yaml"))
		n.Sh("chmod 0600 " + bed.EncryptionConfig + "; systemctl enable --now " + unit)
		c.ConfigureAPIServer(must.ReadFile(t, "testdata/old-apiserver.yaml"))
	}})
	n := c.Node("cp1")
	wantStoredUnder(t, c, c.Key)
	n.Sh("kmsctl doctor")
	traffic := c.StartTraffic()

	key := c.NewKey()
	c.Sh("ssh cp1 sudo tar -cC /etc kubernetes/manifests kubernetes/kms systemd/system/" + unit + " | tar -x")
	c.Sh("kmsctl generate systemd --from kubernetes systemd/system/" + unit + " --key " + key + " --out plan")
	c.Sh("kmsctl rollout plan --yes --nodes cp1 --exec '" + bed.Exec + "'")
	wantStoredUnder(t, c, key)
	traffic.Stop().WantNoLoss()

	c.KMS.SetState(c.Key, kmsemu.Disabled)
	n.Reboot()
	traffic.Stop().WantNoLoss()
	must.Equal(t, "the unit's restarts since the boot", n.Sh("systemctl show --value --property NRestarts "+unit), "0")
}
