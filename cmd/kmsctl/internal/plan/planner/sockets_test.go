package planner

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// This file tests that a change leaves every other rule and socket what it needs.

func TestNoRuleIsDecryptedUnasked(t *testing.T) {
	halfway := node(secretsOnA + rule("configmaps", identity, kms("v2", "two", "a")))
	for _, flag := range []string{"--key=" + keyB, "--encryption-context=a=b", "--prune"} {
		halfway.refuses(t, "--off --resources 'configmaps'", flag)
	}
	must.Equal(t, "a setting", halfway.change(t, "--debug").purposes(), "today write")
	after := halfway.after(t, halfway.change(t, "--key="+keyB, "--resources=configmaps"))
	must.Equal(t, "the providers", providersOf(t, after[configPath], "configmaps"), "two")
}

func TestARewriteToALocalKeyIsListed(t *testing.T) {
	result := node(secretsOnA+rule("configmaps", aescbc, kms("v2", "two", "a"))).change(t, "--key="+keyB)
	must.Contain(t, strings.Join(result.Plan.Changes, "\n"), "configmaps: whatever another provider has stored is rewritten with aescbc")
}

func TestAnotherSocketReadsTheOldKeyUntilTheRewrite(t *testing.T) {
	today := twoSockets(rule("secrets", kms("v2", "one", "a"), kms("v2", "two", "b")), keyA+","+keyB, "--allowed-keys="+keyA+","+keyB)
	result := today.change(t, "--key="+keyC)
	must.Equal(t, "the stages", result.purposes(), "today read write+ forget")
	for n, allowed := range []bool{true, true, true, false} {
		daemon := must.Get(config.Parse(result.Plan.Stages[n].Plugin.Args))
		must.Equal(t, fmt.Sprint("the old key in stage ", n), strings.Contains(fmt.Sprint(daemon.AllowedKeys), keyA), allowed)
	}
}

func TestAnotherSocketKeepsItsReplicas(t *testing.T) {
	mrk := func(digit string) string { return home + "mrk-" + strings.Repeat(digit, 32) }
	today := twoSockets(secretsOnA+rule("configmaps", kms("v2", "two", "b")), mrk("a")+","+mrk("b"), "--replica-regions=us-east-1")
	today.refuses(t, "would lose their failover", "--key="+keyC)
	must.Contain(t, today.after(t, today.change(t, "--key="+mrk("c")))[pluginPath], "--replica-regions=us-east-1")
	must.Contain(t, fmt.Sprint(today.change(t, "--key="+keyC, "--replica-regions=").Plan.Changes), "/run/kms/b.sock")
}

func TestAnotherSocketsDataMovesBeforeAnEarlierKeyGoes(t *testing.T) {
	today := twoSockets(rule("secrets", kms("v1", "one", "a"))+rule("configmaps", kms("v1", "two", "b")), keyA+","+keyB, "--previous-key="+farKey)
	result := today.change(t, "--key="+keyC, "--prune")
	for _, stage := range result.Plan.Stages[1:] {
		must.Contain(t, result.text(stage.Dir+"/iam-policy.json"), farKey, keyA, keyB, keyC)
	}
	narrow := result.text(plan.NarrowPolicyFile)
	must.Contain(t, narrow, keyB, keyC)
	lacks(t, narrow, keyA, farKey)
	must.Equal(t, "ConfigMaps' provider", providersOf(t, today.after(t, result)[configPath], "configmaps"), "aws-kms-v1-2")
}

func TestWhatTheFlagsAskForAndNoMore(t *testing.T) {
	for name, c := range map[string]struct {
		today  files
		flags  []string
		stages string
		absent string // from the last stage's flags
	}{
		"an empty value beside a new key": {node(secretsOnA, "--previous-key="+farKey), []string{"--previous-key=", "--key=" + keyB}, "today write+ forget", "previous-key"},
		"an earlier key goes":             {node(secretsOnA, "--previous-key="+farKey), []string{"--previous-key="}, "today+ forget", "suffix"},
		"a key that was never readable":   {node(secretsOnA, "--allowed-keys="+keyA+","+foreignKey), []string{"--prune", "--debug"}, "today write", "suffix"},
		"identity first, and a far key":   {node(rule("secrets", identity, kms("v2", "one", "a"))), []string{"--key=" + farKey}, "today read write+ forget", keyA},
	} {
		result := c.today.change(t, c.flags...)
		must.Equal(t, name, result.purposes(), c.stages)
		lacks(t, strings.Join(result.lastStage().Plugin.Args, " "), c.absent)
	}
}

func TestEveryFlagOfTheCallerGetsAProof(t *testing.T) {
	today := node(secretsOnA, "--role-arn=arn:aws:iam::111122223333:role/kms")
	for _, flag := range []string{"--source-arn=arn:aws:eks:eu-west-1:111122223333:cluster/a", "--role-session-name=other", "--role-external-id=other"} {
		must.Equal(t, flag, today.change(t, flag).lastStage().Prove, true)
	}
}

func TestACallerChangesInTheFirstStage(t *testing.T) {
	first := node(secretsOnA, "--role-arn=arn:aws:iam::111122223333:role/kms").change(t, "--role-arn=", "--resources=pods").Plan.Stages[1]
	lacks(t, fmt.Sprint(first.Plugin.Args), "--role-arn")
	must.Equal(t, "a proof", first.Prove, true)
}

func TestGrantsAreOnlyForWhatIsNew(t *testing.T) {
	today := node(secretsOnA)
	must.Equal(t, "grants for a setting", len(today.change(t, "--debug").Grants), 0)
	grants := today.change(t, "--key="+keyB, "--role-arn=arn:aws:iam::111122223333:role/team/kms").Grants
	must.Contain(t, must.Get(grants[0].Command()), `--role-name "${NODE_ROLE:?}"`, "sts:AssumeRole")
	must.Contain(t, must.Get(grants[1].Command()), "--role-name kms ", keyA, keyB)
}

func TestNoNarrowPolicyWhileASocketMayNeedAnothersKey(t *testing.T) {
	rules := secretsOnA + rule("configmaps", kms("v2", "two", "b"))
	today := twoSockets(rules, keyB+","+keyA, "--encryption-context=a=1", "--encryption-context=b=2", "--allowed-keys="+keyA)
	result := today.change(t, "--allowed-keys=")
	if text, err := result.ReadFile(plan.NarrowPolicyFile); err == nil {
		t.Errorf("Secrets may be under %s, and the plan offers:\n%s", keyA, text)
	}
}
