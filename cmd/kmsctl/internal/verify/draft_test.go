package verify_test

import (
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/planner"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/verify"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// A draft is a plan that a test may change, as a wrong planner would have written it.
type draft struct {
	*plan.Plan
	t     *testing.T
	files map[string]string
}

// request is what the planner is asked.
type request struct {
	today cluster
	flags string
}

func (r request) plan(t *testing.T) *draft {
	t.Helper()
	dir := t.TempDir()
	for name, content := range r.today {
		must.WriteFile(t, filepath.Join(dir, name), content)
	}
	var options planner.Options
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	options.AddNodeFlags(flags)
	must.Do(t, flags.Parse(strings.Fields(r.flags)))
	result, err := planner.Change(must.Get(deployment.List([]string{dir}, nil)), options)
	must.Do(t, err)
	d := &draft{t: t, files: map[string]string{}}
	for _, f := range result.Files {
		d.files[f.Name] = f.Content
	}
	d.Plan = must.Get(plan.Parse([]byte(d.files[plan.PlanFile])))
	return d
}

func (d *draft) verify() error {
	return verify.Plan(d.Plan, func(name string) ([]byte, error) {
		if content, ok := d.files[name]; ok {
			return []byte(content), nil
		}
		return nil, fs.ErrNotExist
	})
}

func (d *draft) stage(purpose plan.Purpose) *plan.Stage {
	i := slices.IndexFunc(d.Stages, func(s plan.Stage) bool { return s.Purpose == purpose })
	if i < 0 {
		d.t.Fatalf("the plan has no %s stage", purpose)
	}
	return &d.Stages[i]
}

func (d *draft) remove(purpose plan.Purpose) {
	dir := d.stage(purpose).Dir
	d.Stages = slices.DeleteFunc(d.Stages, func(s plan.Stage) bool { return s.Dir == dir })
}

// replace changes a text in those files of some stages whose names have a part. With no purpose it takes every stage but today.
func (d *draft) replace(part, old, replacement string, purposes ...plan.Purpose) {
	changed := false
	for i := range d.Stages[1:] {
		s := &d.Stages[i+1]
		if len(purposes) > 0 && !slices.Contains(purposes, s.Purpose) {
			continue
		}
		for name := range s.Outputs {
			if file := path.Join(s.Dir, name); strings.Contains(name, part) && strings.Contains(d.files[file], old) {
				d.files[file], changed = strings.ReplaceAll(d.files[file], old, replacement), true
			}
		}
		d.describe(s)
	}
	if !changed {
		d.t.Fatalf("no %s has %q", part, old)
	}
}

// take gives a stage the file of another.
func (d *draft) take(name string, to, from plan.Purpose) {
	d.files[path.Join(d.stage(to).Dir, name)] = d.files[path.Join(d.stage(from).Dir, name)]
	d.describe(d.stage(to))
}

// describe makes plan.json agree with a stage's folder, so that only the mistake itself is left to find.
func (d *draft) describe(s *plan.Stage) {
	var inputs []deployment.Input
	content := func(name string) []byte { return []byte(d.files[path.Join(s.Dir, name)]) }
	for _, name := range slices.Sorted(maps.Keys(s.Outputs)) {
		s.Outputs[name] = plan.Digest(content(name))
		inputs = append(inputs, deployment.Input{Name: name, Content: strings.NewReader(string(content(name)))})
	}
	for _, files := range [][]plan.File{s.Plugin.Files, s.APIServer.Files} {
		for i, f := range files {
			if f.Name != "" && f.Content != "" {
				files[i].Digest, files[i].Content = plan.Digest(content(f.Name)), string(plan.Redact(content(f.Name)))
			}
		}
	}
	for _, node := range deployment.Load(inputs, deployment.Options{}, new(finding.Report)).Nodes {
		if len(node.Plugins) > 0 {
			s.Plugin.Args, s.Plugin.KeyID = node.Plugins[0].Config.Args(), ""
		}
	}
	s.Config = plan.Digest(content(config))
	for i, rule := range must.Get(encconfig.Parse(config, content(config))) {
		if i == len(s.Rules) {
			s.Rules = append(s.Rules, plan.RuleSummary{})
		}
		s.Rules[i].Resources, s.Rules[i].Providers = rule.Resources, nil
		for _, p := range rule.Providers {
			s.Rules[i].Providers = append(s.Rules[i].Providers, plan.ProviderSummary{Kind: p.Kind, Name: p.Name})
		}
	}
}

// unsay removes the changes that have a text.
func (d *draft) unsay(text string) {
	before := len(d.Changes)
	if d.Changes = slices.DeleteFunc(d.Changes, func(change string) bool { return strings.Contains(change, text) }); len(d.Changes) == before {
		d.t.Fatalf("no change has %q: %q", text, d.Changes)
	}
}
