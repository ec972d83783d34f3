package generate

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// These helpers make the files of a running cluster, and plans from them.

const (
	upstreamImage = "registry.example.com/sigs/aws-encryption-provider:v0"
	otherRegion   = "arn:aws:kms:us-east-1:111122223333:key/2222abcd-12ab-34cd-56ef-1234567890ab"
	otherAccount  = "arn:aws:kms:eu-west-1:444455556666:key/3333abcd-12ab-34cd-56ef-1234567890ab"
	localKey      = "dGhpcyBpcyBhIGxvY2FsL2tleSsgb2YgMzIgYnl0ZXM="
	manifestPath  = "etc/kubernetes/manifests/"
	configPath    = "etc/kubernetes/enc/config.yaml"
	configHeader  = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"
)

// site is today's files, by path.
type site map[string]string

func (s site) write(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range s {
		must.Do(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must.Do(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func readSite(t *testing.T, dir string) site {
	t.Helper()
	s := site{}
	must.Do(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			s[name] = string(must.Get(os.ReadFile(filepath.Join(dir, name))))
		}
		return err
	}))
	return s
}

func localProvider(kind string) string {
	return "{" + kind + ": {keys: [{name: key1, secret: " + localKey + "}]}}"
}

func rule(resources string, providers ...string) string {
	return "- resources: [" + resources + "]\n  providers: [" + strings.Join(providers, ", ") + "]\n"
}

func kmsProvider(version, name string) string {
	return fmt.Sprintf("{kms: {apiVersion: %s, name: %s, endpoint: 'unix:///var/run/kmsplugin/socket.sock', timeout: 5s}}", version, name)
}

func indented(spaces int, text string) string {
	return render.PrefixLines(strings.Repeat(" ", spaces), text) + "\n"
}

// apiServerPod has the mounts for a configuration and a socket if it has the flag.
func apiServerPod(kubernetes, address string, encrypts bool, flags ...string) string {
	pod := "apiVersion: v1\nkind: Pod\nmetadata: {name: kube-apiserver, namespace: kube-system}\nspec:\n  hostNetwork: true\n" +
		"  containers:\n  - name: kube-apiserver\n    image: registry.example.com/kube-apiserver:v" + kubernetes + "\n" +
		"    livenessProbe: {httpGet: {path: /livez, port: 6443, host: " + address + "}}\n" +
		"    command:\n    - kube-apiserver\n    - --advertise-address=" + address + " # this node's\n"
	for _, flag := range flags {
		pod += "    - " + flag + "\n"
	}
	if !encrypts {
		return pod
	}
	return pod + "    - --encryption-provider-config=/enc/config.yaml\n" +
		"    volumeMounts: [{name: enc, mountPath: /enc}, {name: kms, mountPath: /var/run/kmsplugin}]\n" +
		"  volumes: [{name: enc, hostPath: {path: /etc/kubernetes/enc}}, {name: kms, hostPath: {path: /var/run/kmsplugin}}]\n"
}

// pluginPod is as the guides of the upstream plugin have it.
func pluginPod(image string, command ...string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata: {name: kms, namespace: kube-system}\nspec:\n  hostNetwork: true\n" +
		"  containers:\n  - name: plugin\n    image: " + image + "\n    command:\n" + render.PrefixLines("    - ", strings.Join(command, "\n")) + "\n" +
		"    livenessProbe: {httpGet: {path: /healthz, port: 8080}}\n    volumeMounts: [{name: kms, mountPath: /var/run/kmsplugin}]\n" +
		"  volumes: [{name: kms, hostPath: {path: /var/run/kmsplugin, type: DirectoryOrCreate}}]\n"
}

// withPlugin is a node that writes Secrets through a plugin with these flags.
func withPlugin(version string, flags ...string) site {
	if !slices.ContainsFunc(flags, func(flag string) bool { return strings.Contains(flag, "-key=") }) {
		flags = append(flags, "--key="+render.ExampleKey)
	}
	var gate []string
	if version == "v1" {
		gate = []string{"--feature-gates=KMSv1=true"}
	}
	return site{
		manifestPath + "kube-apiserver.yaml": apiServerPod("1.34.3", "192.0.2.1", true, gate...),
		manifestPath + "kms.yaml":            pluginPod(render.ExampleImage, append([]string{"/aws-encryption-provider"}, flags...)...),
		configPath:                           configHeader + rule("secrets", kmsProvider(version, "old")),
	}
}

// withoutPlugin is a target's cluster with these rules, or with no configuration at all.
func withoutPlugin(target, kubernetes, rules string) site {
	s, config, encrypts := site{}, configHeader+rules, rules != ""
	when := func(text string) string {
		if encrypts {
			return text
		}
		return ""
	}
	const extras = "apiServer:\n  extraArgs: {encryption-provider-config: /enc/config.yaml}\n" +
		"  extraVolumes: [{name: enc, hostPath: /etc/kubernetes/enc, mountPath: /enc}]\n"
	switch target {
	case "kops", "terraform":
		s["cluster.yaml"] = "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: prod.example.com}\nspec:\n  kubernetesVersion: " + kubernetes +
			"\n  additionalPolicies:\n    master: '[{\"Effect\": \"Allow\", \"Action\": \"s3:GetObject\", \"Resource\": \"*\"}]'\n" + when("  encryptionConfig: true\n")
	case render.ClusterAPI:
		return site{"cluster.yaml": "apiVersion: controlplane.cluster.x-k8s.io/v1beta1\nkind: KubeadmControlPlane\n" +
			"metadata: {name: prod, namespace: clusters, resourceVersion: '7'}\nspec:\n  version: v" + kubernetes + "\n  replicas: 3\n" +
			when("  kubeadmConfigSpec:\n    clusterConfiguration:\n"+indented(6, extras)+
				"    files:\n    - path: /"+configPath+"\n      content: |\n"+indented(8, config))}
	case "systemd":
		s["etc/systemd/system/kube-apiserver.service"] = "[Service]\nExecStart=/usr/bin/kube-apiserver \\\n# a remark\n  --v=2" +
			when(" --encryption-provider-config=/"+configPath) + "\nRestart=always\n"
	case "kubeadm":
		s["kubeadm.yaml"] = "apiVersion: kubeadm.k8s.io/v1beta3\nkind: ClusterConfiguration\nkubernetesVersion: v" + kubernetes + "\n" + when(extras)
		fallthrough
	default:
		s[manifestPath+"kube-apiserver.yaml"] = apiServerPod(kubernetes, "192.0.2.1", encrypts)
	}
	if encrypts {
		s[configPath] = config
	}
	return s
}

// kekLine stands for a wrapped KEK, and says in its bytes what it is wrapped under.
func kekLine(under string) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "\x01%-200s", under)) + "\n"
}

