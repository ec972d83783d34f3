//go:build e2e && linux

package rollout_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const (
	onV2     = "k8s:enc:kms:v2:aws-kms-v2:"
	localKey = "dGhpcyBpcyBhIGxvY2FsL2tleSsgb2YgMzIgYnl0ZXM="
)

func needFull(t *testing.T) {
	t.Helper()
	rig.NeedFull(t)
	t.Parallel()
}

// startOnV2 starts a cluster that was encrypted from its first day. One that
// reloads its configuration also has identity, so that there is something to drop.
func startOnV2(t *testing.T, reloads bool) (c *cluster, key string) {
	c = newCluster(t)
	key, out := c.kms.CreateKey(region), rig.TempDir(t)
	c.kmsctl("generate", "pod", "--key", key, "--kms-endpoint", c.aws.url, "--image", ourImage, "--kubernetes-version", rig.Kubernetes, "--out", out).Output(t)
	for _, n := range c.nodes {
		n.write(pluginManifest, string(must.Get(os.ReadFile(filepath.Join(out, filepath.Base(pluginManifest))))))
		providers := []string{"{kms: {apiVersion: v2, name: aws-kms-v2, endpoint: 'unix://" + socket + "'}}"}
		if n.reloads = reloads; reloads {
			providers = append(providers, "{identity: {}}")
		}
		n.install(providers...)
	}
	c.start()
	return c, key
}

func TestNewKey(t *testing.T) {
	t.Parallel()
	c, old := startOnV2(t, false)
	next := c.kms.CreateKey(region)
	plan, before := c.generate("--key", next), c.nodes[0].read(pluginManifest)

	c.rollout(plan, "--dry-run").Output(t)
	c.wantExit(c.rollout(plan), 2, "give --yes")
	c.kms.SetPolicy(kmsemu.Grant{Key: old})
	c.wantExit(c.rollout(plan, "--yes"), 2, "the rehearsal failed, so nothing was stopped: cp1")
	c.kms.SetPolicy(kmsemu.Grant{})
	c.wantExit(c.bare(plan, "--yes", "--wait=1s", "--nodes=cp1,cp2", "--exec", c.dir+"/ssh {node}", "--node-kmsctl", c.dir+"/node's kmsctl"),
		2, c.nodes[2].api.URL+" is on none of the nodes")
	if _, err := os.Stat(filepath.Join(c.nodes[0].root, "var/lib")); err == nil || c.nodes[0].read(pluginManifest) != before {
		t.Fatal("a run that did not start has changed a node")
	}

	first := rig.StartProcess(t, c.rollout(plan, "--yes"))
	first.WaitLog("cp2: starting the new plugin")
	c.wantExit(c.rollout(plan, "--yes"), 2, "another run holds the lock")
	first.Kill()
	r := c.finish(c.rollout(plan, "--keep-backup"))
	c.wantStored(onV2)
	c.inspect("--require-key", next)
	c.retire(r, old)

	backups := must.Get(filepath.Glob(filepath.Join(c.nodes[0].root, "var/lib/kmsctl/backup-*")))
	if len(backups) != 1 {
		t.Fatalf("the first node has %q, want one backup", backups)
	}
	for _, name := range []string{"etcd.db", "files/" + pluginManifest, "files/" + configFile} {
		if mode := must.Get(os.Stat(filepath.Join(backups[0], name))).Mode(); mode != 0o600 {
			t.Errorf("the backup's %s has the mode %v", name, mode)
		}
	}
	c.kmsctl("inspect", "--snapshot", filepath.Join(backups[0], "etcd.db"), "--require-key", old).Output(t)
	c.finish(c.rollout(plan))
	if _, err := os.Stat(backups[0]); err == nil {
		t.Error("a run without --keep-backup has left the backup")
	}
}

func (c *cluster) plaintextInSnapshot() (count int) {
	c.pause()
	defer c.resume()
	snapshot := must.Get(os.ReadFile(c.etcd.Snapshot()))
	for _, value := range c.secrets {
		if bytes.Contains(snapshot, []byte(value)) {
			count++
		}
	}
	return count
}

