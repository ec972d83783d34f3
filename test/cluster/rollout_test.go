//go:build e2e && linux

package cluster

import (
	"bufio"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

// A rolloutRun is what one kmsctl rollout printed, and how it ended.
type rolloutRun struct {
	output         string
	code           int // -1 if it was killed
	longestSilence time.Duration
}

// planFromFirstNode plans a change from cp1's files under /etc, into a folder of that name.
func planFromFirstNode(c *bed.Cluster, target, name, flags string) {
	c.Sh(fmt.Sprintf(`rm -rf etc; ssh cp1 'cd / && sudo tar -c $(sudo ls -d etc/kubernetes/manifests etc/kubernetes/kms etc/systemd/system/{kube-apiserver,aws-encryption-provider}.service 2>/dev/null)' | tar -x
kmsctl generate %s --from etc --out %s %s`, target, name, flags))
}

// watchRollout runs a plan over ssh. It gives each line to onLine, which may be nil, and kills kmsctl if that says so.
func watchRollout(t *testing.T, c *bed.Cluster, onLine func(string) (kill bool), args ...string) rolloutRun {
	t.Helper()
	cmd := c.Command(append([]string{"kmsctl", "rollout", "--yes", "--nodes", c.Names(), "--exec", bed.Exec}, args...)...)
	output := must.Get(cmd.StdoutPipe())
	cmd.Stderr = cmd.Stdout
	must.Do(t, cmd.Start())
	var run rolloutRun
	last := time.Now()
	for lines := bufio.NewScanner(output); lines.Scan(); last = time.Now() {
		t.Log(lines.Text())
		run.output, run.longestSilence = run.output+lines.Text()+"\n", max(run.longestSilence, time.Since(last))
		if onLine != nil && onLine(lines.Text()) {
			must.Do(t, cmd.Process.Kill())
			break
		}
	}
	_ = cmd.Wait() // its status is in the state
	run.code = cmd.ProcessState.ExitCode()
	return run
}

func (r rolloutRun) want(t *testing.T, code int, texts ...string) {
	t.Helper()
	if r.code != code {
		t.Fatalf("the rollout ended with status %d, want %d", r.code, code)
	}
	for _, text := range texts {
		must.Contain(t, r.output, text)
	}
}

// TestRollout takes one cluster through a first encryption, a mistyped image,
// and a new key whose run is killed and cut off.
func TestRollout(t *testing.T) {
	t.Parallel()
	c := bed.Start(t, bed.Options{Kmsctl: true, QuickRestarts: true})
	traffic := c.StartTraffic()
	firstEncryptionIsPleasant(t, c)
	traffic.Stop().WantNoHarm()

	traffic = c.StartTraffic()
	mistypedImageIsRefused(t, c)
	newKeySurvivesKillsAndCuts(t, c)
	traffic.Stop().WantNoHarm()
}

func firstEncryptionIsPleasant(t *testing.T, c *bed.Cluster) {
	const oldBackup = "/var/lib/kmsctl/backup-0123456789ab"
	c.Node("cp2").WriteFile(oldBackup+"/etcd.db", "of an earlier release")
	c.Key = c.NewKey()
	planFromFirstNode(c, "kubeadm", "first", "--key "+c.Key+" --image "+bed.Image)
	logins := map[string]int{}
	for _, n := range c.Nodes() {
		logins[n.Name] = n.Logins()
	}

	run := watchRollout(t, c, nil, "first", "--clear-history", "--before-node", `echo "-$NODE" >>hooks`, "--after-node", `echo "+$NODE" >>hooks`)
	run.want(t, 0, "Done:", "The backup from before the change was removed", "The backup cp2:"+oldBackup)
	for _, n := range c.Nodes() {
		count := n.Logins() - logins[n.Name]
		if t.Logf("%s had %d logins", n.Name, count); count > 25 {
			t.Errorf("%s had %d logins, want at most 25", n.Name, count)
		}
	}
	if run.longestSilence > 30*time.Second {
		t.Errorf("it said nothing for %s", run.longestSilence)
	}
	if alarm := regexp.MustCompile(`(?i)see its log|fail|has not|does not`).FindString(run.output); alarm != "" {
		t.Errorf("a healthy run says %q", alarm)
	}
	must.Equal(t, "the hooks", c.Sh("tr -d '\n' <hooks"), strings.Repeat("-cp1+cp1-cp2+cp2-cp3+cp3", 3))
	must.Contain(t, c.Stored("/registry/secrets/default/old"), "k8s:enc:kms:v2:")
	must.Equal(t, "what is left on cp1", c.Node("cp1").Sh("ls -A /var/lib/kmsctl"), "last-plan")
	must.Equal(t, "cp1's static pods, with the plugin and no spare one", c.Node("cp1").Sh("ls /etc/kubernetes/manifests | wc -l"), "5")
	must.Contain(t, c.Try("kubectl -n kube-system get configmap kmsctl-rollout").Stderr, "NotFound")
}

func mistypedImageIsRefused(t *testing.T, c *bed.Cluster) {
	const typo = bed.Image + "-typo"
	plugins := func() string {
		return c.Sh(`for node in cp1 cp2 cp3; do ssh $node pgrep -f '^/aws-encryption-provider'; done`)
	}
	before := plugins()
	planFromFirstNode(c, "kubeadm", "typo", "--image "+typo)
	watchRollout(t, c, nil, "typo", "--dry-run").want(t, 2, "nothing was stopped")
	run := watchRollout(t, c, nil, "typo")
	run.want(t, 2)
	_, failure, _ := strings.Cut(run.output, "nothing was stopped")
	must.Contain(t, failure, typo)
	must.Equal(t, "the plugins' processes", plugins(), before)
}

func newKeySurvivesKillsAndCuts(t *testing.T, c *bed.Cluster) {
	// The flag is now only in the manifests, as if someone had added it by hand.
	const kubeadmConfig = "kubectl -n kube-system get configmap kubeadm-config -o yaml"
	c.Sh(kubeadmConfig + " | sed 's/name: encryption-provider-config/name: audit-log-path/' | kubectl replace -f -")
	key := c.NewKey()
	planFromFirstNode(c, "kubeadm", "next", "--key "+key)
	at := func(text string) func(string) bool {
		return func(line string) bool { return strings.Contains(line, text) }
	}

	// The node ends its step with nobody watching.
	watchRollout(t, c, at("cp1: starting the new plugin"), "next").want(t, -1)
	c.Node("cp1").Await("its step to end", `grep '"Phase":"placed"' /var/lib/kmsctl/rollout-step.json`)
	c.AwaitReady()
	must.Contain(t, c.Sh("kubectl -n kube-system get configmap kmsctl-rollout -o yaml"), key)

	var restore func()
	var cut time.Time
	run := watchRollout(t, c, func(line string) bool {
		if restore == nil && at("cp2: starting the new plugin")(line) {
			restore, cut = c.Node("cp2").DropFromWorkstation(22), time.Now()
		}
		return false
	}, "next", "--wait=1m")
	run.want(t, 1, "as when packets are dropped", "ends or is undone there by itself")
	if took := time.Since(cut); took > 3*time.Minute || run.longestSilence > 30*time.Second || strings.Contains(run.output, "putting it back") {
		t.Errorf("it gave up after %s, and was silent for %s", took, run.longestSilence)
	}
	c.Node("cp2").Sh(`grep '"Phase":"placed"' /var/lib/kmsctl/rollout-step.json`)
	c.AwaitReady()
	restore()

	watchRollout(t, c, nil, "next", "--before-node", `test "$NODE" != cp3`).want(t, 1, "--before-node failed for cp3")
	watchRollout(t, c, nil, "next").want(t, 0, "Done:", "The old key "+c.Key+" is now unused", "The backup from before the change was removed")
	must.Contain(t, c.Stored("/registry/secrets/default/old"), key)
	must.Contain(t, c.Sh(kubeadmConfig), "name: encryption-provider-config")

	c.Node("cp3").StopSSH()
	run = watchRollout(t, c, nil, "next")
	if run.want(t, 2, "cp3: ", "Connection refused"); strings.Contains(run.output, "release") {
		t.Error("a refused connection is blamed on the release")
	}
}