// staged is a plan on disk.
type staged struct {
	*plan.Plan
	t           *testing.T
	dir, stderr string
}

func tryFrom(t *testing.T, target, from string, flags ...string) (staged, error) {
	t.Helper()
	s := staged{t: t, dir: filepath.Join(t.TempDir(), "plan")}
	_, stderr, err := execute(append([]string{target, "--from", from, "--out", s.dir}, flags...)...)
	if err != nil {
		if _, statErr := os.Stat(s.dir); statErr == nil {
			t.Errorf("%q was refused, yet wrote something", flags)
		}
		return s, err
	}
	s.stderr = stderr
	s.Plan, err = plan.Load(s.dir)
	return s, err
}

func from(t *testing.T, target string, today site, flags ...string) staged {
	t.Helper()
	s, err := tryFrom(t, target, today.write(t), flags...)
	if err != nil {
		t.Fatalf("generate %s --from with %q: %v", target, flags, err)
	}
	for _, stage := range s.Stages[1:] {
		if findings, err := runCheck(t, filepath.Join(s.dir, stage.Dir)); err != nil {
			t.Errorf("check fails on %s: %+v", stage.Dir, findings)
		}
	}
	return s
}

func (s staged) stage(n int) output {
	return output{s.t, s.Target, filepath.Join(s.dir, s.Stages[n].Dir)}
}

// outline gives each stage's purpose, with what restarts in it and what it waits for.
func (s staged) outline() string {
	var words []string
	for n, stage := range s.Stages {
		if stage.Prove {
			words = append(words, "prove")
		}
		if n > 0 {
			var restarts []string
			if stage.Plugin.Restart != plan.Unchanged {
				restarts = append(restarts, "plugin")
			}
			if stage.APIServer.Restart == plan.ByReload {
				restarts = append(restarts, "reload")
			} else if stage.APIServer.Restart != plan.Unchanged {
				restarts = append(restarts, "server")
			}
			words = append(words, string(stage.Purpose)+"("+strings.Join(restarts, ",")+")")
		}
		if stage.Rewrite {
			words = append(words, "rewrite")
		}
	}
	return strings.Join(words, " ")
}

// apply takes a node's files to a stage as rollout does, from the plan alone.
func (s staged) apply(node site, n int) {
	s.t.Helper()
	read := func(f plan.File) []byte {
		if content, ok := node[f.Path[1:]]; ok {
			return []byte(content)
		}
		return nil
	}
	at := func(n int) bool {
		return !slices.ContainsFunc(s.Stages[n].Files(), func(f plan.File) bool { return !f.Matches(read(f)) })
	}
	if !at(n-1) || at(n) {
		s.t.Fatalf("the node is not at stage %d alone: %v\n%+v", n-1, node, s.Stages[n-1].Files())
	}
	for _, f := range s.Stages[n].Files() {
		if !f.Matches(read(f)) {
			content, err := f.Render(read(f))
			must.Do(s.t, err)
			node[f.Path[1:]] = string(content)
		}
	}
	if !at(n) {
		s.t.Fatalf("the node has not reached stage %d: %v", n, node)
	}
}

// file returns one that lies beside the stages' folders.
func (s staged) file(name string) string { return output{s.t, s.Target, s.dir}.file(name) }
