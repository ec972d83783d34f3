package rollout

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestMistakesAreRefused(t *testing.T) {
	dir := t.TempDir()
	p := plan.Plan{Version: plan.Version, Stages: []plan.Stage{{Purpose: plan.Today}}}
	must.Do(t, os.WriteFile(filepath.Join(dir, plan.PlanFile), []byte(must.Get(p.Marshal())), 0o600))
	const ssh = "--exec=ssh {node} sudo sh -s"
	for want, args := range map[string][]string{
		"name one folder":             {dir, "--nodes", "a", "b"},
		"generate TARGET --from":      {t.TempDir()},
		"--nodes goes with --exec":    {dir, "--nodes=a"},
		"--nodes or --apply is empty": {dir, ssh, "--nodes="},
		"names a node twice":          {dir, ssh, "--nodes=a, a"},
		"--exec is empty":             {dir, "--exec="},
		"without pipes":               {dir, "--exec=ssh {node} sh | tee log"},
		"--exec has no {node}":        {dir, "--exec=sh -s", "--nodes=a,b"},
		"the plan has 0 stages":       {dir, "--placed=1"},
		"--wait must be more than 0":  {dir, "--wait=0"},
	} {
		cmd := Command()
		cmd.SetArgs(append(args, "--kubeconfig", filepath.Join(dir, "none")))
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		if err := cmd.Execute(); terminal.ExitCode(err) != terminal.ExitCannotRun || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}

func TestTheEndSaysWhetherTheOldKeyIsUnused(t *testing.T) {
	text := describeEnd(&plan.Plan{}, rollout.Report{Complete: true, RetiredKeys: []node.RetiredKey{{Key: "A", Unused: true}, {Key: "B", Reason: "2 objects"}}})
	if !strings.Contains(text, "The old key A is now unused") || !strings.Contains(text, "Keep the old key B") {
		t.Errorf("got:\n%s", text)
	}
}

func TestClearedHistoryIsReportedAfterAnyChange(t *testing.T) {
	for _, first := range []bool{true, false} {
		for _, cleared := range []bool{true, false} {
			text := describeEnd(&plan.Plan{FirstEncryption: first}, rollout.Report{Complete: true, HistoryCleared: cleared})
			if strings.Contains(text, "history is cleared") != cleared {
				t.Errorf("first encryption %v, cleared %v:\n%s", first, cleared, text)
			}
		}
	}
}

func TestTheEndSaysWhoseCredentialsProvedIt(t *testing.T) {
	for _, local := range []bool{true, false} {
		if text := describeEnd(&plan.Plan{}, rollout.Report{Complete: true, LocalProof: local}); strings.Contains(text, "this machine's AWS credentials") != local {
			t.Errorf("a local proof is %t:\n%s", local, text)
		}
	}
}

func TestAStoppedServerIsMissedUnlessAnInstallerMayHaveReplacedIt(t *testing.T) {
	p := plan.Plan{Version: plan.Version, Stages: []plan.Stage{{Purpose: plan.Today}}}
	dir := filepath.Dir(must.WriteFile(t, filepath.Join(t.TempDir(), plan.PlanFile), must.Get(p.Marshal())))
	for apply, want := range map[string]bool{"": true, "true": false} {
		cmd, o := Command(), options{exec: "sh -s", apply: apply}
		must.Do(t, cmd.Flags().Set("exec", o.exec))
		must.Do(t, o.setUp(cmd, dir))
		must.Equal(t, "with --apply="+apply, o.api.MissStopped, want)
	}
}
