package check

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// files maps a path to its content.
type files map[string]string

// fixture returns a folder of testdata. Each is a deployment with nothing wrong.
func fixture(t testing.TB, name string) files {
	t.Helper()
	set, dir := files{}, os.DirFS(filepath.Join("testdata", name))
	err := fs.WalkDir(dir, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(dir, path)
		set[path] = string(data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func (set files) write(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range set {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

type edit func(testing.TB, files)

// swap replaces text in every file that has it.
func swap(old, replacement string) edit {
	return func(t testing.TB, set files) {
		before := maps.Clone(set)
		for name := range set {
			set[name] = strings.ReplaceAll(set[name], old, replacement)
		}
		if maps.Equal(before, set) {
			t.Fatalf("no file has %q", old)
		}
	}
}

// after adds lines below the one that ends with text, at its indentation.
func after(text string, lines ...string) edit {
	return func(t testing.TB, set files) {
		for name, content := range set {
			for line := range strings.Lines(content) {
				if strings.HasSuffix(line, text+"\n") {
					indent := line[:len(line)-len(strings.TrimLeft(line, " "))]
					set[name] = strings.Replace(content, line, line+indent+strings.Join(lines, "\n"+indent)+"\n", 1)
					return
				}
			}
		}
		t.Fatalf("no line ends with %q", text)
	}
}

func put(name, content string) edit { return func(_ testing.TB, set files) { set[name] = content } }

func remove(name string) edit { return func(_ testing.TB, set files) { delete(set, name) } }

// clone copies a file, replacing each old text by its new one.
func clone(from, to string, oldNew ...string) edit {
	return func(_ testing.TB, set files) { set[to] = strings.NewReplacer(oldNew...).Replace(set[from]) }
}

type outcome struct {
	finding.Report
	output string
	err    error
	exit   int
}

func execute(stdin string, args ...string) outcome {
	var out bytes.Buffer
	cmd := Command()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(append([]string{}, args...))
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&out)
	o := outcome{err: cmd.Execute(), output: out.String()}
	o.exit = terminal.ExitCode(o.err)
	return o
}

func run(t testing.TB, args ...string) outcome {
	t.Helper()
	o := execute("", append(args, "-o", "json")...)
	if err := json.Unmarshal([]byte(o.output), &o.Report); err != nil {
		t.Fatalf("no report (%v): %v", o.err, err)
	}
	return o
}

func (o outcome) kinds() []string {
	var kinds []string
	for _, f := range o.Findings {
		kinds = append(kinds, fmt.Sprintf("%s %s", f.Severity, f.ID))
	}
	slices.Sort(kinds)
	return kinds
}

// scenario is a change to a fixture, and every finding that must follow.
type scenario struct {
	name    string
	fixture string
	edits   []edit
	args    string
	// Each is "SEVERITY ID @ TEXT", with text that the finding's line holds.
	want []string
	says string // in a message, a fix or a note
}

// play leaves out the warning that nearly every old release gets, which TestLiveness covers.
func play(t *testing.T, scenarios []scenario) { playIgnoring(t, finding.APIServerLiveness, scenarios) }

func playIgnoring(t *testing.T, ignored finding.ID, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			set := fixture(t, s.fixture)
			for _, change := range s.edits {
				change(t, set)
			}
			dir := set.write(t)
			o := run(t, append(strings.Fields(s.args), dir)...)
			missing, wantExit := slices.Clone(s.want), 0
			for _, f := range o.Findings {
				if f.ID == ignored {
					continue
				}
				name, _ := filepath.Rel(dir, f.File)
				line := strings.Split(set[name], "\n")[max(f.Line-1, 0)]
				i := slices.IndexFunc(missing, func(want string) bool {
					kind, text, _ := strings.Cut(want, " @ ")
					return kind == fmt.Sprintf("%s %s", f.Severity, f.ID) && strings.Contains(line, text)
				})
				if i < 0 || f.Line == 0 || f.Message == "" || f.Fix == "" {
					t.Errorf("unexpected %s %s at %s:%d %q: %s", f.Severity, f.ID, name, f.Line, line, f.Message)
				} else {
					missing = slices.Delete(missing, i, i+1)
				}
				if f.Severity == finding.Error {
					wantExit = terminal.ExitFailed
				}
			}
			if len(missing) > 0 || o.exit != wantExit {
				t.Errorf("missing %q; exit %d, want %d", missing, o.exit, wantExit)
			}
			if !strings.Contains(o.output, s.says) {
				t.Errorf("the report does not say %q:\n%s", s.says, o.output)
			}
		})
	}
}

func edits(list ...edit) []edit { return list }

func want(list ...string) []string { return list }

const (
	manifests = "etc/kubernetes/manifests/"
	keyFlag   = "--key=arn:aws:kms:us-east-2:444455556666:key/0987dcba-09fe-87dc-65ba-ab0987654321"
	portFlag  = "--health-port=127.0.0.1:8083"
)

var useV1 = swap("apiVersion: v2", "cachesize: 100")

// The kops fixture is a release ahead, since an older kops gets a warning.
func version(v string) edit {
	return func(t testing.TB, set files) {
		if strings.Contains(set["cluster.yaml"], "1.31.9") {
			swap("1.31.9", v)(t, set)
		} else {
			swap("1.30.2", v)(t, set)
		}
	}
}

func flag(flags ...string) edit {
	for i := range flags {
		flags[i] = "- " + flags[i]
	}
	return after(portFlag, flags...)
}

func podField(lines ...string) edit {
	return after("priorityClassName: system-node-critical", lines...)
}

func serverFlag(flag string) edit { return after("- kube-apiserver", "- "+flag) }
