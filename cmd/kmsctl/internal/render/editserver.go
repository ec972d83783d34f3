package render

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
)

// This file says what kube-apiserver needs in each stage.

// server is what a plan needs to know of kube-apiserver.
type server struct {
	// file is its manifest or unit on a node, name is that in a stage's folder,
	// and text is one node's, if it is among today's files.
	file, name, text string
	unit             string
	// editable says that the flags in that file are those in force, and will stay.
	editable         bool
	config           string // the EncryptionConfiguration on the host
	endpoint         string // of the edited socket
	reloads, hasGate bool
	// edit gives it the EncryptionConfiguration and the socket.
	edit plan.Edit
}

const apiServerManifest = "kube-apiserver.yaml"

func (s *stager) readServer() error {
	seen, onHost, configIsMount := s.Today.ConfigPaths()
	v := &s.server
	*v = server{
		file: path.Join(s.ManifestsDir, apiServerManifest), name: apiServerManifest, editable: true, config: cmp.Or(onHost, s.ConfigPath()),
		edit: plan.Edit{Config: cmp.Or(seen, s.ConfigPath()), NewFlag: s.Today.Config == nil},
	}
	v.edit.Kubeadm = s.Target.Kubeadm || s.Today.Installer != nil && s.Today.Installer.Installer == deployment.Kubeadm
	if api := s.Today.APIServer(); api != nil {
		v.hasGate, _ = api.Gate("KMSv1")
		v.reloads = api.Reloads() && !configIsMount && s.Kubernetes.AtLeast(releases.ReloadMetrics)
	} else if !s.Target.Kops {
		s.staged.Warnings = append(s.staged.Warnings, "kube-apiserver is not among the files, so the plan takes it for the static pod "+v.file+
			", which reads "+v.config+"; if it is not, add its manifest or unit to --from")
	}
	if err := s.readServerFile(); err != nil {
		return err
	}

	if v.edit.NewFlag {
		v.edit.Config = s.show("kms-config", v.config)
	}
	for _, rule := range s.Today.Rules {
		if i := slices.IndexFunc(rule.Providers, func(p state.BoundProvider) bool { return p.Socket == s.Edited }); i >= 0 {
			v.endpoint = cmp.Or(v.endpoint, rule.Providers[i].Entry.Get("kms", "endpoint").Text())
		}
	}
	if v.endpoint == "" && s.Route.Final().Rules.Use(s.Edited.Plugin) {
		v.endpoint = "unix://" + s.show("kms-socket", s.Socket)
	}
	if v.edit.Kubeadm && s.Today.Server != nil && !v.edit.Unit {
		v.edit.Kept = s.keptForKubeadm()
	}
	return nil
}

// readServerFile reads kube-apiserver's own manifest or unit, if it is among the files.
func (s *stager) readServerFile() error {
	node, v := s.Today.Server, &s.server
	if node == nil {
		return nil
	}
	if pod := node.APIServer.Pod; pod != nil {
		v.file, v.text = s.Today.ManifestPath(node.Source, s.ManifestsDir, apiServerManifest), current.Text(pod.Node)
		v.edit.Kubeadm = v.edit.Kubeadm || current.WrittenByKubeadm(pod)
		return nil
	}
	text, err := deployment.ReadFile(node.Source.Path)
	if err != nil {
		return err
	}
	v.file, v.text, v.edit.Unit = current.UnitPath(node.Source), string(text), true
	v.name, v.unit = path.Base(v.file), path.Base(v.file)

	var obstacle error
	if dropIn := node.APIServer.Pos.File; path.Ext(dropIn) != ".service" {
		obstacle = fmt.Errorf("%s: this drop-in sets kube-apiserver's command, so an edit of the unit would have no effect; "+
			"first move that ExecStart into %s on every node", dropIn, current.OwnUnitPath(node.Source))
	} else if v.file != current.OwnUnitPath(node.Source) {
		obstacle = fmt.Errorf("%s is not the administrator's own unit, so an upgrade or a reboot would undo an edit and strand the Secrets; "+
			"first copy it to %s on every node", v.file, current.OwnUnitPath(node.Source))
	}
	if v.edit.NewFlag && s.lastStep() > 0 {
		return obstacle
	}
	// A unit may take its flags from elsewhere too, and is then left alone.
	v.editable = obstacle == nil && strings.Contains(v.text, v.edit.Config)
	return nil
}

