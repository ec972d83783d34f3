package render

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
)

// This file says which of the plugin's files each stage places on a node.

// readBase finds the pod or unit that each stage's is an edit of.
func (s *stager) readBase() (err error) {
	switch s.base = s.Today.Plugin(); {
	case s.base == nil:
		return s.generateBase()
	case s.base.Pod != nil:
		s.baseText, s.ManifestPath = current.Text(s.base.Pod.Node), s.Today.ManifestPath(s.base.Source, s.ManifestsDir, PodFile)
		return nil
	}
	text, err := deployment.ReadFile(s.base.Source.Path)
	s.baseText, s.ManifestPath = string(text), current.OwnUnitPath(s.base.Source)
	return err
}

func (s *stager) generateBase() (err error) {
	if s.ManifestPath = path.Join(s.ManifestsDir, PodFile); s.Target.Unit {
		s.ManifestPath = path.Join(deployment.UnitDirs[0], UnitFile)
	}
	if s.pluginAt(s.lastStep()) == nil {
		return nil
	}
	if s.baseText, err = newRenderer(&s.Installation).content(s.programName()); err != nil {
		return err
	}
	loaded := Load([]Output{{Name: s.programName(), Content: s.baseText}}, deployment.Options{}, new(finding.Report))
	if len(loaded.Nodes) == 0 {
		return errors.New("--binary: kmsctl would not know that program for the plugin; give it a name with aws-encryption-provider in it")
	}
	s.base = loaded.Nodes[0].Plugins[0]
	return s.Today.CheckUnused(s.base)
}

func (s *stager) programName() string {
	if s.Target.Unit {
		return UnitFile
	}
	return PodFile
}

// heldFile describes a file that a node has today.
func heldFile(name, onNode, content string) plan.File {
	return plan.File{Path: onNode, Name: name, Digest: plan.Digest([]byte(content)), Secret: plan.HoldsSecret([]byte(content))}
}

// newFile describes a file to put in place of one that reads as was.
func (s *stager) newFile(f NodeFile, content, was string) (plan.File, error) {
	file := heldFile(f.Name, f.Path, content)
	file.Mode, file.Group, file.Secret = f.Mode, f.Group, file.Secret || plan.HoldsSecret([]byte(was))
	var carriesSecret bool
	file.Content, carriesSecret = plan.Conceal(content, []byte(was))
	if carriesSecret && f.Name == ConfigFile {
		return file, errors.New(f.Path + ": a local key cannot be told from another of the same name, so it would not stay on the node; first give each rule's keys names of their own")
	}
	s.staged.CarriesSecret = s.staged.CarriesSecret || carriesSecret
	_, err := file.Render([]byte(was))
	return file, err
}

func (s *stager) todaysPlugin(stage *stageFiles) {
	stage.program = s.baseText
	if stage.plugin == nil {
		stage.Plugin.Files = []plan.File{{Path: s.ManifestPath, Absent: true}}
		return
	}
	for _, d := range stage.installation.deliveries() {
		stage.Plugin.Files = append(stage.Plugin.Files, heldFile(d.Name, d.Path, d.Content))
	}
	onNode := s.ManifestPath
	if unit := s.base.Unit; unit != nil {
		for _, file := range unit.EnvironmentFiles() {
			if data, err := s.Today.File(file); err == nil {
				stage.Plugin.Files = append(stage.Plugin.Files, heldFile("", file, string(data)))
			}
		}
		if onNode = current.UnitPath(s.base.Source); onNode != s.ManifestPath {
			stage.Plugin.Files = append(stage.Plugin.Files, plan.File{Path: s.ManifestPath, Absent: true})
		}
	} else {
		stage.Plugin.Revision = s.base.Pod.Get("metadata", "annotations", plan.RevisionAnnotation).Text()
	}
	stage.Plugin.Files = append(stage.Plugin.Files, heldFile(s.programName(), onNode, s.baseText))
}

// revision is a short digest of what a pod starts with. No part may hold a secret.
func revision(parts ...string) string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

func (s *stager) changePlugin(stage, before *stageFiles) (err error) {
	plugin := stage.plugin
	// An installer replaces a node only if its own document changes, which the EncryptionConfiguration may not be part of.
	if plugin == before.plugin && !s.Target.ReplacesNodes() {
		stage.program, stage.Plugin.Component = before.program, before.Plugin.Component
		stage.Plugin.Restart = plan.Unchanged
		return nil
	}
	manifest := NodeFile{Name: s.programName(), Path: s.ManifestPath, Mode: "0600", Group: "root"}
	if stage.Plugin.Restart = plan.ByKubelet; s.Target.Unit {
		stage.Plugin.Restart, manifest.Mode = plan.BySystemd, "0644"
	}
	if plugin == nil {
		stage.Plugin.Files = []plan.File{{Path: s.ManifestPath, Absent: true}}
		return nil
	}

	parts := []string{before.Plugin.Revision, stage.Dir, plugin.Program, fmt.Sprint(plugin.Flags, changedVariables(s.base, plugin)), stage.Config}
	for _, d := range stage.installation.deliveries() {
		file, err := s.newFile(d.nodeFile(), d.Content, "")
		if err != nil {
			return err
		}
		stage.Plugin.Files, parts = append(stage.Plugin.Files, file), append(parts, file.Digest)
	}
	if s.Target.Unit {
		stage.program, err = s.editUnit(plugin)
	} else {
		stage.Plugin.Revision = revision(parts...)
		stage.program, err = s.editPod(stage)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.base.Pos, err)
	}
	was := s.baseText
	if s.Today.Plugin() == nil {
		was = ""
	}
	file, err := s.newFile(manifest, stage.program, was)
	stage.Plugin.Files = append(stage.Plugin.Files, file)
	return err
}
