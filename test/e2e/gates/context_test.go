//go:build e2e

package gates_test

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

const (
	newContext  = "--encryption-context=cluster=new"
	keepsOld    = "--previous-encryption-context="
	contextsPod = "/api/v1/namespaces/kube-system/pods/kms-context"
)

// restartPlugin gives the plugin more flags, and publishes them as the kubelet would.
func (c *cluster) restartPlugin(flags ...string) {
	c.plugin.Args = append([]string{"--format=envelope"}, flags...)
	c.plugin.Restart()
	c.keyID = c.plugin.WaitReady()
	c.kubectl("", "-n", "kube-system", "delete", "pod", "kms-context", "--ignore-not-found", "--force")
	c.send(http.MethodPost, filepath.Dir(contextsPod), `{"metadata":{"name":"kms-context","annotations":{"kubernetes.io/config.mirror":"x"}},
		"spec":{"nodeName":"a","containers":[{"name":"kms","image":"kms","args":%s}]}}`, must.Get(json.Marshal(append([]string{"--key=" + c.key}, c.plugin.Args...))))
}

// changedContext leaves every object under the previous context, and under the current key id.
func (c *cluster) changedContext() {
	const why = "previous encryption context"
	c.restartPlugin(newContext, keepsOld)
	c.wantChanged(0, func() { want(c.t, 0, c.migrate("admin"), why, "--key-id-suffix") })
	want(c.t, 1, c.statusProof("admin"), why, "the pod kms-context")
	want(c.t, 1, c.audit, why)
	want(c.t, 1, c.inspect(newContext, "--require-key", c.key))

	// A unit has no mirror pod, and shows in the node's files.
	c.restartPlugin()
	root := c.t.TempDir()
	unit := filepath.Join(root, "etc/systemd/system/kms.service")
	must.Do(c.t, os.MkdirAll(filepath.Dir(unit), 0o755))
	must.Do(c.t, os.WriteFile(unit, []byte("[Service]\nExecStart=/usr/bin/aws-encryption-provider --key="+c.key+" "+newContext+" "+keepsOld+"\n"), 0o644))
	want(c.t, 1, c.statusProof("admin", "--root", root), why, "kms.service")
	want(c.t, 0, c.statusProof("admin"), "encryption contexts")
}

// The cure that status prints is followed to the letter.
func TestTheCureForAChangedContext(t *testing.T) {
	rig.NeedFull(t)
	t.Parallel()
	c := startCluster(t, rig.Kubernetes)
	c.restartPlugin(newContext, keepsOld, "--key-id-suffix=2")
	want(t, 0, c.migrate("admin", "--wait=3m"), "10 rewritten")
	want(t, 0, c.inspect(newContext, "--require-key", c.key))
	want(t, 1, c.statusProof("admin"), "previous encryption context")

	c.restartPlugin(newContext, "--key-id-suffix=2")
	c.first.Restart()
	c.first.WantSecrets(c.secrets)
	want(t, 0, c.statusProof("admin"))
}
