package configure

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/planner"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

const (
	keyA  = "arn:aws:kms:eu-west-1:111122223333:key/aaaaaaaa-12ab-34cd-56ef-1234567890ab"
	keyB  = "arn:aws:kms:us-east-1:111122223333:key/bbbbbbbb-12ab-34cd-56ef-1234567890ab"
	image = "--image=registry.example.com/aws-encryption-provider:v1"

	apiServer = `apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system, labels: {component: kube-apiserver, tier: control-plane}}
spec:
  hostNetwork: true
  containers:
  - name: kube-apiserver
    image: registry.example.com/kube-apiserver:v1.34.3
    command: [kube-apiserver, "--etcd-servers=https://127.0.0.1:2379"]
`
)

func wanted(flags ...string) planner.Options {
	var o planner.Options
	var set pflag.FlagSet
	o.AddNodeFlags(&set)
	if err := set.Parse(flags); err != nil {
		panic(err)
	}
	return o
}

func plainNode(name string) NodeFiles {
	return NodeFiles{Name: name, Files: []node.Copy{{Path: "/etc/kubernetes/manifests/kube-apiserver.yaml", Data: []byte(apiServer)}}}
}

// A cluster's life, in which each change is taken up again at each of its stages.
func TestTheSameFlagsGoOnAndOthersAreRefused(t *testing.T) {
	n := plainNode("cp1")
	for _, flags := range [][]string{
		{"--key=alias/k8s", "--region=eu-west-1", "--key-arn=" + keyA, image},
		{"--key=" + keyB, "--region=", "--current-key-arn=" + keyA},
		{"--encryption-context=cluster=prod"},
		{"--format=envelope"},
		{"--resources=configmaps"},
		{"--off", "--resources=configmaps"},
		{"--format=direct", "--prune"},
		{"--off"},
	} {
		result, err := Plan([]NodeFiles{n}, wanted(flags...))
		if err != nil || result.NothingToChange() {
			t.Fatalf("%q: no plan: %v", flags, err)
		}
		record := &rollout.Record{Plan: result.Plan, Changes: result.Plan.Changes}
		for stage := range result.Plan.Stages {
			if stage > 0 {
				n = must.Get(n.after(&plan.Plan{Stages: result.Plan.Stages[:stage+1]}))
			}
			if err := CheckResumes(record, n, wanted(flags...)); err != nil {
				t.Errorf("%q at stage %d: %v", flags, stage, err)
			}
			if err := CheckResumes(record, n, wanted("--key-id-suffix=other")); err == nil || !strings.Contains(err.Error(), "unfinished") {
				t.Errorf("%q at stage %d: other flags gave %v", flags, stage, err)
			}
		}
	}
}

func TestOnlyAPlanThatANodeBeganIsTakenFromTheCluster(t *testing.T) {
	nodes := []NodeFiles{plainNode("cp1"), plainNode("cp2")}
	made := must.Get(Plan(nodes, wanted("--key="+keyA, image))).Plan
	record := &rollout.Record{PlanID: node.PlanID(made), Plan: must.Get(plan.Parse([]byte(must.Get(made.Marshal()))))}
	must.Equal(t, "begun, before any step", must.Get(Begun(record, nodes)), false)
	nodes[1].LastPlan = node.Fingerprint(made)
	must.Equal(t, "begun, after a step", must.Get(Begun(record, nodes)), true)

	record.Plan.Stages[1].Plugin.Files[0].Path = "/etc/cron.d/other"
	if begun, err := Begun(record, nodes); begun || err == nil {
		t.Errorf("a changed plan gives %v, %v", begun, err)
	}
}

func TestNodesThatDifferGetNoPlan(t *testing.T) {
	first := wanted("--key="+keyA, image)
	encrypted := must.Get(plainNode("cp1").after(must.Get(Plan([]NodeFiles{plainNode("cp1")}, first)).Plan))
	_, err := Plan([]NodeFiles{encrypted, plainNode("cp2")}, wanted("--key="+keyA, image))
	if err == nil {
		t.Fatal("there is a plan")
	}
	must.Contain(t, err.Error(), "cp1 needs no change", "cp2 needs (")
}

func TestANodesPathsStayInTheCopy(t *testing.T) {
	n := plainNode("cp1")
	n.Files = append(n.Files, node.Copy{Path: "../outside"})
	if _, err := Plan([]NodeFiles{n}, wanted("--key="+keyA, image)); err == nil || !strings.Contains(err.Error(), "copy the files of cp1") {
		t.Errorf("got %v", err)
	}
}

func TestPrintedCommandsNameTheClusterAndKeepTextAsText(t *testing.T) {
	const name, context = `prod'; exit 7; '`, `a=$(exit 7) "b"`
	pods := []corev1.Pod{{Spec: corev1.PodSpec{Containers: []corev1.Container{
		{Name: "kube-controller-manager", Args: []string{"--cluster-name=" + name}},
		{Name: "kube-apiserver", Args: []string{"--encryption-provider-config=/e.yaml"}},
	}}}}
	// Each program prints its arguments, and rollout runs what it was given to apply.
	const programs = `kops() { printf 'kops%s\n' "$(printf '|%s' "$@")"; }
kmsctl() { printf 'kmsctl%s\n' "$(printf '|%s' "$@")"; if [ "$1" = rollout ]; then STAGE_DIR=/; eval "${!#}"; else cat; fi; }
`
	commands := kops(pods).Commands([]string{"--encryption-context=" + context}, " --context=c", "kmsctl:v1")
	lines := strings.Split(string(must.Get(exec.CommandContext(t.Context(), "bash", "-e", "-c", programs+commands).Output())), "\n")
	must.Equal(t, "generate", lines[0], "kmsctl|generate|kops|--from|-|--out|plan|--encryption-context="+context)
	must.Contain(t, strings.Join(lines, "\n"), "kmsctl|rollout|plan|--context=c|--node-image|kmsctl:v1|--apply|")
	calls := slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, "kops|") })
	must.Equal(t, "calls of kops", len(calls), 6)
	for _, call := range calls {
		must.Contain(t, call, "|--name|"+name+"|")
	}
}
