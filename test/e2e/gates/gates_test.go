//go:build e2e

package gates_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// The rig fails the test that started a program, so the states are not subtests.
var wrongStates = []struct {
	name string
	full bool // only for E2E_FULL
	try  func(*cluster)
}{
	{"an object cannot be decrypted", false, (*cluster).undecryptableObject},
	{"etcd is a restored copy", false, (*cluster).restoredCopy},
	{"two etcds are in one list", false, (*cluster).twoEtcdsInOneList},
	{"objects need a previous context", false, (*cluster).changedContext},
	{"an Event cannot be decrypted, in an etcd of its own", false, (*cluster).eventsElsewhere},
	{"another cluster in the same etcd needs the key", true, (*cluster).sharedEtcd},
	{"a server has stopped, and may come back", false, (*cluster).stoppedServer},
	{"a few objects among many are damaged", true, (*cluster).fewAmongMany},
	{"the etcd for Events is in the list", false, (*cluster).eventsEtcdInTheList},
	{"the etcd for Events is left out", false, (*cluster).overrideLeftOut},
	{"only one prefix may be read", false, (*cluster).onlyThePrefixIsReadable},
	{"another cluster's values keep their key", false, (*cluster).otherClusterIsNotRekeyed},
	{"identity is first", false, func(c *cluster) {
		c.wrongFirst(c.identity, "identity (plaintext)", "--require-encrypted=secrets")
	}},
	{"aescbc is first", true, func(c *cluster) { c.wrongFirst(c.aescbc, "with aescbc") }},
	{"KMS v1 is first", true, func(c *cluster) { c.wrongFirst(c.v1, "with kms:v1:old") }},
	{"another key is first", true, func(c *cluster) { c.wrongFirst(c.otherKey, "with kms:v2:other") }},
	{"secrets are not listed", true, (*cluster).resourceNotListed},
	{"a server is down", false, func(c *cluster) {
		c.second.Kill()
		c.wantServerGatesFail("only 1 of 2")
		want(c.t, 1, c.discovering(c.migrate("kmsctl-migrate")), "only 1 of 2")
		want(c.t, 1, c.migrate("admin", "--dry-run"), "only 1 of 2")
		want(c.t, 1, c.status("kmsctl-status"), "only 1 of 2")
	}},
	{"metrics cannot be read", false, func(c *cluster) {
		c.kubectl("", "patch", "clusterrole", "kmsctl-migrate", "--type=json", "-p", `[{"op":"remove","path":"/rules/3"}]`)
		rig.Eventually(c.t, "the role to lose /metrics", func() error {
			return c.exitsWith(1, c.first.Kubectl("auth", "can-i", "get", "/metrics", "--as=kmsctl-migrate"))
		})
		want(c.t, 1, c.migrate("kmsctl-migrate", "--servers="+c.first.URL), "403 Forbidden")
		want(c.t, 1, c.statusProof("kmsctl-migrate"), "403 Forbidden")
	}},
}

func TestGates(t *testing.T) { rig.EachCurrentRelease(t, testGates) }

func testGates(t *testing.T, version string) {
	c := startCluster(t, version)
	c.wantAllPass()
	c.wantStatusScreen()
	c.wantDiscovery()
	for _, state := range wrongStates {
		if !state.full || rig.Full() {
			t.Log(state.name)
			state.try(c)
		}
	}
}

// Such a release counts every resource's writes together.
func TestGatesOnAnOlderRelease(t *testing.T) {
	rig.NeedFull(t)
	t.Parallel()
	c := startCluster(t, olderRelease)
	c.wantAllPass()
	c.second.Providers = c.providers(c.identity)
	c.second.Restart()
	c.wantChanged(1, func() { want(t, 1, c.migrate("kmsctl-migrate"), "identity (plaintext)") })
	c.wantServerGatesFail("identity (plaintext)")

	c.second.Providers = c.providers(c.aescbc)
	c.second.Restart()
	c.second.Fill("local", 1)
	want(t, 1, c.migrate("kmsctl-migrate", "--dry-run"), "has never written with a KMS v2 provider")
}

