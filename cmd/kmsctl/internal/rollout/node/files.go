package node

import (
	"errors"
	"path"
	"path/filepath"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// kubeletConfig says where the static pods are.
const kubeletConfig = "/var/lib/kubelet/config.yaml"

var errNoAPIServer = errors.New("found no kube-apiserver among the static pods or systemd units; name only control-plane nodes, and run the script as root")

// files returns, redacted, all that a plan starts from.
func (h Host) files() ([]Copy, error) {
	if h.installed().APIServer == nil {
		return nil, errNoAPIServer
	}
	var copies []Copy
	for _, name := range append(h.ConfigurationPaths(), kubeletConfig) {
		file, err := h.Read(name)
		if err != nil {
			return nil, err
		}
		if file == nil {
			continue
		}
		c := Copy{Path: name, Data: file.Data, Mode: file.Mode, UID: file.UID, GID: file.GID, Redacted: plan.HoldsSecret(file.Data)}
		if c.Redacted {
			c.Data = plan.Redact(file.Data)
		}
		copies = append(copies, c)
	}
	return copies, nil
}

// ConfigurationPaths returns the files that run kube-apiserver and each plugin, and those that they read for encryption.
func (h Host) ConfigurationPaths() []string {
	installed := h.installed()
	var paths []string
	if installed.APIServer != nil {
		paths = h.definition(installed.Source, installed.APIServer.Process)
	}
	if file, found := configPath(installed); found {
		paths = append(paths, file)
	}
	for _, p := range installed.Plugins {
		paths = append(paths, h.definition(p.Source, p.Process)...)
		for _, read := range []string{p.Config.KEKFile, p.Config.RecoveryRecipientsFile, p.Env["AWS_CA_BUNDLE"]} {
			if file, onHost := nodefs.OnHost(p.Process, read); onHost {
				paths = append(paths, file)
			}
		}
		if p.Unit != nil {
			paths = append(paths, p.Unit.EnvironmentFiles()...)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// definition returns a program's manifest, or its unit with the drop-ins.
func (h Host) definition(source deployment.Source, p *deployment.Process) []string {
	root, _ := filepath.Abs(string(h.Tree)) // the node's files were found below it
	file, _ := deployment.Below(root, source.Path)
	paths := []string{path.Join("/", file)}
	for i := 0; p.Unit != nil && i < len(deployment.UnitDirs); i++ {
		dir := path.Join(deployment.UnitDirs[i], path.Base(file)+".d")
		for _, name := range h.Tree.Names(dir) {
			if path.Ext(name) == ".conf" {
				paths = append(paths, path.Join(dir, name))
			}
		}
	}
	return paths
}
