package generate

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/check"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/planner"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

type checkFinding struct{ ID, Severity, File, Message string }

func runCheck(t *testing.T, args ...string) ([]checkFinding, error) {
	t.Helper()
	var out bytes.Buffer
	cmd := check.Command()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetOut(&out)
	cmd.SetArgs(append(args, "-o", "json"))
	err := cmd.Execute()
	if out.Len() == 0 {
		t.Fatalf("check %q could not run: %v", args, err)
	}
	return decodeJSON[struct{ Findings []checkFinding }](t, out.String()).Findings, err
}

// optionsFor returns the option sets that a target accepts on Kubernetes 1.minor.
func optionsFor(target render.Target, minor int, recipients string) [][]string {
	if !slices.Contains([]int{15, 22, 24, 25, 29, 34}, minor) {
		return [][]string{nil} // no option changes here
	}
	everything := []string{
		"--key", "alias/k8s", "--key-arn", multiRegionKey, "--replica-regions=us-east-1", "--role-arn", role, "--format=envelope",
		"--allowed-keys", earlierKey, "--profile=prod", "--health-port=:9000", "--livez-path=/alive",
		"--listen=/srv/kubernetes/kube-apiserver/my kms/é.sock", "--encryption-context=a={{ b }} $(c) ${d} %e: 'f' #😀",
	}
	if minor >= 29 {
		everything = append(everything, "--"+planner.RecipientsFlag, recipients)
	}
	sets := [][]string{nil, everything}
	if minor < 25 && !target.Unit {
		sets = append(sets, []string{"--pod-security-policy"}, append(slices.Clone(everything), "--pod-security-policy"))
	}
	switch {
	case target.Kops:
		sets = append(sets, []string{fmt.Sprintf("--kops-version=1.%d", minor+1)}, []string{"--kops-version=1.37"})
	case !target.Kubeadm:
		sets = append(sets, []string{"--rootless", "--socket-group=120"})
	case minor >= 22:
		sets = append(sets, []string{"--rootless"}, append(slices.Clone(everything), "--rootless", "--socket-group=120"))
	}
	if target.Name == render.ClusterAPI {
		for _, set := range sets {
			sets = append(sets, append(slices.Clone(set), "--cluster-api-version=v1beta1"))
		}
	}
	return sets
}

func TestOutputPassesCheck(t *testing.T) {
	recipients := must.TempFile(t, newIdentity(t).Recipient().String())
	for _, target := range render.Targets {
		// The releases on each side of every change.
		for _, minor := range []int{15, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 33, 34, 37} {
			kubernetes := fmt.Sprintf("1.%d", minor)
			for _, flags := range optionsFor(target, minor, recipients) {
				dir := generate(t, target.Name, kubernetes, flags...).dir
				versions := []string{dir, "--kubernetes-version", kubernetes}
				if len(flags) == 1 && strings.HasPrefix(flags[0], "--kops-version") {
					versions = append(versions, flags[0])
				}
				for _, args := range [][]string{{dir}, versions} {
					findings, err := runCheck(t, args...)
					// The steps give this warning too: the next release turns v1 off.
					findings = slices.DeleteFunc(findings, func(f checkFinding) bool {
						// So it is with the probe, where the installer cannot change it.
						fixedProbe := target.Kops && minor < 31 || target.Kubeadm && minor < 22
						return f.Severity == "warning" && (f.ID == "kms-v1-disabled" && minor < 29 || f.ID == "apiserver-liveness" && fixedProbe)
					})
					if err != nil || len(findings) > 0 {
						t.Errorf("%s %s %q, checked with %q: %v %+v", target.Name, kubernetes, flags, args[1:], err, findings)
					}
				}
			}
		}
	}
}

// Passing means something only if check reads each target's output.
func TestCheckReadsEveryTarget(t *testing.T) {
	for _, target := range render.Targets {
		findings, err := runCheck(t, generate(t, target.Name, "1.28").dir, "--kubernetes-version=1.29")
		if err == nil || !slices.ContainsFunc(findings, func(f checkFinding) bool { return f.ID == "kms-v1-disabled" && f.Severity == "error" }) {
			t.Errorf("%s: KMS v1 passes on 1.29: %v %+v", target.Name, err, findings)
		}
	}
}

func TestPrintedOutputPassesCheck(t *testing.T) {
	for _, target := range []string{"kops", "kubeadm", render.ClusterAPI, "pod"} {
		stdout, _, err := execute(commandLine(target, "1.34")...)
		if err != nil {
			t.Fatal(err)
		}
		if findings, err := runCheck(t, must.TempFile(t, stdout)); err != nil || len(findings) > 0 {
			t.Errorf("%s: %v %+v", target, err, findings)
		}
	}
}
