package generate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/planner"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestRefusals(t *testing.T) {
	identity := newIdentity(t)
	public, private := must.TempFile(t, identity.Recipient().String()), must.TempFile(t, identity.String())
	var many strings.Builder
	for range 6 {
		many.WriteString(newIdentity(t).Recipient().String() + "\n")
	}
	with := func(flags ...string) []string { return commandLine("pod", "1.34", flags...) }
	for want, args := range map[string][]string{
		"name a target: kops, terraform":        {},
		`"kubadm" is not a target`:              commandLine("kubadm", "1.34"),
		"--kubernetes-version: it is missing":   commandLine("pod", ""),
		`"latest" is not a release`:             commandLine("pod", "latest"),
		"1.12 is too old for pod":               commandLine("pod", "1.12"),
		"1.14 is too old for kubeadm":           commandLine("kubeadm", "1.14"),
		"kops 1.29 cannot run Kubernetes 1.30":  commandLine("kops", "1.30", "--kops-version=1.29.2"),
		"give v1beta1":                          commandLine(render.ClusterAPI, "1.30", "--cluster-api-version=v1alpha3"),
		"1.25 has no such API":                  commandLine("pod", "1.25", "--pod-security-policy"),
		"always runs kube-apiserver as root":    commandLine("kubeadm", "1.21", "--rootless"),
		"unknown flag: --rootless":              commandLine("kops", "1.34", "--rootless"),
		"mounts only /srv/kubernetes/kube-api":  commandLine("kops", "1.22", "--listen=/srv/kubernetes/socket.sock"),
		"kops 1.23 mounts only":                 commandLine("terraform", "1.20", "--kops-version=1.23", "--listen=/srv/kubernetes/kms/s"),
		"port 8080 is taken":                    commandLine("kops", "1.34", "--health-port=8080"),
		"systemd cannot run":                    commandLine("systemd", "1.34", "--binary=bin/daemon"),
		`"a b" is not a group;`:                 commandLine("systemd", "1.34", "--socket-group=a b"),
		"only KMS v2 stores a recovery copy":    commandLine("pod", "1.28", "--"+planner.RecipientsFlag, public),
		"Cluster API allows a file 10240":       commandLine(render.ClusterAPI, "1.34", "--"+planner.RecipientsFlag, must.TempFile(t, many.String())),
		"holds a private key":                   with("--"+planner.RecipientsFlag, private),
		"no such file":                          with("--"+planner.RecipientsFlag, public+".missing"),
		"--image: it is missing":                with("--image="),
		`"<IMAGE>" is not an image reference`:   with("--image=<IMAGE>"),
		"unfilled placeholder":                  with("--key", "<KEY>"),
		"written for one key":                   with("--key", render.ExampleKey+","+earlierKey),
		"the IAM policy needs the key's ARN":    with("--key", "alias/k8s"),
		"alias/k8s is not a key ARN":            with("--key", "alias/k8s", "--key-arn", "alias/k8s"),
		"is not the key in --key":               with("--key-arn", earlierKey),
		"is not in us-east-1":                   with("--key", "alias/k8s", "--key-arn", render.ExampleKey, "--region=us-east-1"),
		"is not in the alias's account":         with("--key", "arn:aws:kms:eu-west-1:444455556666:alias/k8s", "--key-arn", render.ExampleKey),
		"is a single-Region key":                with("--key", "alias/k8s", "--key-arn", render.ExampleKey, "--replica-regions=us-east-1"),
		"--allowed-keys: the policy needs":      with("--allowed-keys=0000abcd-12ab-34cd-56ef-1234567890ab"),
		`"sealed" is not a format`:              with("--format=sealed"),
		"would use only the first":              with("--encryption-context=a=1", "--encryption-context=b=2"),
		"it is not UTF-8":                       with("--encryption-context=a=\xff"),
		"is not an absolute path":               with("--listen=@kms"),
		"avoid the characters":                  with("--listen=/run/kms%20/s"),
		"given all of /run;":                    with("--listen=/run/kms/../kms.sock"),
		"kube-apiserver's group is not known":   with("--rootless"),
		"cannot look up the node's groups":      with("--socket-group=kubeadm-kas"),
		"group could not connect":               with("--socket-group=120", "--socket-mode=0600"),
		"picked at random":                      with("--health-port=127.0.0.1:0"),
		"port 6443 is taken":                    with("--health-port=6443"),
		`"node.example.com" is not an IP addre`: with("--health-port=node.example.com:8083"),
	} {
		dir := filepath.Join(t.TempDir(), "out")
		stdout, _, err := execute(append(args, "--out", dir)...)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), identity.String()) {
			t.Errorf("%q: got the error %v, want %q", args, err, want)
		}
		if _, err := os.Stat(dir); err == nil || stdout != "" {
			t.Errorf("%q was refused, yet wrote something", args)
		}
	}
}

