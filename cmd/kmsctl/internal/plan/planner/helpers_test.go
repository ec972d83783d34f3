package planner

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/verify"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// These helpers make the files of a running cluster, and plans from them.

const (
	keyA, keyB, keyC = home + "aaaaaaaa" + idEnd, home + "bbbbbbbb" + idEnd, home + "cccccccc" + idEnd
	farKey           = "arn:aws:kms:us-east-1:111122223333:key/dddddddd" + idEnd
	foreignKey       = "arn:aws:kms:eu-west-1:444455556666:key/eeeeeeee" + idEnd
	home             = "arn:aws:kms:eu-west-1:111122223333:key/"
	idEnd            = "-1111-2222-3333-444444444444"

	oldImage, newImage = "registry.example.com/aws-encryption-provider:v1", "registry.example.com/aws-encryption-provider:v2"
	upstreamImage      = "registry.example.com/sigs/plugin:v0"

	serverPath = "etc/kubernetes/manifests/kube-apiserver.yaml"
	pluginPath = "etc/kubernetes/manifests/kms.yaml"
	configPath = "etc/kubernetes/enc/config.yaml"
	configFlag = "--encryption-provider-config=/" + configPath

	localKey = "dGhpcyBpcyBhIGxvY2FsL2tleSsgb2YgMzIgYnl0ZXM="
	aescbc   = "{aescbc: {keys: [{name: key1, secret: " + localKey + "}]}}"
	identity = "{identity: {}}"
)

// files are a node's, or an installer's, by path.
type files map[string]string

func (f files) with(name, content string) files {
	f = maps.Clone(f)
	f[name] = content
	return f
}

func (f files) replacing(name, old, replacement string) files {
	if !strings.Contains(f[name], old) {
		panic(old + " is not in " + name)
	}
	return f.with(name, strings.Replace(f[name], old, replacement, 1))
}

func (f files) write(t *testing.T) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range f {
		must.Do(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		must.Do(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o600))
	}
	return root
}

func kms(version, name, socket string) string {
	return fmt.Sprintf("{kms: {apiVersion: %s, name: %s, endpoint: 'unix:///run/kms/%s.sock'}}", version, name, socket)
}

func rule(resources string, providers ...string) string {
	return "- resources: ['" + strings.ReplaceAll(resources, " ", "', '") + "']\n  providers: [" + strings.Join(providers, ", ") + "]\n"
}

func configOf(rules ...string) string {
	return "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n" + strings.Join(rules, "")
}

func pod(name, image string, command ...string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: %s, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: %[1]s
    image: %s
    command:
    - %s
    volumeMounts: [{name: enc, mountPath: /etc/kubernetes/enc}, {name: kms, mountPath: /run/kms}]
  volumes: [{name: enc, hostPath: {path: /etc/kubernetes/enc}}, {name: kms, hostPath: {path: /run/kms, type: DirectoryOrCreate}}]
`, name, image, strings.Join(command, "\n    - "))
}

func server(version string, flags ...string) string {
	return pod("kube-apiserver", "registry.example.com/kube-apiserver:v"+version, append([]string{"kube-apiserver"}, flags...)...)
}

// node runs a plugin on a.sock with keyA, unless the flags give keys and sockets.
func node(rules string, flags ...string) files {
	if !slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--key=") }) {
		flags = append(flags, "--key="+keyA, "--listen=/run/kms/a.sock")
	}
	return files{
		serverPath: server("1.34.3", configFlag, "--feature-gates=KMSv1=true"),
		pluginPath: pod("kms", oldImage, append([]string{"/aws-encryption-provider", "--health-port=:8083"}, flags...)...),
		configPath: configOf(rules),
	}
}

var secretsOnA = rule("secrets", kms("v2", "one", "a"))

// twoSockets has a.sock and b.sock.
func twoSockets(rules, keys string, flags ...string) files {
	return node(rules, append(flags, "--key="+keys, "--listen=/run/kms/a.sock,/run/kms/b.sock")...)
}

func parse(t *testing.T, flags ...string) (o Options) {
	t.Helper()
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	o.AddFlags(set)
	o.AddTargetFlags(set, render.Targets...)
	must.Do(t, set.Parse(flags))
	return o
}

func (f files) try(t *testing.T, flags ...string) (*Result, error) {
	t.Helper()
	return ChangeNode(f.write(t), parse(t, flags...))
}

func (f files) change(t *testing.T, flags ...string) *Result {
	t.Helper()
	result, err := f.try(t, flags...)
	if err != nil {
		t.Fatalf("%q: %v", flags, err)
	}
	return result
}

// refuses fails unless the planner itself refuses, with a message that has the words.
func (f files) refuses(t *testing.T, words string, flags ...string) {
	t.Helper()
	if _, err := f.try(t, flags...); err == nil || !strings.Contains(err.Error(), words) || errors.As(err, new(verify.Faults)) {
		t.Errorf("%q: got %v, want a refusal with %q", flags, err, words)
	}
}

// after returns the files once a node has been through every stage, as rollout takes it.
func (f files) after(t *testing.T, result *Result) files {
	t.Helper()
	f = maps.Clone(f)
	for n, stage := range result.Plan.Stages {
		for _, file := range stage.Files() {
			var held []byte
			if content, ok := f[file.Path[1:]]; ok {
				held = []byte(content)
			}
			switch {
			case file.Matches(held):
			case n == 0:
				t.Fatalf("the node's %s is not today's", file.Path)
			case file.Absent:
				delete(f, file.Path[1:])
			default:
				f[file.Path[1:]] = string(must.Get(file.Render(held)))
			}
		}
	}
	return f
}

func (r *Result) text(name string) string { return string(must.Get(r.ReadFile(name))) }

func (r *Result) lastStage() plan.Stage { return r.Plan.Stages[len(r.Plan.Stages)-1] }

// purposes gives those of the stages, with a + after each that ends in a rewrite.
func (r *Result) purposes() string {
	var words []string
	for _, stage := range r.Plan.Stages {
		words = append(words, string(stage.Purpose)+map[bool]string{true: "+"}[stage.Rewrite])
	}
	return strings.Join(words, " ")
}

// providersOf names those that a configuration gives a resource. It fails if kube-apiserver would refuse the file.
func providersOf(t *testing.T, text, resource string) string {
	t.Helper()
	document := must.Get(yamlfile.Parse("config", []byte(text)))[0]
	if refusals, _ := encconfig.Validate(document, true); len(refusals) > 0 {
		t.Fatalf("kube-apiserver refuses this (%s):\n%s", refusals[0].Cause, text)
	}
	var names []string
	for _, provider := range encconfig.Read(document).ProvidersFor(encconfig.ParseResource(resource), encconfig.Newest) {
		if name := cmp.Or(provider.Name, "identity"); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, " ")
}

func lacks(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, part := range unwanted {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, text)
		}
	}
}