// wantAllPass begins while the second server is idle.
func (c *cluster) wantAllPass() {
	c.wantChanged(0, func() {
		want(c.t, 1, c.migrate("kmsctl-migrate", "--dry-run"), "is idle", "NOT PROVEN")
		want(c.t, 0, c.migrate("kmsctl-migrate"), "10 unchanged")
		want(c.t, 0, c.status("kmsctl-status"), "Agreement    unknown")
		want(c.t, 1, c.statusProof("kmsctl-status"), "is idle", "needs a throw-away object")
		want(c.t, 0, c.audit, "\nPROVEN", c.keyID, "Agreement    yes", "10 secrets with kms:v2:right")
		want(c.t, 0, c.migrate("admin"), "writes secrets with kms:v2:right")
		want(c.t, 0, c.inspect("--require-key", c.key, "--require-encrypted=secrets", "--require-format=envelope"))
		want(c.t, 1, c.migrate("admin", "--require-key-id", c.key), `it has "envelope"`)
		want(c.t, 1, c.statusProof("admin", "--require-key", c.kms.CreateKey(region)), "NOT PROVEN")
	})
}

func (c *cluster) wantServerGatesFail(why string) {
	c.t.Helper()
	c.wantChanged(0, func() {
		want(c.t, 1, c.migrate("admin"), why, "Nothing was rewritten")
		want(c.t, 1, c.statusProof("admin"), why, "NOT PROVEN")
		want(c.t, 1, c.audit, why)
	})
}

// wrongFirst has the second server write with p: first while it is idle and all
// that is stored is right, then after it has stored every Secret.
func (c *cluster) wrongFirst(p rig.Provider, why string, inspectGates ...string) {
	c.second.Providers = c.providers(p)
	c.second.Restart()
	want(c.t, 1, c.migrate("admin", "--dry-run"), "--require-key-id does not hold")
	if rig.Full() {
		c.wantChanged(1, func() { want(c.t, 1, c.migrate("kmsctl-migrate"), why, "stopped after one object") })
		c.rewriteThrough(c.first)
		c.second.Restart()
	}
	c.wantServerGatesFail(why)

	c.rewriteThrough(c.second)
	c.wantServerGatesFail(why)
	want(c.t, 1, c.discovering(c.migrate("kmsctl-migrate", "--dry-run")), why)
	want(c.t, 1, c.status("kmsctl-status"), "disagree on the provider")
	c.duringRollout(func() {
		if screen := want(c.t, 1, c.status("kmsctl-status"), "in progress, from laptop: stage 2 of 3"); strings.Contains(screen, "disagree") {
			c.t.Errorf("a rollout is shown as a disagreement:\n%s", screen)
		}
	})
	for _, gate := range append(inspectGates, "--require-key="+c.key, "--require-format=envelope") {
		want(c.t, 1, c.inspect(gate))
	}
	c.rewriteThrough(c.first)
}

func (c *cluster) rewriteThrough(server *rig.APIServer) {
	for name := range c.secrets {
		_, err := server.Do(http.MethodPatch, "/api/v1/namespaces/default/secrets/"+name, []byte("{}"))
		must.Do(c.t, err)
	}
}

func (c *cluster) resourceNotListed() {
	c.second.Kill()
	c.second.Providers, c.second.Resources = c.providers(c.right), []string{"configmaps"}
	c.second.Launch()
	c.awaitAllButCaches(c.second)
	c.wantServerGatesFail("identity (plaintext)")
}

// awaitAllButCaches waits for a server that cannot read some Secret, and so never gets ready.
func (c *cluster) awaitAllButCaches(server *rig.APIServer) {
	server.Await("all but its caches", func() error {
		_, err := server.Do(http.MethodGet, "/readyz?exclude=informer-sync&exclude=poststarthook/storage-readiness", nil)
		return err
	})
}

func (c *cluster) undecryptableObject() {
	key := rig.SecretKey("app-4")
	sound := c.etcd.Get(key)
	c.etcd.Put(map[string][]byte{key: []byte(lostValue)})
	want(c.t, 1, c.migrate("admin"), "default/app-4: the API server cannot decrypt it", "9 unchanged")
	want(c.t, 1, c.audit, "app-4")
	want(c.t, 1, c.inspect("--require-key", c.key), "app-4")
	if rig.Full() {
		c.first.Kill()
		c.first.Launch()
		c.awaitAllButCaches(c.first)
		want(c.t, 1, c.migrate("admin"), "default/app-4: the API server cannot decrypt it", "9 unchanged")
		want(c.t, 1, c.status("kmsctl-status"), "NOT READY")
	}
	c.etcd.Put(map[string][]byte{key: sound})
	if rig.Full() {
		c.first.Restart()
	}
}
