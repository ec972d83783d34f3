package generate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/verify"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// planCase is the result of one folder of PLAN_CASES: a plan, or a refusal.
type planCase struct {
	staged
	in  string
	err error
}

func (c planCase) refused(words ...string) {
	c.t.Helper()
	if c.err == nil || errors.As(c.err, new(verify.Faults)) {
		c.t.Fatalf("want a refusal by the planner, got %v", c.err)
	}
	must.Contain(c.t, c.err.Error(), words...)
}

// planned returns the flags of the last stage's plugin.
func (c planCase) planned(outline string) string {
	c.t.Helper()
	must.Do(c.t, c.err)
	must.Equal(c.t, "the stages", c.outline(), outline)
	return strings.Join(c.Stages[len(c.Stages)-1].Plugin.Args, " ")
}

func (c planCase) lacks(text string, unwanted ...string) {
	c.t.Helper()
	for _, part := range unwanted {
		must.Equal(c.t, "there is "+part, strings.Contains(text, part), false)
	}
}

const firstPlugin = "read(plugin,server) write(server) rewrite prove forget(server)"

// planCases says in Go what each case's file expect says in words.
var planCases = map[string]func(c planCase){
	"apiserver-drop-in":       func(c planCase) { c.refused("override.conf", "drop-in") },
	"bottlerocket":            func(c planCase) { c.refused("/var/lib/kubeadm") },
	"cluster-class":           func(c planCase) { c.refused("immutable") },
	"daemonset":               func(c planCase) { c.refused("by hand, edit the DaemonSet") },
	"nonroot-without-group":   func(c planCase) { c.refused("runAsGroup") },
	"other-socket-replicas":   func(c planCase) { c.refused("failover") },
	"packaged-apiserver-unit": func(c planCase) { c.refused("copy it to /etc/systemd/system") },
	"plaintext-unasked":       func(c planCase) { c.refused("configmaps", "would decrypt") },
	"terraform-only":          func(c planCase) { c.refused(".tf files are not read", "kops get cluster") },
	"to-upstream-readyz":      func(c planCase) { c.refused("/readyz") },

	"comments-lost": func(c planCase) {
		c.planned("write(plugin) rewrite")
		must.Contain(c.t, c.stage(1).file(render.PodFile), regexp.MustCompile(`# .*`).FindAllString(must.ReadFile(c.t, c.in, "manifests/kms.yaml"), -1)...)
	},
	"empty-previous-key": func(c planCase) { c.lacks(c.planned("write(plugin) rewrite prove forget(plugin)"), "--previous-key") },
	"identity-first-refused": func(c planCase) {
		c.planned("read(plugin) prove write(plugin,server) rewrite prove forget(plugin,server)")
	},
	"image-lacks-command": func(c planCase) {
		c.planned("write(plugin)")
		must.Equal(c.t, "the command", c.stage(1).pod().Spec.Containers[0].Command[0], "/aws-encryption-provider")
	},
	"kops-unasked-env": func(c planCase) {
		c.planned("write() rewrite")
		c.lacks(c.stage(1).file("cluster.yaml"), "_PROXY", "seLinuxOptions")
	},
	"kubeadm-config-lacks-flag": func(c planCase) {
		c.planned(firstPlugin)
		stored := must.Get(c.Stages[3].APIServer.Files[1].Edit.ClusterConfiguration([]byte("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n")))
		must.Contain(c.t, stored, "value: /etc/kubernetes/kms/enc.yaml", "hostPath: /etc/kubernetes/kms\n", "hostPath: /var/run/kmsplugin")
	},
	"kubespray-folder": func(c planCase) { c.planned(firstPlugin) },
	"liveness-patch": func(c planCase) {
		c.planned("read() write() rewrite prove forget()")
		for n := range 6 {
			must.Contain(c.t, c.stage(2).file("control-plane.yaml"), fmt.Sprint("exclude=kms-provider-", n))
		}
	},
	"needless-rewrite": func(c planCase) { c.lacks(c.planned("write(plugin)"), "--key-id-suffix") },
	"other-socket-loses-reader": func(c planCase) {
		c.planned("read(plugin) write(plugin) rewrite prove forget(plugin)")
		for n := 1; n <= 2; n++ {
			must.Contain(c.t, fmt.Sprint(c.stage(n).daemon().AllowedKeys), "key/aaaaaaaa")
		}
	},
	"policy-drops-key": func(c planCase) {
		must.Do(c.t, c.err)
		for n := 1; n < len(c.Stages); n++ {
			must.Contain(c.t, c.stage(n).file(render.NodePolicyFile), "key/0000abcd")
		}
	},
	"socket-mode-dropped": func(c planCase) {
		c.planned("rewrite prove forget(plugin)")
		must.Contain(c.t, fmt.Sprint(c.Changes), "--socket-mode goes")
	},
	"switch-locks-out-apiserver": func(c planCase) { must.Contain(c.t, c.planned("write(plugin)"), "--socket-group=kube") },
	// What rollout makes of this plan is for its own tests.
	"wrongly-placed": func(c planCase) { c.planned("rewrite prove forget(server)") },
}

func TestPlanCases(t *testing.T) {
	root := os.Getenv("PLAN_CASES")
	if root == "" {
		t.Skip("PLAN_CASES is not set")
	}
	for _, cmd := range must.Get(filepath.Glob(filepath.Join(root, "*", "cmd"))) {
		dir := filepath.Dir(cmd)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			expect, known := planCases[filepath.Base(dir)]
			if !known {
				t.Fatalf("nothing tests that: %s", must.ReadFile(t, dir, "expect"))
			}
			// The command is: kmsctl generate TARGET --from PATH --out out FLAGS
			words := strings.Fields(must.ReadFile(t, dir, "cmd"))
			c := planCase{in: filepath.Join(dir, words[4])}
			c.staged, c.err = tryFrom(t, words[2], c.in, words[7:]...)
			expect(c)
		})
	}
}
