//go:build e2e && linux

package cluster

import (
	"bufio"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

const (
	oldSecret = "/registry/secrets/default/old"
	// noPodsLeft succeeds once the Jobs and pods of --node-image have gone.
	noPodsLeft = `test -z "$(kubectl -n kube-system get jobs,pods -l app.kubernetes.io/name=kmsctl-node -o name)"`
)

func configure(c *bed.Cluster, flags ...string) rig.Result {
	return c.Run(append([]string{"kmsctl", "configure"}, flags...)...)
}

func wantResult(t *testing.T, result rig.Result, code int, parts ...string) {
	t.Helper()
	if result.Code != code {
		t.Fatalf("the exit status is %d, want %d", result.Code, code)
	}
	must.Contain(t, result.Stdout+result.Stderr, parts...)
}

// TestConfigure has nothing but a kubeconfig: no ssh, and no kmsctl on the nodes.
func TestConfigure(t *testing.T) {
	t.Parallel()
	c := bed.Start(t, bed.Options{QuickRestarts: true})
	for _, n := range c.Nodes() {
		n.StopSSH()
	}
	traffic, key, newKey := c.StartTraffic(), c.NewKey(), c.NewKey()
	first := []string{"--key", key, "--image", bed.Image, "--yes"}

	killWhileRestarting(t, c, "cp2", first)
	wantResult(t, configure(c, "--key", newKey, "--image", bed.Image, "--yes"), 2, "a change is unfinished", newKey)
	wantResult(t, c.Try("kmsctl node-files > files.tar"), 2, "a change is unfinished")
	wantResult(t, configure(c, first...), 0, "Done", "kmsctl node-files")
	must.Contain(t, c.Stored(oldSecret), "k8s:enc:kms:v2:", key)

	wantResult(t, configure(c, "--key", newKey, "--yes"), 0, "The old key "+key+" is now unused")
	must.Contain(t, c.Stored(oldSecret), newKey)
	wantResult(t, configure(c, "--key", newKey), 0, "changes no file", "Done")

	// kubeadm-config has the flag by now, and the tar has all that the flag needs.
	fourth := c.NewNode()
	c.Sh("kmsctl node-files | ssh cp4 sudo tar -xC /")
	const listing = "stat --format '%n %a %u %g' /etc/kubernetes/kms " + bed.EncryptionConfig + " " + bed.PluginManifest
	must.Equal(t, "the new node's files", fourth.Sh(listing), c.Node("cp1").Sh(listing))
	fourth.Join()

	for _, n := range c.Nodes() {
		n.DropFromWorkstation(6443)
	}
	wantResult(t, c.Run("kmsctl", "status", "--node-image", bed.KmsctlImage, "--require-key", newKey), 0, "PROVEN")
	wantResult(t, c.Run("kmsctl", "status", "--node-image", bed.KmsctlImage, "--require-key", key), 1)
	wantResult(t, c.Run("kmsctl", "doctor", "--node-image", bed.KmsctlImage), 0, "cp1", "cp4")
	traffic.Stop().WantNoLoss()
	c.Sh("for i in $(seq 150); do " + noPodsLeft + " && exit; sleep 2; done; false")
}

// killWhileRestarting kills kmsctl configure during a node's step, and sees that the node finishes it alone.
func killWhileRestarting(t *testing.T, c *bed.Cluster, node string, flags []string) {
	t.Helper()
	cmd := c.Command(append([]string{"kmsctl", "configure"}, flags...)...)
	lines := bufio.NewScanner(must.Get(cmd.StderrPipe()))
	must.Do(t, cmd.Start())
	inStep := false
	for !inStep && lines.Scan() {
		t.Log(lines.Text())
		inStep = strings.Contains(lines.Text(), "stage 1/") && strings.Contains(lines.Text(), node+": ") && strings.Contains(lines.Text(), "plugin")
	}
	_ = cmd.Process.Kill() // it may have ended
	if err := cmd.Wait(); !inStep {
		t.Fatalf("it ended before the step of %s: %v", node, err)
	}
	c.Node(node).Await("kube-apiserver to run with the flag", "grep -qs '[-]-encryption-provider-config' /proc/[0-9]*/cmdline")
	c.AwaitReady()
}

func TestConfigureOneNode(t *testing.T) {
	t.Parallel()
	c := bed.Start(t, bed.Options{QuickRestarts: true, Nodes: 1})
	cp1, key, newKey := c.Node("cp1"), c.NewKey(), c.NewKey()
	cp1.StopSSH()
	const manifests = "cat /etc/kubernetes/manifests/* | sha256sum"
	before := cp1.Sh(manifests)
	first := func(flags ...string) rig.Result {
		return configure(c, append([]string{"--key", key, "--image", bed.Image}, flags...)...)
	}

	wantResult(t, first("--yes", "--node-image", bed.KmsctlImage+"-typo"), 2, "cannot pull the image "+bed.KmsctlImage+"-typo")
	wantResult(t, first("--yes", "--node-image", bed.Image), 2, "holds no kmsctl")
	other := bytes.ReplaceAll(must.Get(os.ReadFile(bed.Program(t, "kmsctl"))), []byte("v0.0.0-bed"), []byte("v0.0.0-old"))
	program := must.WriteFile(t, filepath.Join(t.TempDir(), "kmsctl"), other)
	must.Do(t, os.Chmod(program, 0o755))
	c.PushImage(bed.Registry+"/kmsctl:old", map[string]string{"/kmsctl": program}, "/kmsctl")
	wantResult(t, first("--yes", "--node-image", bed.Registry+"/kmsctl:old"), 2, "another release", "v0.0.0-old")
	wantResult(t, first("--yes", "--nodes", "cp1/../$(id)"), 2, "cp1/../$(id)")

	c.Sh("kubectl label namespace kube-system pod-security.kubernetes.io/enforce=baseline")
	wantResult(t, first("--yes"), 2, "refuses kmsctl's pod", "PodSecurity")
	c.Sh("kubectl label namespace kube-system pod-security.kubernetes.io/enforce-")

	c.KMS.SetPolicy()
	wantResult(t, first("--yes"), 2, "aws iam put-role-policy", "kms:Decrypt", key)
	c.KMS.SetPolicy(kmsemu.Grant{})
	wantResult(t, first("--dry-run", "--out", "plan"), 0, "The plan:", "Nothing was changed")
	c.Sh("test -s plan/plan.json")
	must.Equal(t, "the manifests", cp1.Sh(manifests), before)
	c.Await("the pods to go", noPodsLeft)

	traffic := c.StartTraffic()
	wantResult(t, c.Try("echo y | kmsctl configure --key "+key+" --image "+bed.Image), 0, "Carry this out?", "Done")
	const inDatabase = "grep -q " + bed.OldPassword + " /var/lib/etcd/member/snap/db"
	cp1.Sh(inDatabase)
	wantResult(t, configure(c, "--clear-history"), 0, "history is cleared")
	cp1.Sh("! " + inDatabase)
	wantResult(t, configure(c, "--key", newKey, "--yes"), 0, "The old key "+key+" is now unused")
	must.Contain(t, c.Stored(oldSecret), "k8s:enc:kms:v2:", newKey)

	const processes = "pidof kube-apiserver aws-encryption-provider"
	running := strings.Fields(cp1.Sh(processes))
	c.KMS.SetState(newKey, kmsemu.Disabled)
	wantResult(t, configure(c, "--restart", "--yes"), 2)
	c.KMS.SetState(newKey, kmsemu.Enabled)
	must.Equal(t, "the processes", cp1.Sh(processes), strings.Join(running, " "))
	c.AwaitReady()
	wantResult(t, configure(c, "--restart", "--yes"), 0, "Done")
	for _, pid := range running {
		cp1.Sh("test ! -e /proc/" + pid)
	}
	traffic.Stop().WantNoLoss()
}

// TestLocalKeysStayOnTheNodes starts from aescbc, whose key no pod may pass on.
func TestLocalKeysStayOnTheNodes(t *testing.T) {
	t.Parallel()
	const localKey = "c2VjcmV0IGlzIHNlY3VyZSwgb3IgaXMgaXQ/IG5vcGU="
	c := bed.Start(t, bed.Options{QuickRestarts: true, Nodes: 1, Kmsctl: true, Setup: func(c *bed.Cluster) {
		bed.Encrypted(c)
		c.WriteOnNodes(bed.EncryptionConfig, `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
      - aescbc: {keys: [{name: old, secret: "`+localKey+`"}]}
`)
		c.Node("cp1").Sh("rm " + bed.PluginManifest)
	}})
	const pods, ssh = "kmsctl node-files --node-image " + bed.KmsctlImage, "kmsctl node-files --exec '" + bed.Exec + "'"
	wantResult(t, c.Try(pods+" > files.tar"), 2, bed.EncryptionConfig, "--with-secrets")
	wantResult(t, c.Try(pods+" --with-secrets >> files.tar"), 2, "needs --exec")
	wantResult(t, c.Try(ssh+" >> files.tar"), 2, "--with-secrets")
	c.Sh("test ! -s files.tar")
	must.Contain(t, c.Sh(ssh+" --with-secrets | tar -xO"), localKey)

	// A hook that fails leaves the change unfinished, and its plan in the cluster.
	flags := []string{"--key", c.Key, "--image", bed.Image, "--yes"}
	wantResult(t, configure(c, append(flags, "--out", "plan", "--after-node", "false")...), 1)
	c.Sh(`kubectl -n kube-system get configmap kmsctl-rollout -o 'jsonpath={.binaryData.plan\.json\.gz}' | base64 -d | gunzip > kept.json
		kubectl -n kube-system get configmaps,jobs,pods -o yaml > objects.yaml
		grep -q aescbc kept.json && ! grep -r '` + localKey + "' kept.json objects.yaml plan")
	c.Node("cp1").Sh("! grep -r '" + localKey + "' /var/log/pods")
	wantResult(t, configure(c, flags...), 0, "Done")
	must.Contain(t, c.Stored(oldSecret), "k8s:enc:kms:v2:")
}

// TestConfigureDeliversFiles makes the two changes whose files come from the operator's machine.
func TestConfigureDeliversFiles(t *testing.T) {
	t.Parallel()
	c := bed.Start(t, bed.Options{QuickRestarts: true, Nodes: 1, Setup: bed.Encrypted})
	c.Sh("kmsctl keygen && kmsctl kek --key " + c.Key + " > keks.txt")
	wantResult(t, configure(c, "--yes", "--format=envelope", "--kek-file=keks.txt", "--recovery-recipients-file=recovery-recipients.txt"), 0, "Done")
	must.Contain(t, c.Stored(oldSecret), c.Key+"#envelope,kek=", ",recovery=")
	c.Sh("kmsctl snapshot --node-image " + bed.KmsctlImage + " --out backup.db")
	c.Sh("kmsctl recover --snapshot backup.db --identity recovery-identity.txt --verify")
}
