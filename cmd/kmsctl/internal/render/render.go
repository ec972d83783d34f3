// Package render writes a state as files: pods, units, installers' documents,
// IAM policies and the steps to take. For a running cluster it edits today's.
package render

import (
	"embed"
	"fmt"
	"slices"
	"strings"
	"text/template"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

//go:embed templates
var templateFiles embed.FS

// An Output is one generated file.
type Output struct {
	Name, Content string
	Private       bool // it holds local keys or credentials, or may come to
}

// renderer makes the files of one installation.
type renderer struct {
	installation *Installation
	templates    *template.Template
	steps        int
}

func newRenderer(p *Installation) *renderer {
	r := &renderer{installation: p}
	r.templates = template.Must(template.New("").Funcs(template.FuncMap{
		"yaml":        yamlScalar,
		"hcl":         hclString,
		"kubelet":     kubeletArg,
		"systemdWord": systemdWord,
		"systemdArg":  systemdArg,
		"shell":       shellWord,
		"nodeImage":   nodeImage,
		"kopsName":    kopsName,
		"json":        terminal.ASCIIJSON,
		"cloudInit":   cloudInit,
		"join":        strings.Join,
		"indent":      func(n int, text string) string { return PrefixLines(strings.Repeat(" ", n), text) },
		"pad":         pad,
		"file":        r.content,
		"include":     r.include,
		"step":        r.step,
	}).ParseFS(templateFiles, "templates/*.tmpl"))
	return r
}

// Render returns a new cluster's files, with the steps last.
func Render(p *Installation) ([]Output, error) {
	r := newRenderer(p)
	var files []Output
	for _, name := range p.fileNames() {
		content, err := r.content(name)
		if err != nil {
			return nil, err
		}
		files = append(files, Output{name, content, name == ConfigFile || plan.HoldsSecret([]byte(content))})
	}
	if p.Target.Name == ClusterAPI {
		return files, r.checkClusterAPILimit()
	}
	return files, nil
}

func (p *Installation) fileNames() []string {
	var names []string
	if p.Target.fragment != "" {
		names = append(names, p.Target.fragment)
	}
	if !p.Target.Embeds {
		for _, f := range slices.Backward(p.NodeFiles()) {
			names = append(names, f.Name)
		}
	}
	if p.Target.Kops {
		names = append(names, ConfigFile) // kops takes it as a secret
	}
	return append(append(names, p.policyFiles()...), StepsFile)
}

func (p *Installation) policyFiles() (names []string) {
	if p.PodSecurityPolicy {
		names = append(names, PSPFile)
	}
	names = append(names, NodePolicyFile)
	if p.RoleName != "" {
		names = append(names, RolePolicyFile)
	}
	return names
}

func (r *renderer) content(name string) (string, error) {
	switch name {
	case NodePolicyFile:
		return r.installation.NodePolicy.file()
	case RolePolicyFile:
		return r.installation.KeyPolicy.file()
	case RecipientsFile, KEKFile, CABundleFile:
		return r.installation.Delivered[name].Content, nil
	}
	return r.include(name+".tmpl", r.installation)
}

func (r *renderer) include(name string, p *Installation) (string, error) {
	var text strings.Builder
	err := r.templates.ExecuteTemplate(&text, name, p)
	return text.String(), err
}

func (r *renderer) step(title string) string {
	r.steps++
	return fmt.Sprintf("## %d. %s", r.steps, title)
}

func (r *renderer) checkClusterAPILimit() error {
	for _, f := range r.installation.NodeFiles() {
		content, err := r.content(f.Name)
		if err != nil {
			return err
		}
		if err := fitsClusterAPI(f.Name, cloudInit(content).Text); err != nil {
			return err
		}
	}
	return nil
}

func fitsClusterAPI(name, content string) error {
	if len(content) > maxClusterAPIContent {
		return fmt.Errorf("%s takes %d bytes, and Cluster API allows a file %d; use fewer recipients, KEKs or certificates, or shorter options",
			name, len(content), maxClusterAPIContent)
	}
	return nil
}

// pad aligns one of several names, as terraform fmt does.
func pad(names []string, name string) string {
	for _, other := range names {
		name = fmt.Sprintf("%-*s", len(other), name)
	}
	return name
}
