package render

import (
	"cmp"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/route"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/today"
)

// This file makes a stage's EncryptionConfiguration, and says what else kube-apiserver needs.

// server is what a plan needs to know of kube-apiserver.
type server struct {
	// file is its manifest or unit on a node, name is that in a stage's folder,
	// and text is one node's, if it is among today's files.
	file, name, text string
	unit             string
	config           string // the EncryptionConfiguration on the host
	endpoint         string
	reloads, hasGate bool
	// edit gives it the EncryptionConfiguration and the socket.
	edit plan.Edit
}

const apiServerManifest = "kube-apiserver.yaml"

func (s *stager) readServer() error {
	seen, onHost, configIsMount := s.now.ConfigPaths()
	api, node := s.now.APIServer(), s.now.Server
	v := server{
		file: path.Join(s.manifestsDir(), apiServerManifest), name: apiServerManifest, config: cmp.Or(onHost, s.ConfigPath()), endpoint: s.now.Endpoint,
		edit: plan.Edit{Config: cmp.Or(seen, s.ConfigPath()), NewFlag: s.now.Config == nil},
	}
	v.edit.Kubeadm = s.target.Kubeadm || s.now.Installer != nil && s.now.Installer.Installer == deployment.Kubeadm
	var mounts deployment.Mounts
	if api != nil {
		mounts = api.Mounts
		v.hasGate, _ = api.Gate("KMSv1")
		v.reloads = api.Reloads() && !configIsMount && s.Kubernetes.AtLeast(releases.ReloadMetrics)
	} else if !s.target.Kops {
		s.warnings = append(s.warnings, "kube-apiserver is not among the files, so the plan takes it for the static pod "+v.file+
			", which reads "+v.config+"; if it is not, add its manifest or unit to --from")
	}
	switch {
	case node == nil:
	case api.Pod != nil:
		v.file, v.text = s.now.ManifestPath(node.Source, s.manifestsDir(), apiServerManifest), today.Text(api.Pod.Node)
		v.edit.Kubeadm = v.edit.Kubeadm || strings.Contains(v.text, "kubeadm.kubernetes.io/")
	default:
		text, err := deployment.ReadFile(node.Source.Path)
		if err != nil {
			return err
		}
		v.file, v.text, v.edit.Unit = today.UnitPath(node.Source), string(text), true
		v.name, v.unit = path.Base(v.file), path.Base(v.file)
	}

	// show returns the path at which kube-apiserver is to see a file of the host,
	// by its manifest and by what its installer would write in that one's place.
	show := func(name, file string) string {
		place := deployment.Place{Path: file}
		located, _ := mounts.Locate(place)
		for _, at := range []string{file, located} {
			sees := func(mounts deployment.Mounts) bool {
				there, _, mounted := mounts.Resolve(at)
				return mounted && there.Canonical() == place.Canonical()
			}
			if s.target.Kops || sees(mounts) && (s.now.Installer == nil || sees(s.now.Installer.APIServer.Mounts)) {
				return at
			}
		}
		v.edit.Mounts = append(v.edit.Mounts, plan.Mount{Name: name, Path: path.Dir(file)})
		return file
	}
	if v.edit.NewFlag {
		v.edit.Config = show("kms-config", v.config)
	}
	if v.endpoint == "" {
		v.endpoint = "unix://" + show("kms-socket", s.Socket)
	}
	s.server = v
	return nil
}

func (s *stager) todaysServer(stage *stageFiles) {
	config := plan.File{Path: s.server.config, Absent: true}
	if s.now.Config != nil {
		stage.config, stage.edit.Config = today.Text(s.now.Config.Node), s.server.edit.Config
		config = s.heldFile(ConfigFile, s.server.config, stage.config)
		config.Secret = s.configIsSecret()
	}
	stage.edit.Unit = s.server.edit.Unit
	stage.APIServer = plan.Component{Files: s.serverFiles(config, stage.edit), Unit: s.server.unit}
}

// configIsSecret also counts a key that is only left in a comment.
func (s *stager) configIsSecret() bool {
	if s.now.Config == nil {
		return false
	}
	text := today.Text(s.now.Config.Node)
	return s.holdsSecret(text) || strings.Contains(text, "secret:")
}

