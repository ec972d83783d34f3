package verify

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// stage is a node that has all of one stage's files.
type stage struct {
	node
	number    int
	described plan.Stage

	// The rest is unset for a today that has no folder.
	files     map[string][]byte // of its folder, by name
	config    *deployment.EncryptionConfig
	installer *deployment.Node
	findings  []finding.Finding
}

func stageName(n int) string {
	if n == 0 {
		return "today"
	}
	return fmt.Sprint("stage ", n)
}

func (s *stage) String() string { return stageName(s.number) }

func (s *stage) hasFolder() bool { return s.files != nil }

// readStage reads a stage's folder as check would.
func (j *judge) readStage(n int) (*stage, error) {
	s := &stage{number: n, described: j.plan.Stages[n], files: map[string][]byte{}}
	s.where, s.release = "in "+stageName(n), j.release
	var inputs []deployment.Input
	for _, name := range slices.Sorted(maps.Keys(s.described.Outputs)) {
		data, err := j.read(path.Join(s.described.Dir, name))
		if err != nil {
			return nil, err
		}
		s.files[name] = data
		inputs = append(inputs, deployment.Input{Name: path.Join(s.described.Dir, name), Content: bytes.NewReader(data)})
	}
	var report finding.Report
	options := deployment.Options{Kubernetes: j.release}
	loaded := deployment.Load(inputs, options, &report)
	if len(loaded.Unread) > 0 {
		return nil, loaded.Unread[0]
	}
	check.Run(loaded, options, &report)
	s.findings = report.Redacted().Findings

	if err := s.readServer(loaded.Nodes); err != nil {
		return nil, err
	}
	return s, j.readPlugins(s, loaded.Nodes)
}

// readServer finds kube-apiserver and its configuration. Its own manifest or
// unit counts before an installer's document.
func (s *stage) readServer(nodes []*deployment.Node) error {
	for _, node := range nodes {
		switch {
		case node.Installer != deployment.Direct:
			s.installer, s.server = node, cmp.Or(s.server, node.APIServer)
		case node.APIServer != nil:
			s.server = node.APIServer
		}
		for _, config := range node.Configs {
			if s.config != nil && !plan.Same(documentText(s.config.Node), documentText(config.Node)) {
				return fmt.Errorf("the EncryptionConfigurations in %s and %s differ", s.config.Pos().File, config.Pos().File)
			}
			s.config, s.rules = config, config.Rules
		}
	}
	if s.config == nil && s.number > 0 {
		return errors.New("it has no EncryptionConfiguration")
	}
	return nil
}

// describedToday makes today from plan.json, for a plan that has no folder of
// it. What plan.json leaves out is taken to be as in the stage that follows.
func (j *judge) describedToday() (*stage, error) {
	s := &stage{described: j.plan.Stages[0]}
	s.where, s.release, s.rules = "as it is today", j.release, s.described.SummarizedRules()
	next := &stage{}
	if len(j.stages) > 1 {
		next = j.stages[1]
	}
	s.server = next.server
	for _, rule := range s.rules {
		later := slices.Concat(next.rules.ProvidersFor(encconfig.ParseResource(rule.Resources[0]), j.release), next.rules.KMS())
		for i, provider := range rule.Providers {
			if at := slices.IndexFunc(later, provider.Same); at >= 0 {
				rule.Providers[i] = later[at]
			}
		}
	}
	for _, later := range next.plugins {
		if !later.planned {
			s.plugins = append(s.plugins, later)
		} else if len(s.described.Plugin.Args) > 0 {
			today := &plugin{id: later.id, files: later.files, planned: true, program: s.described.Plugin.Image}
			if err := today.takeDescription(s.described.Plugin); err != nil {
				return nil, err
			}
			s.plugins = append(s.plugins, today)
		}
	}
	return s, nil
}

// delivered returns the content of the file that the stage puts at a path of
// the host, or nil if the plan does not show it, and whether it puts one there.
func (s *stage) delivered(onHost string) ([]byte, bool) {
	if s.installer != nil {
		if i := slices.IndexFunc(s.installer.Files, func(f deployment.EmbeddedFile) bool { return f.Path == onHost }); i >= 0 {
			return s.installer.Files[i].Content, true
		}
	}
	for _, file := range s.described.Files() {
		if file.Path == onHost && !file.Absent {
			return s.files[file.Name], true
		}
	}
	return nil, false
}
