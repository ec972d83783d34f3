package nodefs

import (
	"path"
	"path/filepath"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
)

// ConfigurationPaths returns the files that run kube-apiserver and each plugin,
// and those that they read for encryption. The node must come from Load.
func (t Tree) ConfigurationPaths(installed *deployment.Node) []string {
	var paths []string
	addRead := func(p *deployment.Process, read string) {
		if file, onHost := OnHost(p, read); onHost && read != "" {
			paths = append(paths, file)
		}
	}
	if server := installed.APIServer; server != nil {
		paths = t.definition(installed.Source, server.Process)
		flag, _ := server.ConfigFlag()
		addRead(server.Process, flag.Text)
	}
	for _, p := range installed.Plugins {
		paths = append(paths, t.definition(p.Source, p.Process)...)
		for _, read := range []string{p.Config.KEKFile, p.Config.RecoveryRecipientsFile, p.Env["AWS_CA_BUNDLE"]} {
			addRead(p.Process, read)
		}
		if p.Unit != nil {
			paths = append(paths, p.Unit.EnvironmentFiles()...)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// definition returns a program's manifest, or its unit with the drop-ins.
func (t Tree) definition(source deployment.Source, p *deployment.Process) []string {
	root, _ := filepath.Abs(string(t)) // the node's files were found below it
	file, _ := deployment.Below(root, source.Path)
	paths := []string{path.Join("/", file)}
	for i := 0; p.Unit != nil && i < len(deployment.UnitDirs); i++ {
		dir := path.Join(deployment.UnitDirs[i], path.Base(file)+".d")
		for _, name := range t.Names(dir) {
			if path.Ext(name) == ".conf" {
				paths = append(paths, path.Join(dir, name))
			}
		}
	}
	return paths
}
