package rollout

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// setUp takes a command line as far as the start of a run, for a plan that changes nothing.
func setUp(args ...string) (*Options, error) {
	var o Options
	cmd := &cobra.Command{}
	o.AddFlags(cmd)
	o.AddInstallerFlags(cmd)
	if err := cmd.ParseFlags(args); err != nil {
		return nil, err
	}
	if err := o.SetUp(cmd); err != nil {
		return nil, err
	}
	return &o, o.take(Task{Plan: &plan.Plan{Stages: []plan.Stage{{Purpose: plan.Today}}}}, io.Discard)
}

func TestMistakesAreRefused(t *testing.T) {
	const ssh = "--exec=ssh {node} sudo sh -s"
	for want, args := range map[string][]string{
		"--nodes goes with --exec":    {"--nodes=a"},
		"--nodes or --apply is empty": {ssh, "--nodes="},
		"names a node twice":          {ssh, "--nodes=a, a"},
		"--exec is empty":             {"--exec="},
		"without pipes":               {"--exec=ssh {node} sh | tee log"},
		"--exec has no {node}":        {"--exec=sh -s", "--nodes=a,b"},
		"the plan has 0 stages":       {"--placed=1"},
		"--wait must be more than 0":  {"--wait=0"},
		"--after-node is empty":       {ssh, "--after-node="},
		"an installer has its own":    {ssh, "--apply=true", "--before-node=true"},
	} {
		if _, err := setUp(args...); terminal.ExitCode(err) != terminal.ExitCannotRun || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}

func TestTheEndSaysWhetherTheOldKeyIsUnused(t *testing.T) {
	text := describeEnd(Task{Plan: &plan.Plan{}}, Report{Complete: true, RetiredKeys: []node.RetiredKey{{Key: "A", Unused: true}, {Key: "B", Reason: "2 objects"}}})
	if !strings.Contains(text, "The old key A is now unused") || !strings.Contains(text, "Keep the old key B") {
		t.Errorf("got:\n%s", text)
	}
}

func TestClearedHistoryIsReportedAfterAnyChange(t *testing.T) {
	for _, first := range []bool{true, false} {
		for _, cleared := range []bool{true, false} {
			text := describeEnd(Task{Plan: &plan.Plan{FirstEncryption: first}}, Report{Complete: true, HistoryCleared: cleared})
			if strings.Contains(text, "history is cleared") != cleared {
				t.Errorf("first encryption %v, cleared %v:\n%s", first, cleared, text)
			}
		}
	}
}

func TestTheEndSaysWhoseCredentialsProvedIt(t *testing.T) {
	for _, local := range []bool{true, false} {
		if text := describeEnd(Task{Plan: &plan.Plan{}}, Report{Complete: true, LocalProof: local}); strings.Contains(text, "this machine's AWS credentials") != local {
			t.Errorf("a local proof is %t:\n%s", local, text)
		}
	}
}

func TestAStoppedServerIsMissedUnlessAnInstallerMayHaveReplacedIt(t *testing.T) {
	must.Equal(t, "without --apply", must.Get(setUp("--exec=sh -s")).api.MissStopped, true)
	must.Equal(t, "with --apply", must.Get(setUp("--exec=sh -s", "--apply=true")).api.MissStopped, false)
}

func TestTheUsersWordIsNotCalledDone(t *testing.T) {
	text := describeEnd(Task{Plan: &plan.Plan{}}, Report{Complete: true, Unconfirmed: 3})
	if strings.Contains(text, "Done") || !strings.Contains(text, "nothing but --placed says that the nodes run stage 3") {
		t.Errorf("got:\n%s", text)
	}
}
