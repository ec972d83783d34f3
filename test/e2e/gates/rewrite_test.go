//go:build e2e

package gates_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// duringRollout holds a rollout's lock while do runs.
func (c *cluster) duringRollout(do func()) {
	c.send(http.MethodPost, leases, `{"metadata":{"name":"kmsctl-rollout","annotations":{"aws-encryption-provider/progress":"stage 2 of 3"}},
		"spec":{"holderIdentity":"laptop/1/x","renewTime":%q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))
	do()
	c.send(http.MethodDelete, leases+"/kmsctl-rollout", "")
}

func TestAuditFinishesARotation(t *testing.T) {
	rig.NeedFull(t)
	t.Parallel()
	c := startCluster(t, rig.Kubernetes, "--rewrite")
	c.wantChanged(0, func() { want(t, 0, c.audit, "no object is stale", "\nPROVEN") })
	for _, denied := range []string{"delete secrets", "update secrets", "watch secrets", "get configmaps", "patch pods"} {
		must.Do(t, c.exitsWith(1, c.first.Kubectl(append(strings.Fields("auth can-i --as=system:serviceaccount:kube-system:kmsctl-audit"), strings.Fields(denied)...)...)))
	}

	// A restart makes a server take up the plugin's key id at once.
	c.kms.Rotate(c.key)
	c.restartPlugin("--track-key-material")
	c.first.Restart()
	c.second.Providers = c.providers(c.identity)
	c.second.Restart()
	c.wantChanged(0, func() { want(t, 1, c.audit, "nothing was rewritten", "identity") })

	c.first.Providers, c.second.Providers = c.providers(c.otherKey), c.providers(c.otherKey)
	c.first.Restart()
	c.second.Restart()
	c.wantChanged(0, func() { want(t, 1, c.audit, "NOT PROVEN") })

	c.first.Providers, c.second.Providers = c.providers(c.right), c.providers(c.right)
	c.first.Restart()
	c.second.Restart()
	c.duringRollout(func() { c.wantChanged(0, func() { want(t, 1, c.audit, "none: a rollout is under way") }) })
	c.kubectl("", "-n", "kube-system", "create", "configmap", "kmsctl-rollout", `--from-literal=record.json={"stage":2,"stages":3}`)
	c.wantChanged(0, func() { want(t, 1, c.audit, "none: a rollout is under way", "UNFINISHED, at stage 2 of 3") })
	c.kubectl("", "-n", "kube-system", "delete", "configmap", "kmsctl-rollout")
	must.Contain(t, c.keyID, "material=")
	c.wantChanged(10, func() {
		want(t, 0, c.audit, "Rewritten    10 objects", "10 secrets with kms:v2:right under "+c.keyID+"\n", "\nPROVEN")
	})
	c.first.WantSecrets(c.secrets)
}
