//go:build e2e

package repair

import (
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// The cure that repair prints is followed to the letter. Until its last step no proof passes.
func TestTheCureForAChangedContext(t *testing.T) {
	rig.EachCurrentRelease(t, func(t *testing.T, version string) {
		const newContext, previous = "--encryption-context=cluster=new", "--previous-encryption-context=cluster=prod"
		etcd := rig.StartEtcd(t)
		n := newNode(t, etcd, "--etcd-servers="+etcd.URL)
		n.api.Version = version
		migrate := func(args ...string) {
			rig.Cmd(rig.Kmsctl(t), append([]string{"migrate", "--kubeconfig", n.api.Kubeconfig}, args...)...).Output(t)
		}
		prove := "inspect --require-key " + n.key + " " + newContext
		wantNoProof := func() {
			n.kmsctl(1, prove, "NOT PROVEN", "3 objects, ")
			n.kmsctl(1, prove+" "+previous, "3 objects, written with the encryption context cluster=prod")
			n.kmsctl(1, prove+" --offline", "context unknown")
		}

		n.configure(secretsOnly, n.v2("aws"))
		n.api.Start()
		secrets := n.api.Fill("s", 3)
		n.runPlugin(n.key, newContext)
		n.kmsctl(1, "repair", "wrong-context: 3 objects", "--previous-encryption-context=OLD_PAIRS", "a new --key-id-suffix", "--require-key-id NEW_KEY_ID --wait 3m",
			"only after 'kmsctl inspect --encryption-context NEW_PAIRS --require-key KEY_ARN' passes", "even an intact one")
		n.runPlugin(n.key, newContext, previous)
		migrate() // which finds nothing stale
		wantNoProof()
		n.runPlugin(n.key, newContext, previous, "--key-id-suffix=2")
		if !rig.Full() {
			n.api.Restart() // it would take the new key id by itself, within a minute
		}
		migrate("--require-key-id", n.plugin.WaitReady(), "--wait", "3m")
		n.kmsctl(0, prove, "every wrapped key opens with the encryption context cluster=new")
		n.runPlugin(n.key, newContext, "--key-id-suffix=2")
		n.api.Restart()
		n.wantWorkingCluster(secrets)

		t.Log("the same on KMS v1")
		n.runPlugin(n.key, prodContext, "--previous-encryption-context=cluster=new")
		n.configure(secretsOnly, n.v1("old"), n.v2("aws"))
		n.api.Restart()
		migrate()
		n.runPlugin(n.key, newContext)
		n.kmsctl(1, "repair", "wrong-context: 3 objects", "under a new provider name")
		n.runPlugin(n.key, newContext, previous)
		wantNoProof()
		n.configure(secretsOnly, n.v1("new"), n.v1("old"))
		n.api.Restart()
		migrate()
		n.kmsctl(0, prove)
		n.runPlugin(n.key, newContext)
		n.api.Restart()
		n.wantWorkingCluster(secrets)
	})
}
