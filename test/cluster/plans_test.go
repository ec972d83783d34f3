//go:build e2e && linux

package cluster

import (
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

// planAndRollOut plans from the first node's files, and returns what the rollout prints.
func planAndRollOut(c *bed.Cluster, flags string) string {
	return c.Sh(`cd "$(mktemp -d)"; mkdir node; ssh cp1 sudo tar -cC /etc/kubernetes manifests kms | tar -xC node
kmsctl generate kubeadm --from node --out plan ` + flags + `
kmsctl rollout plan --yes --exec '` + bed.Exec + `' --nodes ` + c.Names() + ` 2>&1`)
}

func TestEveryResourceIsEncryptedAndThenNone(t *testing.T) {
	t.Parallel()
	c := bed.Start(t, bed.Options{Nodes: 1, Kmsctl: true, Setup: bed.Encrypted})
	c.Sh("kubectl create configmap mine --from-literal=a=readable")
	keys := []string{"/registry/secrets/default/old", "/registry/configmaps/default/mine", "/registry/clusterroles/admin"}
	traffic := c.StartTraffic()

	planAndRollOut(c, "--resources '*.*'")
	for _, key := range keys {
		must.Equal(t, key+" is encrypted", strings.HasPrefix(c.Stored(key), "k8s:enc:kms:v2:"), true)
	}

	must.Contain(t, planAndRollOut(c, "--off"), c.Key)
	for _, key := range keys {
		must.Equal(t, key+" is encrypted", strings.HasPrefix(c.Stored(key), "k8s:enc:"), false)
	}
	c.Node("cp1").Sh("test ! -e /etc/kubernetes/manifests/aws-encryption-provider.yaml")
	c.Reboot()
	traffic.Stop().WantNoLoss()
	must.Equal(t, "the ConfigMap", c.Sh("kubectl get configmap mine --output jsonpath={.data.a}"), "readable")
}
