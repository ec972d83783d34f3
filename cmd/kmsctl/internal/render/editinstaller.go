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
	node := s.Today.Installer
	isToday, isTerraform := stage.Purpose == plan.Today, s.Target.Kops && !s.Target.Embeds
	switch {
	case isToday && (node == nil || isTerraform):
		return "", "", nil
	case isTerraform:
		text, err = r.content(s.Target.fragment)
		return s.Target.fragment, text, err
	case node == nil && s.Target.Kubeadm && (stage.edit.Kept != nil || len(stage.edit.Mounts) == len(s.APIServerMounts())):
		cluster := yamlfile.Map("apiVersion", s.Schema(), "kind", "ClusterConfiguration", "kubernetesVersion", "v"+s.Kubernetes.String())
		stage.edit.Configure(cluster, s.Schema())
		text, err = yamlfile.Marshal(cluster)
		return s.Target.fragment, "# A fragment: what kmsctl rollout adds to the ConfigMap kubeadm-config.\n" + text, err
	case node == nil:
		return "", "", nil
	}
	docs := []yamlfile.Draft{applicable(node.Document())}
	name = s.Target.fragment
	switch {
	case node.Installer == deployment.Kops && isToday:
	case node.Installer == deployment.Kops:
		err = s.editKops(docs[0].At("spec"), stage)
	case node.Installer == deployment.ClusterAPI:
		var secrets []yamlfile.Draft
		if !isToday {
			secrets, err = s.editControlPlane(docs[0], stage, r)
		}
		docs = slices.Concat(secrets, s.heldSecrets(docs[0]), docs)
	default:
		if name = "kubeadm.yaml"; !isToday {
			stage.edit.Configure(docs[0], node.APIVersion())
		}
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
	return !s.Target.Kops || s.Today.Config != nil && s.Today.Config.Source.File != nil && !s.Today.Installer.Spec.Get("encryptionConfig").True()
}

type embeddedFile struct {
	NodeFile
	content string
}

// embedded returns the files of a stage that differ from what the installer
// delivers today, and the paths that it no longer needs to.
func (s *stager) embedded(stage *stageFiles) (changed []embeddedFile, dropped []string) {
	for _, d := range stage.installation.deliveries() {
		changed = append(changed, embeddedFile{d.nodeFile(), d.Content})
	}
	for _, f := range stage.installation.NodeFiles() {
		switch f.Name {
		case PodFile:
			changed = append(changed, embeddedFile{f, stage.program})
		case ConfigFile:
			f.Path = s.server.config
			changed = append(changed, embeddedFile{f, stage.config})
		}
	}
	if s.Target.Kops && s.embedsConfig() {
		changed = append(changed, embeddedFile{NodeFile{Path: s.Today.Config.Source.Path}, stage.config})
	}
	if stage.plugin == nil {
		dropped = append(dropped, s.ManifestPath)
	}
	for name, held := range s.Held {
		if _, kept := stage.installation.Delivered[name]; !kept {
			dropped = append(dropped, held.Path)
		}
	}
	return slices.DeleteFunc(changed, func(f embeddedFile) bool {
		return slices.ContainsFunc(s.Today.Installer.Files, func(held deployment.EmbeddedFile) bool {
			return held.Path == f.Path && plan.Same(held.Content, []byte(f.content))
		})
	}), dropped
}