// show returns the path at which kube-apiserver is to see a file of the host, by its
// manifest and by what its installer would write in that one's place. It adds a mount if need be.
func (s *stager) show(name, file string) string {
	var mounts deployment.Mounts
	if api := s.Today.APIServer(); api != nil {
		mounts = api.Mounts
	}
	place := deployment.Place{Path: file}
	located, _ := mounts.Locate(place)
	for _, at := range []string{file, located} {
		sees := func(mounts deployment.Mounts) bool {
			there, _, mounted := mounts.Resolve(at)
			return mounted && there.Canonical() == place.Canonical()
		}
		if s.Target.Kops || sees(mounts) && (s.Today.Installer == nil || sees(s.Today.Installer.APIServer.Mounts)) {
			return at
		}
	}
	s.server.edit.Mounts = append(s.server.edit.Mounts, plan.Mount{Name: name, Path: path.Dir(file)})
	return file
}

// keptForKubeadm returns what the manifest has today that the configuration and its providers rely on.
func (s *stager) keptForKubeadm() *plan.Kept {
	kept := &plan.Kept{KMSv1Gate: s.server.hasGate}
	keep := func(name, file string) {
		_, mount, mounted := s.Today.APIServer().Mounts.Resolve(file)
		known := slices.ContainsFunc(kept.Volumes, func(v plan.Volume) bool { return v.MountPath == mount.Path })
		if mounted && mount.Source.OnHost() && !known {
			kept.Volumes = append(kept.Volumes, plan.Volume{Name: name, HostPath: mount.Source.Path, MountPath: mount.Path, Type: mount.Type})
		}
	}
	keep("kms-config", s.server.edit.Config)
	endpoints := []string{s.server.endpoint}
	if s.Today.Config != nil {
		for _, provider := range s.Today.Config.Rules.KMS() {
			endpoints = append(endpoints, provider.Endpoint)
		}
	}
	for _, endpoint := range endpoints {
		if socket, err := encconfig.SocketOf(endpoint); err == nil {
			keep("kms-socket", socket)
		}
	}
	return kept
}

func (s *stager) todaysServer(stage *stageFiles) {
	config := plan.File{Path: s.server.config, Absent: true}
	stage.edit.Unit = s.server.edit.Unit
	if s.Today.Config != nil {
		stage.config = current.Text(s.Today.Config.Node)
		config = heldFile(ConfigFile, s.server.config, stage.config)
		// A stage that leaves kube-apiserver alone has this edit too.
		stage.edit.Config, stage.edit.Kubeadm, stage.edit.Kept = s.server.edit.Config, s.server.edit.Kubeadm, s.server.edit.Kept
	}
	stage.APIServer = plan.Component{Files: s.serverFiles(config, stage.edit), Unit: s.server.unit}
}

func (s *stager) serverFiles(config plan.File, edit plan.Edit) []plan.File {
	if !s.server.editable {
		return []plan.File{config}
	}
	return []plan.File{config, {Path: s.server.file, Edit: &edit}}
}

func (s *stager) changeServer(stage, before *stageFiles) (err error) {
	rules := stage.step.Rules
	if stage.config, err = s.encryptionConfig(rules); err != nil {
		return err
	}
	if rules.SameProviders(before.step.Rules) {
		if !plan.Same([]byte(stage.config), []byte(before.config)) { // else the stage's has the mark of a read stage
			stage.config = before.config
		}
		stage.edit, stage.APIServer = before.edit, before.APIServer
		stage.APIServer.Restart = plan.Unchanged
		return nil
	}
	file := NodeFile{Name: ConfigFile, Path: s.server.config, Mode: "0600", Group: "root"}
	if s.Group != "" {
		file.Mode, file.Group = "0640", s.Group
	}
	config, err := s.newFile(file, stage.config, before.config)
	if err != nil {
		return err
	}
	config.Secret = config.Secret || before.APIServer.Files[0].Secret // a node may be given it in place of today's

	edit := s.server.edit
	edit.DropKMSv1Gate = s.server.hasGate && s.server.editable && rules.Count(encconfig.KMSv1) == 0 && before.step.Rules.Count(encconfig.KMSv1) > 0
	restart := plan.ByKubelet
	switch {
	case s.server.reloads && !edit.DropKMSv1Gate && slices.Equal(edit.Mounts, before.edit.Mounts):
		edit, restart = before.edit, plan.ByReload
	case edit.Unit:
		restart = plan.BySystemd
	default:
		edit.Exclude = excludedChecks(rules.Count(encconfig.KMSv1, encconfig.KMSv2))
		edit.ExcludeFromLivez = s.Kubernetes.Before(releases.LivezIgnoresKMS)
		edit.Revision = revision(plan.Digest([]byte(s.server.text)), before.edit.Revision, before.Config, config.Digest)
	}
	stage.edit = edit
	stage.APIServer = plan.Component{Files: s.serverFiles(config, edit), Restart: restart, Unit: s.server.unit, Revision: edit.Revision}
	return nil
}