// The plan is as the first release wrote it, for a first encryption.
func TestAPlanOfTheFirstRelease(t *testing.T) {
	needFull(t)
	c := newCluster(t)
	for _, n := range c.nodes {
		n.install()
	}
	c.start()
	c.createKubeadmConfig()
	c.aws.rename(c.kms.CreateKey(region), "arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab")

	const plan = "testdata/first-release"
	c.finish(c.rollout(plan))
	c.wantStored(onV2)
	if config := c.nodes[2].read(configFile); strings.Contains(config, "identity") {
		t.Errorf("identity is left in:\n%s", config)
	}
	if config := must.Get(c.nodes[0].api.Do(http.MethodGet, kubeadmConfig, nil)); !bytes.Contains(config, []byte("encryption-provider-config")) {
		t.Errorf("kubeadm's next upgrade would drop the flag: %s", config)
	}
	if c.plaintextInSnapshot() == 0 {
		t.Fatal("etcd's history holds no plaintext, so clearing it would prove nothing")
	}
	if r := c.finish(c.rollout(plan, "--clear-history")); !r.HistoryCleared || r.Rewritten > 0 || c.plaintextInSnapshot() > 0 {
		t.Errorf("a new snapshot holds the plaintext of %d Secrets, after %+v", c.plaintextInSnapshot(), r)
	}
}

func localProvider(kind string) string {
	return fmt.Sprintf("{%s: {keys: [{name: key1, secret: %s}]}}", kind, localKey)
}

// TestFromOneLocalKey has rollout place the files for one kind, and an installer for the other.
func TestFromOneLocalKey(t *testing.T) {
	needFull(t)
	for _, kind := range []string{"aesgcm", "secretbox"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			for _, n := range c.nodes {
				n.install(localProvider(kind))
			}
			c.start()
			c.wantStored("k8s:enc:" + kind + ":v1:key1:")
			command := c.rollout(c.generate("--key", c.kms.CreateKey(region), "--kms-endpoint", c.aws.url, "--image", ourImage))
			if kind == "secretbox" {
				command.Args = append(command.Args, "--wait=5m", "--apply", `cd "$STAGE_DIR"; for n in `+c.dir+`/n?; do
					put() { cat >"$n/new" && mv "$n/new" "$n/$1"; }
					put `+pluginManifest+` <aws-encryption-provider.yaml
					put `+configFile+` <encryption-config.yaml
					{ cat "$n/`+serverManifest+`"; echo "# stage $STAGE"; } | put `+serverManifest+`
					until cmp -s "$n/`+serverManifest+`" "$n/`+startedFrom+`"; do sleep 0.2; done
				done`)
			}
			c.finish(command)
			c.wantStored(onV2)
			if config := c.nodes[2].read(configFile); strings.Contains(config, kind) {
				t.Errorf("the local key is left in:\n%s", config)
			}
		})
	}
}

// travelled returns what SSM would keep: each script and each answer, also unpacked.
func (c *cluster) travelled() string {
	var all strings.Builder
	for _, file := range must.Get(filepath.Glob(c.dir + "/sent-*")) {
		text := must.ReadFile(c.t, file)
		all.WriteString(text)
		const gzipInBase64 = "H4sI"
		if start := strings.Index(text, gzipInBase64); start >= 0 {
			zip := must.Get(gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text[start:]))))
			zip.Multistream(false)
			must.Get(io.Copy(&all, zip))
		}
	}
	return all.String()
}

func TestFromLocalKeysThroughV1(t *testing.T) {
	needFull(t)
	c := newCluster(t)
	var providers []string
	for _, kind := range []string{"secretbox", "aesgcm", "aescbc"} {
		providers = append([]string{localProvider(kind)}, providers...)
		for _, n := range c.nodes {
			n.install(providers...)
		}
		clear(c.nodes[0].running)
		c.nodes[0].sync()
		c.fill(kind)
	}
	c.start()
	c.script("ssh", `tee `+c.dir+`/sent-$$-in | NODE_ROOT=`+c.dir+`/$1 sh -s | tee `+c.dir+`/sent-$$-out`)

	first, next := c.kms.CreateKey(region), c.kms.CreateKey(region)
	c.change("k8s:enc:kms:v1:aws-kms-v1:", "--key", first, "--kms-endpoint", c.aws.url, "--image", ourImage, "--kms-api", "v1", "--prune")
	if sent := c.travelled(); strings.Contains(sent, localKey) || !strings.Contains(sent, "kept-on-the-node") || !strings.Contains(sent, `"Obstacles"`) {
		t.Error("a local key travelled, or the scripts or the answers were not recorded")
	}
	if config := c.nodes[1].read(configFile); strings.Contains(config, localKey) {
		t.Errorf("a local key is left in:\n%s", config)
	}
	c.retire(c.change("k8s:enc:kms:v1:aws-kms-v1-2:", "--key", next, "--format", "envelope", "--kms-api", "v1"), first)
	c.inspect("--require-format", "envelope")
	c.change(onV2, "--kms-api", "v2")
	if manifest := c.nodes[2].read(serverManifest); strings.Contains(manifest, "KMSv1") {
		t.Errorf("the gate is left in:\n%s", manifest)
	}
}

