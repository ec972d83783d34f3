//go:build e2e

package repair

import (
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// A sample would miss the few, which are neither the oldest nor the newest.
func TestDoctorFindsAFewUnreadableAmongThousands(t *testing.T) {
	t.Parallel()
	etcd := rig.StartEtcd(t)
	n := newNode(t, etcd, "--etcd-servers="+etcd.URL)
	n.configure(secretsOnly, n.v1("aws"))
	n.api.Start()
	n.api.Fill("early", 1000)
	other := n.kms.CreateKey(region)
	n.runPlugin(other, prodContext)
	n.api.Fill("few", 3)
	n.runPlugin(n.key, prodContext)
	n.api.Fill("late", 1000)
	n.api.Kill()
	n.kmsctl(0, "doctor", "2003 of them encrypted", "KMS opens the 2003 wrapped keys")

	t.Log("the plugin's files would shut out their key at its next start")
	n.describePlugin(n.key, prodContext, "--allowed-keys="+n.key)
	n.kmsctl(1, "doctor", "it will not open 3 wrapped keys that it opens now")

	t.Log("it has restarted")
	n.runPlugin(n.key, prodContext, "--allowed-keys="+n.key)
	n.kmsctl(1, "doctor", "will not read 3 objects", rig.SecretKey("few-0"), "do not force the deletion")
}