func (s *stager) serverFiles(config plan.File, edit plan.Edit) []plan.File {
	// A unit may take its flags from elsewhere, and is then left alone.
	if edit.Unit && !s.server.edit.NewFlag && !strings.Contains(s.server.text, s.server.edit.Config) {
		return []plan.File{config}
	}
	return []plan.File{config, {Path: s.server.file, Edit: &edit}}
}

func countProviders(rules []route.Rule, kinds ...string) (count int) {
	for _, rule := range rules {
		for _, provider := range rule.Providers {
			if slices.Contains(kinds, provider.Kind) {
				count++
			}
		}
	}
	return count
}

func (s *stager) changeServer(stage, before *stageFiles) (err error) {
	rules := stage.step.Rules
	if route.SameRules(rules, before.step.Rules) {
		stage.config, stage.edit, stage.APIServer = before.config, before.edit, before.APIServer
		stage.APIServer.Restart = plan.Unchanged
		return nil
	}
	if stage.config, err = s.encryptionConfig(stage.step); err != nil {
		return err
	}
	file := NodeFile{Name: ConfigFile, Path: s.server.config, Mode: "0600", Group: "root"}
	if s.Group != "" {
		file.Mode, file.Group = "0640", s.Group
	}
	config, err := s.newFile(file, stage.config, before.config)
	if err != nil {
		return err
	}
	config.Secret = s.configIsSecret()

	edit := s.server.edit
	edit.DropKMSv1Gate = s.server.hasGate && countProviders(rules, plan.KMSv1) == 0 && countProviders(before.step.Rules, plan.KMSv1) > 0
	restart := plan.ByKubelet
	switch {
	case s.server.reloads && !edit.DropKMSv1Gate && reflect.DeepEqual(edit.Mounts, before.edit.Mounts):
		edit, restart = before.edit, plan.ByReload
	case edit.Unit:
		restart = plan.BySystemd
	default:
		edit.Exclude = excludedChecks(countProviders(rules, plan.KMSv1, plan.KMSv2))
		edit.ExcludeFromLivez = s.Kubernetes.Before(releases.LivezIgnoresKMS)
		edit.Revision = revision(plan.Digest([]byte(s.server.text)), before.edit.Revision, before.Config, plan.Digest([]byte(stage.config)))
	}
	stage.edit = edit
	stage.APIServer = plan.Component{Files: s.serverFiles(config, edit), Restart: restart, Unit: s.server.unit, Revision: edit.Revision}
	return nil
}

// encryptionConfig leaves out today's comments, in which an old key may linger.
func (s *stager) encryptionConfig(step route.Step) (string, error) {
	config := yamlfile.Map("apiVersion", "apiserver.config.k8s.io/v1", "kind", "EncryptionConfiguration")
	for i, rule := range step.Rules {
		entry := yamlfile.Map()
		for _, resource := range rule.Resources {
			entry.Append("resources", yamlfile.Text(resource))
		}
		for j, provider := range rule.Providers {
			switch {
			case provider.New:
				entry.Append("providers", yamlfile.Map().Set("kms", s.kmsProvider(provider)))
			case provider.Kind != plan.Identity:
				entry.Append("providers", provider.Entry.Draft().Bare())
			case j == 0 && s.final().Rules[i].Providers[0].Kind != plan.Identity:
				entry.Append("providers", yamlfile.Map().Set(plan.Identity, yamlfile.Map().WithComment(plan.ReadStageComment)))
			default:
				entry.Append("providers", yamlfile.Map().Set(plan.Identity, yamlfile.Map()))
			}
		}
		config.Append("resources", entry)
	}
	return yamlfile.Marshal(config)
}

// kmsProvider takes its settings from the provider that it replaces.
func (s *stager) kmsProvider(provider route.Provider) yamlfile.Draft {
	kms, replaced := yamlfile.Map(), provider.Entry.Get("kms")
	if provider.Kind == plan.KMSv2 {
		kms.Set("apiVersion", yamlfile.Text("v2"))
	}
	kms.Set("name", yamlfile.Text(provider.Name)).Set("endpoint", yamlfile.Text(s.server.endpoint))
	if size := replaced.Get("cachesize"); size.Exists() && provider.Kind == plan.KMSv1 {
		kms.Set("cachesize", size.Draft().Bare())
	}
	return kms.Set("timeout", yamlfile.Text(cmp.Or(replaced.Get("timeout").Text(), "3s")))
}