func (c *cluster) kekFile(key string, flags ...string) string {
	return rig.KEKFile(c.t, rig.NewKEK(c.t, c.kms.URL(), key, flags...))
}

func (c *cluster) recipientsFile() string {
	dir := rig.TempDir(c.t)
	c.kmsctl("keygen", "--identity", dir+"/identity", "--recipients", dir+"/recipients").Output(c.t)
	return "--recovery-recipients-file=" + dir + "/recipients"
}

// changeOnV2 makes a change that must rewrite the old Secrets, and returns with one as it is then stored.
func (c *cluster) changeOnV2(flags ...string) (r report, stored string) {
	c.t.Helper()
	if r = c.change(onV2, flags...); r.Rewritten < 20 {
		c.t.Fatalf("%q rewrote only %d Secrets", flags, r.Rewritten)
	}
	return r, string(c.etcd.Get(rig.SecretKey("app-0")))
}

func (c *cluster) wantMarks(stored string, marks map[string]bool) {
	c.t.Helper()
	for mark, want := range marks {
		if strings.Contains(stored, mark) != want {
			c.t.Fatalf("want %q to be in the key id: %t; the value is %q", mark, want, stored)
		}
	}
}

func TestChangesOnV2(t *testing.T) {
	needFull(t)
	c, key := startOnV2(t, false)

	c.step("envelope", func() {
		_, stored := c.changeOnV2("--format=envelope", c.kekFile(key), c.recipientsFile())
		c.wantMarks(stored, map[string]bool{"#envelope,kek=": true, "recovery=": true})
		c.changeOnV2(c.kekFile(key), c.recipientsFile())
	})

	c.step("region", func() {
		const context = "--encryption-context=cluster=prod"
		far := c.kms.CreateKey("us-east-1")
		r, stored := c.changeOnV2("--key", far, context, "--format=envelope", c.kekFile(far, context), "--recovery-recipients-file=")
		c.wantMarks(stored, map[string]bool{far: true, "recovery=": false})
		c.retire(r, key)
		key = far
	})

	// Here a command stands for the installer, and the proofs are made where kmsctl runs.
	c.step("account", func() {
		foreign := c.aws.createForeignKey(strings.Split(key, ":")[3])
		plan := c.generate("--key", foreign, "--format=direct", "--kek-file=", "--encryption-context=")
		local := []string{"--have-backup", "--etcd-endpoints", c.etcd.URL}
		c.wantExit(c.bare(plan, append(local, "--yes")...), 1, "put the folder stage-1 in place")
		r := c.finish(c.bare(plan, append(local, "--apply", `for n in `+c.dir+`/n?; do
			cp "$STAGE_DIR/aws-encryption-provider.yaml" "$n/new" && mv "$n/new" "$n/`+pluginManifest+`" || exit; done`)...))
		c.wantStored(onV2)
		c.inspect("--require-format=direct", "--require-key", foreign)
		c.retire(r, key)
	})
}

func TestByAutomaticReload(t *testing.T) {
	needFull(t)
	c, _ := startOnV2(t, true)
	// A run on another machine was killed. There is nothing to change, so this one only checks.
	must.Get(c.nodes[0].api.Do(http.MethodPost, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases",
		[]byte(`{"metadata": {"name": "kmsctl-rollout"}, "spec": {"holderIdentity": "elsewhere/1/X", "renewTime": "2099-01-01T00:00:00.000000Z"}}`)))
	c.wantExit(c.rollout(c.generate()), 0, "elsewhere/1/X holds the lock")

	pid := c.nodes[0].api.PID()
	c.change(onV2, "--prune")
	if strings.Contains(c.nodes[0].read(configFile), "identity") || c.nodes[0].api.PID() != pid {
		t.Error("identity is left, or kube-apiserver was restarted")
	}
}

func TestToTheUpstreamPluginAndBack(t *testing.T) {
	needFull(t)
	if rig.Peer(t) == "" {
		t.Skip("set PEER_BINARY to a build of the upstream plugin")
	}
	c, _ := startOnV2(t, false)
	c.changeOnV2("--format=envelope")
	c.changeOnV2("--to-upstream", "--image", upstreamImage)
	c.reboot()
	if running := c.nodes[1].plugin.Command.Path; running != rig.Peer(t) {
		t.Fatalf("the plugin is %s", running)
	}
	c.changeOnV2("--image", ourImage, "--format=envelope")
	c.inspect("--require-format=envelope")
	c.reboot()
}