func TestEveryProblemIsListed(t *testing.T) {
	_, _, err := execute("kubeadm", "--cache-size=many")
	if err == nil {
		t.Fatal("no error")
	}
	must.Contain(t, err.Error(), "--kubernetes-version:", "--image:", "--key:", "--cache-size:")
}

func TestWarnings(t *testing.T) {
	for want, args := range map[string][]string{
		"private keys":        commandLine("kops", "1.30", "--listen=/srv/kubernetes/kube-apiserver/socket.sock"),
		"from kops 1.22":      commandLine("kops", "1.21", "--listen=/srv/kubernetes/socket.sock"),
		"system range":        commandLine("kubeadm", "1.30", "--rootless", "--socket-group=2000"),
		"used in its own reg": commandLine("pod", "1.30", "--region=us-east-1"),
		"without --kek-file":  commandLine("pod", "1.30", "--format=envelope"),
		"HTTP_PROXY does not": commandLine("pod", "1.30", "--env=HTTP_PROXY=proxy:3128"),
	} {
		if _, stderr, err := execute(args...); err != nil || !strings.Contains(stderr, want) {
			t.Errorf("%q: got %v and %q, want a warning of %q", args, err, stderr, want)
		}
	}
}

func TestPrintsWithoutOut(t *testing.T) {
	t.Chdir(t.TempDir())
	stdout, stderr, err := execute(commandLine("kubeadm", "1.22", "--pod-security-policy")...)
	if err != nil || stderr != "" {
		t.Fatal(err, stderr)
	}
	if entries, _ := os.ReadDir("."); len(entries) > 0 {
		t.Errorf("it wrote %v", entries)
	}
	var kinds []string
	for decoder := yaml.NewDecoder(strings.NewReader(stdout)); ; {
		var document struct{ Kind string }
		if err := decoder.Decode(&document); err != nil {
			kinds = append(kinds, err.Error())
			break
		}
		kinds = append(kinds, document.Kind)
	}
	wantList(t, "documents", kinds, "ClusterConfiguration", "InitConfiguration", "JoinConfiguration", "Pod", "EncryptionConfiguration", "",
		"PodSecurityPolicy", "Role", "RoleBinding", "", "", "EOF")
	must.Contain(t, stdout, `"kms:Decrypt"`, "sudo kubeadm init")
}

func TestOverwritesOnlyWithForce(t *testing.T) {
	o := output{t, "kubeadm", t.TempDir()}
	elsewhere := must.TempFile(t, "mine")
	if err := os.Symlink(elsewhere, filepath.Join(o.dir, render.ConfigFile)); err != nil {
		t.Fatal(err)
	}
	args := commandLine("kubeadm", "1.34", "--out", o.dir)
	names := func() (names []string) {
		entries, _ := os.ReadDir(o.dir)
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		return names
	}

	if _, _, err := execute(args...); err == nil || !strings.Contains(err.Error(), "--force") {
		t.Errorf("got %v, want an error that names --force", err)
	}
	wantList(t, "files", names(), render.ConfigFile)
	wantList(t, "content", []string{o.file(render.ConfigFile)}, "mine")

	stdout, _, err := execute(append(args, "--force")...)
	if err != nil {
		t.Fatal(err)
	}
	wantList(t, "files", names(), render.StepsFile, render.PodFile, render.ConfigFile, render.NodePolicyFile, "kubeadm.yaml")
	must.Contain(t, o.file(render.ConfigFile), "kind: EncryptionConfiguration")
	must.Contain(t, stdout, filepath.Join(o.dir, render.PodFile), o.file(render.StepsFile))
	if content, _ := os.ReadFile(elsewhere); string(content) != "mine" {
		t.Errorf("it wrote through the link: %s", content)
	}
}

func TestBadOut(t *testing.T) {
	blocked := t.TempDir()
	if err := os.Mkdir(filepath.Join(blocked, render.StepsFile), 0o755); err != nil {
		t.Fatal(err)
	}
	for out, want := range map[string]string{"": "--out is empty", must.TempFile(t, ""): "must name a folder", blocked: "nothing was written"} {
		if _, _, err := execute(commandLine("pod", "1.34", "--force", "--out", out)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--out %q: got %v, want %q", out, err, want)
		}
	}
}

func TestExamplesRun(t *testing.T) {
	parent := Command()
	for _, cmd := range append(parent.Commands(), parent) {
		for line := range strings.Lines(strings.ReplaceAll(cmd.Example, "\\\n", "")) {
			if args, ok := strings.CutPrefix(line, "  kmsctl generate "); ok {
				t.Chdir(t.TempDir())
				_, stderr, err := execute(strings.Fields(args)...)
				onANode := strings.HasPrefix(stderr, "warning: this is no control-plane node") // the example's place
				if err != nil || stderr != "" && !onANode {
					t.Errorf("%s: %v %s", line, err, stderr)
				}
			}
		}
	}
}
