package check

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"sigs.k8s.io/yaml"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

var fixtures = []string{"kubeadm", "kops", "cluster-api", "node", "systemd", "hosted"}

func TestGoodFilesAreCheckedInFull(t *testing.T) {
	for _, name := range fixtures {
		release := "v1.30"
		if name == "kops" {
			release = "v1.31"
		}
		got := execute("", filepath.Join("testdata", name), "--kubernetes-version", release)
		if got.output != "0 errors, 0 warnings\n" || got.err != nil {
			t.Errorf("%s: %v\n%s", name, got.err, got.output)
		}
	}
}

func TestClustersInOneTreeStayApart(t *testing.T) {
	tree := files{}
	for _, name := range fixtures {
		for file, content := range fixture(t, name) {
			tree[filepath.Join(name, file)] = content
		}
	}
	delete(tree, "kops/encryption.yaml") // which must not borrow a neighbour's
	tree["node/"+manifests+"kms.yaml"] = strings.Replace(tree["node/"+manifests+"kms.yaml"], "kms.sock", "x.sock", 1)
	got := run(t, tree.write(t))
	if len(got.Findings) != 1 || !strings.Contains(got.Findings[0].File, "/node/") {
		t.Errorf("want one finding, in node:\n%s", got.output)
	}
}

func TestClustersInOneFolderArePairedByName(t *testing.T) {
	tree := files{}
	for _, cluster := range []string{"prod", "test"} {
		for file, content := range fixture(t, "kubeadm") {
			tree[cluster+"-"+file] = strings.ReplaceAll(content, "kms.sock", cluster+".sock")
		}
	}
	if got := run(t, tree.write(t)); len(got.Findings)+len(got.Notes) > 0 {
		t.Error(got.output)
	}
	tree["test-encryption.yaml"] = tree["prod-encryption.yaml"]
	if got := run(t, tree.write(t)); len(got.Findings) != 1 || !strings.HasSuffix(got.Findings[0].File, "test-encryption.yaml") {
		t.Error(got.output)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	clutter := edits(
		put("README.md", "# Notes\n\nkind: Pod\n\t[broken"), put("notes.txt", "Try:\nkind: Pod\nand see"), put("logo.png", "\x89PNG\x00\xff"), put("empty.yaml", ""),
		put("policy.json", `{"Statement": []}`), put("tsconfig.json", "{ // a comment\n}"), put("list.yml", "- 1\n- 2\n"),
		put("chart/pod.yaml", "{{- if .Values.on }}\nkind: Pod\n{{- end }}\n"), put(".git/x.yaml", "]"),
		put("web.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {serviceAccountName: web, oops: 1, containers: [{name: web, args: [--key=tls.key, --listen=:80], ports: [{containerPort: 8083}]}]}}"),
		put("tool.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: tool}, spec: {containers: [{name: tool, image: aws-encryption-provider, command: [/kmsctl, doctor]}]}}"),
	)
	play(t, []scenario{
		{"beside kubeadm's", "kubeadm", clutter, "", nil, "it is a template"},
		{"on a node", "node", append(clutter, put(manifests+"README", "Do not edit: see the wiki"), put(manifests+"pod.json", "{}")), "", nil, ""},
		{"beside Terraform", "kops", edits(put("main.tf", "resource {}")), "", nil, "Terraform is not read"},
	})
}

func TestAPIServerAsKopsRendersIt(t *testing.T) {
	const manifest = `apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: kube-apiserver
    image: example.org/kube-apiserver:v1.21.2@sha256:00
    command: [/bin/sh, -c, 'mkfifo /tmp/p; (tee /log </tmp/p &); exec /usr/local/bin/kube-apiserver --encryption-provider-config=/srv/kubernetes/encryption.yaml >/tmp/p 2>&1']
    volumeMounts: [{name: srv, mountPath: /srv/kubernetes}]
  - {name: healthcheck, image: example.org/kube-apiserver-healthcheck:1.21.0, livenessProbe: {httpGet: {port: 3990}}}
  volumes: [{name: srv, hostPath: {path: /srv/kubernetes}}]
`
	play(t, []scenario{{"before 1.22", "node", edits(useV1, remove(manifests+"kube-apiserver.yaml"), put(manifests+"kube-apiserver.manifest", manifest),
		swap("/var/run/kms", "/srv/kubernetes"), swap("unix:///kms/", "unix:///srv/kubernetes/")), "", want("warning socket-not-mounted @ endpoint"), "until kops 1.22"}})
}

func TestSidecarOfAHostedControlPlane(t *testing.T) {
	const hosted = `apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-apiserver}
spec:
  template:
    spec:
      serviceAccountName: api
      containers:
      - {name: api, command: [hyperkube, kube-apiserver, --encryption-provider-config=/c/encryption.yaml], volumeMounts: [{name: s, mountPath: /kms}, {name: c, mountPath: /c}]}
      - {name: kms, image: aws-encryption-provider, args: [--key=alias/k, --listen=/var/run/kms.sock], volumeMounts: [{name: s, mountPath: /var/run}]}
      volumes: [{name: s, emptyDir: {}}, {name: c, secret: {secretName: c}}]
`
	only := edits(remove("kubeadm.yaml"), put("plugin.yaml", hosted))
	play(t, []scenario{
		{"sharing a volume", "kubeadm", only, "--kubernetes-version 1.34", nil, ""},
		{"with another socket", "kubeadm", append(only, swap("run/kms.sock", "run/a.sock")), "", want("error socket-mismatch @ endpoint"), ""},
	})
}

func asJSON(t *testing.T, text string) []string {
	var docs []string
	for doc := range strings.SplitSeq(text, "\n---\n") {
		converted, err := yaml.YAMLToJSON([]byte(doc))
		if err != nil {
			t.Fatal(err)
		}
		docs = append(docs, strings.ReplaceAll(string(converted), "/", `\/`))
	}
	return docs
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	forms := map[string]func(string) string{
		"CRLF":              func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"a byte-order mark": func(s string) string { return "\ufeff" + s },
		"UTF-16": func(s string) string {
			var out []byte
			for _, unit := range utf16.Encode([]rune("\ufeff" + s)) {
				out = append(out, byte(unit), byte(unit>>8))
			}
			return string(out)
		},
		"empty documents": func(s string) string { return "---\n# nothing\n---\n" + s + "...\n---\n" },
		"JSON":            func(s string) string { return strings.Join(asJSON(t, s), "\n") },
		"a List": func(s string) string {
			return "{\n\t\"kind\": \"List\",\n\t\"items\": [" + strings.Join(asJSON(t, s), ",") + "]\n}"
		},
		"anchors": func(s string) string {
			return "kind: List\nshared: &all [" + strings.ReplaceAll(strings.Join(asJSON(t, s), ","), `\/`, "/") + "]\n<<: {items: *all} # merged\n"
		},
	}
	for _, name := range []string{"kubeadm", "kops", "cluster-api", "node"} {
		set := fixture(t, name)
		useV1(t, set)
		swap("port: 8083", "port: 1")(t, set)
		plain := run(t, set.write(t)).kinds()
		if len(plain) != 2 {
			t.Fatalf("%s: %q", name, plain)
		}
		for form, change := range forms {
			saved := files{}
			for file, content := range set {
				saved[file] = change(content)
			}
			if got := run(t, saved.write(t)).kinds(); !slices.Equal(got, plain) {
				t.Errorf("%s with %s: got %q, want %q", name, form, got, plain)
			}
		}
	}
}

func TestCannotRun(t *testing.T) {
	dir := files{
		"broken/a.yaml": "kind: Pod\nspec:\n  a: 1\n b: 2\n",
		"deep/a.yaml":   strings.Repeat("[", 50_000),
		"large/a.yaml":  "# " + strings.Repeat("x", yamlfile.MaxSize),
		"json/a.json":   `{"apiVersion": "v1", "kind": "Pod",}}`,
		"other/a.yaml":  "kind: Service\n",
	}.write(t)
	for args, want := range map[string]string{
		"":                             "name a file or a folder",
		"DIR/absent":                   "no such file",
		"DIR/broken":                   "a.yaml:4: not valid YAML",
		"DIR/broken testdata/kubeadm":  "the check is incomplete",
		"DIR/json":                     "a.json:1: not valid JSON",
		"DIR/deep":                     "100 levels",
		"DIR/large/a.yaml":             "4 MiB",
		"DIR/other":                    "nothing to check in 1 file",
		"DIR -o yaml":                  "use text or json",
		"DIR --kubernetes-version new": "is not a version",
	} {
		got := execute("", strings.Fields(strings.ReplaceAll(args, "DIR", dir))...)
		if got.exit != terminal.ExitCannotRun || !strings.Contains(got.err.Error(), want) {
			t.Errorf("check %s: exit %d, %v; want %q", args, got.exit, got.err, want)
		}
	}
}

func TestTextFromStandardInput(t *testing.T) {
	set := fixture(t, "kops")
	got := execute(strings.Replace(set["cluster.yaml"], "[ControlPlane]", "[Master]", 1), "-", "testdata/kops/encryption.yaml")
	const want = `stdin:34: error: from 1.26 kops silently leaves /etc/kubernetes/manifests/kms.yaml, with roles [Master], off the control plane [kops-role]
    fix: set roles: [Master, ControlPlane, APIServer], which is right for every kops release
1 error, 0 warnings
`
	if got.output != want || got.exit != terminal.ExitFailed {
		t.Errorf("exit %d:\n%s", got.exit, got.output)
	}
}

func TestKeysAndCredentialsAreNeverPrinted(t *testing.T) {
	const key, secret = "bm90LWEtcmVhbC1rZXktYnV0LTMyLWJ5dGVzLWxvbmc=", "notARealSecretAccessKey0123456789/abcdEF"
	env := after("image: example.org/aws-encryption-provider:1.0.0", "env: [{name: AWS_SECRET_ACCESS_KEY, value: "+secret+"}]")
	for i, changes := range [][]edit{
		{swap("secret: "+key, "secret: ["+key+"]")},
		{swap("secret: "+key, "secret: *"+key[:20])},
		{swap("secret: "+key, key+": secret")},
		{swap("- name: old\n              secret: "+key, "- {name: old, secret:"+key+"}")},
		{swap("- name: old\n              secret: "+key, "- "+key)},
		{swap("secret: "+key, "secret: \""+key)},
		{flag("AWS_SECRET_ACCESS_KEY=" + secret)},
		{flag("--aws-secret-access-key", secret)},
		{swap(keyFlag, "--key="+secret)},
		{env, flag("--region=$(AWS_SECRET_ACCESS_KEY)")},
		{flag("--kms-endpoint=ftp://user:" + secret[:20] + "@host")},
	} {
		set := fixture(t, "kubeadm")
		for _, change := range changes {
			change(t, set)
		}
		got := run(t, set.write(t))
		printed := fmt.Sprint(got.output, got.err)
		if len(got.Findings) == 0 || strings.Contains(printed, key[:12]) || strings.Contains(printed, secret[:12]) {
			t.Errorf("change %d: want a finding that quotes nothing:\n%s", i, printed)
		}
	}
}

// TestReferenceCases runs the deployments in the folders that CHECK_CASES and HOSTED_CASES list, as PATH does.
// Each has an expected.tsv with a line for a case: its folder, the id or "none", the severity or
// "either", and perhaps other errors that may appear. Several ids are joined by |.
func TestReferenceCases(t *testing.T) {
	dirs := slices.Concat(filepath.SplitList(os.Getenv("CHECK_CASES")), filepath.SplitList(os.Getenv("HOSTED_CASES")))
	if len(dirs) == 0 {
		t.Skip("set CHECK_CASES or HOSTED_CASES to folders of cases")
	}
	for _, dir := range dirs {
		expected, err := os.ReadFile(filepath.Join(dir, "expected.tsv"))
		if err != nil || len(expected) == 0 {
			t.Fatalf("no cases in %s: %v", dir, err)
		}
		for line := range strings.Lines(string(expected)) {
			fields := append(strings.Fields(line), "", "")
			ids, severity, others := strings.Split(fields[1], "|"), fields[2], strings.Split(fields[3], "|")
			got, found := run(t, filepath.Join(dir, fields[0])), fields[1] == "none"
			for _, f := range got.Findings {
				if slices.Contains(ids, string(f.ID)) && (severity == "either" || severity == string(f.Severity)) {
					found = true
				} else if f.Severity == finding.Error && !slices.Contains(others, string(f.ID)) {
					t.Errorf("%s: unexpected %+v", fields[0], f)
				}
			}
			if !found {
				t.Errorf("%s: got %q, want %s %s", fields[0], got.kinds(), severity, fields[1])
			}
		}
	}
}

// FuzzCheck changes one file of a deployment, which reaches the readers of
// installers' documents, of shell scripts and of units, and every rule.
func FuzzCheck(f *testing.F) {
	for _, name := range fixtures {
		for file, content := range fixture(f, name) {
			f.Add(content, strings.HasSuffix(file, ".service"))
		}
	}
	f.Add(`{kind: Pod, spec: {containers: [{command: [sh, -c, 'A=1; exec env B=$A /aws-encryption-provider "$@" --key=$(x)', a]}]}}`, false)
	f.Fuzz(func(t *testing.T, content string, isUnit bool) {
		name := map[bool]string{false: "pod.yaml", true: "kms.service"}[isUnit]
		inputs := []deployment.Input{{Name: "testdata/kubeadm/encryption.yaml"}, {Name: name, Named: true, Content: strings.NewReader(content)}}
		var report finding.Report
		check.Run(deployment.Load(inputs, deployment.Options{}, &report), deployment.Options{}, &report)
		for _, found := range report.Findings {
			if found.File == "" || found.Fix == "" || found.Line < 0 {
				t.Errorf("incomplete finding: %+v", found)
			}
		}
	})
}

// BenchmarkThousandFiles checks 1,000 files, laid out in several ways.
func BenchmarkThousandFiles(b *testing.B) {
	for _, layout := range []struct {
		name, only string
		file       func(cluster, serial int, name string) string
	}{
		{"folders", "", func(cluster, _ int, name string) string { return fmt.Sprint(cluster, "/", name) }},
		{"prefixes", "", func(cluster, _ int, name string) string { return fmt.Sprint(cluster, "-", name) }},
		{"heap", "", func(_, serial int, _ string) string { return fmt.Sprint(serial, ".yaml") }},
		{"pods", "plugin.yaml", func(_, serial int, _ string) string { return fmt.Sprint(serial, ".yaml") }},
	} {
		tree, set := files{}, fixture(b, "kubeadm")
		for cluster := 0; len(tree) < 1000; cluster++ {
			for name, content := range set {
				if layout.only == "" || name == layout.only {
					tree[layout.file(cluster, len(tree), name)] = content
				}
			}
		}
		dir := tree.write(b)
		b.Run(layout.name, func(b *testing.B) {
			for b.Loop() {
				if got := execute("", dir); got.err != nil {
					b.Fatal(got.err, got.output)
				}
			}
		})
	}
}

func TestFileNamesCannotSteerTheTerminal(t *testing.T) {
	const name = "a\x1b[2J\r\n\u009b"
	dir := files{"broken/" + name + ".yaml": "]", "skipped/" + name + ".tf": ""}.write(t)
	for _, path := range []string{"broken", "skipped", name} {
		got := execute("", filepath.Join(dir, path))
		if printed := fmt.Sprint(got.output, got.err); terminal.PrintableLines(printed) != printed || !strings.Contains(fmt.Sprint(got.err), terminal.Printable(name)) {
			t.Errorf("%q: printed %q", path, printed)
		}
	}
}

func TestUnreadableEncodingsAreNamed(t *testing.T) {
	for _, name := range []string{"a.yaml", "a.json", "a.service"} {
		got := execute("", files{name: "k\x00i\x00n\x00d\x00"}.write(t))
		if got.exit != terminal.ExitCannotRun || !strings.Contains(got.err.Error(), "UTF-16 without a byte order mark; save the file as UTF-8") {
			t.Errorf("%s: exit %d, %v", name, got.exit, got.err)
		}
	}
}
