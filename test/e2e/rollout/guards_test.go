//go:build e2e && linux

package rollout_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// TestGuards makes mistakes that must each be refused, with every node left as it was.
func TestGuards(t *testing.T) {
	t.Parallel()
	c, key := startOnV2(t, true)
	files := func() (all string) {
		for _, n := range c.nodes {
			all += n.read(pluginManifest) + n.read(configFile) + n.read(serverManifest)
		}
		return all
	}
	before := files()
	refused := func(command rig.Command, texts ...string) {
		c.t.Helper()
		command.Args = append(command.Args, "--yes")
		result := command.Run(c.t)
		c.t.Logf("%s%s(exit status %d)", result.Stderr, result.Stdout, result.Code)
		must.Contain(c.t, result.Stderr, texts...)
		if result.Code == 0 || strings.Contains(result.Stdout, "Done") || files() != before {
			c.t.Fatal("the rollout passed, or has changed a node")
		}
	}
	local := []string{"--have-backup", "--etcd-endpoints", c.etcd.URL}

	c.step("a key that does not exist, with only an installer", func() {
		missing, applied := key[:len(key)-12]+"000000000000", filepath.Join(c.dir, "applied")
		refused(c.bare(c.generate("--key", missing), append(local, "--apply", "touch "+applied)...), missing, "not found")
		if _, err := os.Stat(applied); err == nil {
			c.t.Error("the stage was applied")
		}
	})

	c.step("a source that may use the key, but not read what is stored", func() {
		refused(c.rollout(c.generate("--source-arn", "arn:aws:eks:eu-west-1:111122223333:cluster/prod"), "--have-backup"), "would not open", "access denied")
	})

	c.step("a wrong --placed", func() {
		plan := c.generate("--prune")
		refused(c.bare(plan, local...), "put the folder stage-1 in place")
		refused(c.bare(plan, append(local, "--placed=1")...), "has neither restarted nor reloaded")
	})

	c.step("a plan that says that nothing needs a proof", func() {
		plan := c.generate("--prune")
		text := must.ReadFile(c.t, plan, "plan.json")
		unset := func(field string) {
			must.WriteFile(c.t, filepath.Join(plan, "plan.json"), strings.ReplaceAll(text, `"`+field+`": true`, `"`+field+`": false`))
		}
		unset("affected")
		refused(c.rollout(plan, "--have-backup"), "the plan is not safe")

		unset("prove")
		// The API refuses a write in a namespace that is gone.
		const orphan = "/registry/secrets/gone/orphan"
		c.etcd.Put(map[string][]byte{orphan: []byte(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "orphan", "namespace": "gone"}}`)})
		refused(c.rollout(plan, "--have-backup"), orphan, "plaintext")
	})
}
