package render

import (
	"fmt"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// This file makes a stage's document for the installer from today's whole one.

// installerDocument returns no name if the stage has no such document.
func (s *stager) installerDocument(stage *stageFiles, r *renderer) (name, text string, err error) {
	node := s.now.Installer
	switch {
	case s.target.Kops && !s.target.embeds:
		text, err = r.content(s.target.fragment)
		return s.target.fragment, text, err
	case node == nil && s.target.Kubeadm && len(stage.edit.Mounts) == len(s.APIServerMounts()):
		cluster := yamlfile.Map("apiVersion", s.Schema(), "kind", "ClusterConfiguration", "kubernetesVersion", "v"+s.Kubernetes.String())
		stage.edit.Configure(cluster, s.Schema())
		text, err = yamlfile.Marshal(cluster)
		return s.target.fragment, "# A fragment: what kmsctl rollout adds to the ConfigMap kubeadm-config.\n" + text, err
	case node == nil:
		return "", "", nil
	}
	docs := []yamlfile.Draft{applicable(node.Document())}
	name = s.target.fragment
	switch node.Installer {
	case deployment.Kops:
		err = s.editKops(docs[0].At("spec"), stage)
	case deployment.ClusterAPI:
		var secrets []yamlfile.Draft
		secrets, err = s.editControlPlane(docs[0], stage, r)
		docs = append(secrets, docs...)
	default:
		name = "kubeadm.yaml"
		stage.edit.Configure(docs[0], node.APIVersion())
		for _, phase := range slices.Concat(node.ObjectsOf("InitConfiguration"), node.ObjectsOf("JoinConfiguration")) {
			docs = append(docs, phase.Draft())
		}
		for _, companion := range node.Companions {
			docs = append(docs, companion.Draft())
		}
	}
	if err != nil {
		return "", "", fmt.Errorf("%s: %w", node.File(), err)
	}
	text, err = yamlfile.Marshal(docs...)
	return name, text, err
}

// applicable leaves out what a server added to an object, which would conflict at the second stage.
func applicable(object yamlfile.Node) yamlfile.Draft {
	d := object.Draft()
	d.Delete("status")
	if object.Get("metadata").IsMap() {
		for _, field := range []string{"resourceVersion", "uid", "generation", "managedFields"} {
			d.At("metadata").Delete(field)
		}
	}
	if object.Get("metadata", "annotations").IsMap() {
		d.At("metadata", "annotations").Delete("kubectl.kubernetes.io/last-applied-configuration")
	}
	return d
}

// embedsConfig reports whether the installer's document delivers the EncryptionConfiguration.
func (s *stager) embedsConfig() bool {
	return !s.target.Kops || s.now.Config != nil && s.now.Config.Source.File != nil && !s.now.Installer.Spec.Get("encryptionConfig").True()
}

type embeddedFile struct {
	NodeFile
	content string
}

// embedded returns the files of a stage that differ from what the installer
// delivers today, and the paths that it no longer needs to.
func (s *stager) embedded(stage *stageFiles) (changed []embeddedFile, dropped []string) {
	for _, d := range stage.plan.deliveries() {
		changed = append(changed, embeddedFile{d.nodeFile(), d.content})
	}
	for _, f := range stage.plan.NodeFiles() {
		switch f.Name {
		case PodFile:
			changed = append(changed, embeddedFile{f, stage.program})
		case ConfigFile:
			f.Path = s.server.config
			changed = append(changed, embeddedFile{f, stage.config})
		}
	}
	if s.target.Kops && s.embedsConfig() {
		changed = append(changed, embeddedFile{NodeFile{Path: s.now.Config.Source.Path}, stage.config})
	}
	for name, held := range s.held {
		if _, kept := stage.plan.delivered[name]; !kept {
			dropped = append(dropped, held.path)
		}
	}
	return slices.DeleteFunc(changed, func(f embeddedFile) bool {
		return slices.ContainsFunc(s.now.Installer.Files, func(held deployment.File) bool {
			return held.Path == f.Path && plan.Digest(held.Content) == plan.Digest([]byte(f.content))
		})
	}), dropped
}
