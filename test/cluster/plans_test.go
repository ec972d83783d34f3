//go:build e2e && linux

package cluster

import (
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

func TestEveryResourceIsEncryptedAndThenNone(t *testing.T) {
	t.Parallel()
	c := bed.Start(t, bed.Options{Nodes: 1, QuickRestarts: true, Setup: bed.Encrypted})
	c.Sh("kubectl create configmap mine --from-literal=a=readable")
	keys := []string{"/registry/secrets/default/old", "/registry/configmaps/default/mine", "/registry/clusterroles/admin"}
	traffic := c.StartTraffic()

	c.Sh("kmsctl configure --yes --resources '*.*'")
	for _, key := range keys {
		must.Equal(t, key+" is encrypted", strings.HasPrefix(c.Stored(key), "k8s:enc:kms:v2:"), true)
	}

	must.Contain(t, c.Sh("kmsctl configure --yes --off 2>&1"), "The old key "+c.Key+" is now unused")
	for _, key := range keys {
		must.Equal(t, key+" is encrypted", strings.HasPrefix(c.Stored(key), "k8s:enc:"), false)
	}
	c.Node("cp1").Sh("test ! -e /etc/kubernetes/manifests/aws-encryption-provider.yaml")
	c.Reboot()
	traffic.Stop().WantNoLoss()
	must.Equal(t, "the ConfigMap", c.Sh("kubectl get configmap mine --output jsonpath={.data.a}"), "readable")
}
