package render

import (
	"embed"
	"fmt"
	"slices"
	"strings"
	"text/template"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

//go:embed templates
var templateFiles embed.FS

// A File is one generated file.
type File struct {
	Name, Content string
	Private       bool // it holds local keys or credentials, or may come to
}

// renderer makes the files of one plan.
type renderer struct {
	plan      *Plan
	templates *template.Template
	steps     int
}

func newRenderer(p *Plan) *renderer {
	r := &renderer{plan: p}
	r.templates = template.Must(template.New("").Funcs(template.FuncMap{
		"yaml":        yamlScalar,
		"hcl":         hclString,
		"kubelet":     kubeletArg,
		"systemdWord": systemdWord,
		"systemdArg":  systemdArg,
		"shell":       shellWord,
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

// Render returns a plan's files, with the steps last.
func Render(p *Plan) ([]File, error) {
	r := newRenderer(p)
	var files []File
	for _, name := range p.fileNames() {
		content, err := r.content(name)
		if err != nil {
			return nil, err
		}
		files = append(files, File{name, content, name == ConfigFile || p.hasProxyPassword()})
	}
	if p.target.Name == ClusterAPI {
		return files, r.checkClusterAPILimit()
	}
	return files, nil
}

func (p *Plan) fileNames() []string {
	var names []string
	if p.target.fragment != "" {
		names = append(names, p.target.fragment)
	}
	if !p.target.embeds {
		for _, f := range slices.Backward(p.NodeFiles()) {
			names = append(names, f.Name)
		}
	}
	if p.target.Kops {
		names = append(names, ConfigFile) // kops takes it as a secret
	}
	return append(append(names, p.policyFiles()...), StepsFile)
}

func (p *Plan) policyFiles() (names []string) {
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
		return r.plan.NodePolicy.file()
	case RolePolicyFile:
		return r.plan.KeyPolicy.file()
	case RecipientsFile, KEKFile, CABundleFile:
		return r.plan.delivered[name].content, nil
	}
	return r.include(name+".tmpl", r.plan)
}

func (r *renderer) include(name string, p *Plan) (string, error) {
	var text strings.Builder
	err := r.templates.ExecuteTemplate(&text, name, p)
	return text.String(), err
}

func (r *renderer) step(title string) string {
	r.steps++
	return fmt.Sprintf("## %d. %s", r.steps, title)
}

func (r *renderer) checkClusterAPILimit() error {
	for _, f := range r.plan.NodeFiles() {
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
