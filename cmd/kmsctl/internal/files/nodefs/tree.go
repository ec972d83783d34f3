// Package nodefs reads what a control-plane node runs from its file system,
// which may be mounted in a folder.
package nodefs

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// Tree is the folder that holds the node's file system.
type Tree string

// Name returns a path of the node as the user would type it here.
func (t Tree) Name(file string) string { return filepath.Join(string(t), file) }

// Real follows the links in a path as the node would, so never out of the tree.
func (t Tree) Real(file string) string {
	root, err := filepath.Abs(string(t))
	if err == nil {
		if resolved, err := securejoin.SecureJoin(root, file); err == nil {
			return resolved
		}
	}
	return t.Name(path.Join("/", file)) // opening it gives the reason
}

// ReadFile implements deployment.Host.
func (t Tree) ReadFile(file string) ([]byte, error) { return deployment.ReadFile(t.Real(file)) }

// Names implements deployment.Host.
func (t Tree) Names(dir string) []string {
	entries, _ := os.ReadDir(t.Real(dir))
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// OnHost returns the node's path of a file that a process sees.
func OnHost(p *deployment.Process, file string) (string, bool) {
	place, _, mounted := p.Mounts.Resolve(file)
	return place.Path, mounted && place.OnHost() && path.IsAbs(file) && deployment.Known(file)
}

// ManifestsDir returns the folder of static pods: the given one, or the kubelet's.
func (t Tree) ManifestsDir(given string) string {
	var configured string
	data, _ := t.ReadFile("/var/lib/kubelet/config.yaml")
	if docs, err := yamlfile.Parse("", data); err == nil && len(docs) > 0 {
		configured = docs[0].Get("staticPodPath").Text()
	}
	return path.Join("/", cmp.Or(given, configured, releases.ManifestsDir))
}

func (t Tree) input(file string) deployment.Input {
	return deployment.Input{Name: t.Name(file), Path: t.Real(file)}
}

// Load reads the static pods, the units, and the configuration that kube-apiserver names.
func (t Tree) Load(manifests string, options deployment.Options, report *finding.Report) deployment.Result {
	options.Host = t
	var inputs []deployment.Input
	if _, err := os.ReadDir(t.Real(manifests)); errors.Is(err, fs.ErrPermission) {
		inputs = append(inputs, deployment.Input{Name: t.Name(manifests), Path: t.Real(manifests), Named: true})
	}
	for _, name := range t.Names(manifests) {
		in := t.input(path.Join(manifests, name))
		in.Static = true
		if strings.HasPrefix(name, RehearsalPrefix) {
			continue
		}
		if !strings.HasPrefix(name, ".") || strings.HasSuffix(name, ".yaml") {
			inputs = append(inputs, in)
		}
	}
	inputs = append(inputs, t.units()...)

	for _, node := range deployment.Load(inputs, options, new(finding.Report)).Nodes {
		if node.APIServer == nil {
			continue
		}
		flag, _ := node.APIServer.ConfigFlag()
		file, mounted := OnHost(node.APIServer.Process, flag.Text)
		if !mounted {
			continue
		}
		if _, err := t.ReadFile(file); err != nil && !errors.Is(err, fs.ErrPermission) {
			report.Add(finding.Unreadable, finding.Error, flag.Pos, "kube-apiserver cannot read its EncryptionConfiguration: "+err.Error(),
				"put the file at "+file+", or correct the flag")
			continue
		}
		in := t.input(file)
		in.Named = true
		inputs = append(inputs, in)
	}
	return deployment.Load(inputs, options, report)
}

// units returns the services that are enabled or that an administrator wrote.
// The package brings a unit that a node with a static pod never starts.
func (t Tree) units() []deployment.Input {
	local := deployment.UnitDirs[0]
	names := t.Names(local)
	for _, dir := range t.Names(local) {
		if strings.HasSuffix(dir, ".wants") || strings.HasSuffix(dir, ".requires") {
			names = append(names, t.Names(path.Join(local, dir))...)
		}
	}
	slices.Sort(names)
	var inputs []deployment.Input
	for _, name := range slices.Compact(names) {
		i := slices.IndexFunc(deployment.UnitDirs, func(dir string) bool {
			_, err := os.Lstat(filepath.Join(t.Real(dir), name))
			return err == nil
		})
		if i >= 0 && path.Ext(name) == ".service" {
			inputs = append(inputs, t.input(path.Join(deployment.UnitDirs[i], name)))
		}
	}
	return inputs
}

// Merge makes one node of all that runs here. Of copies of a manifest it keeps one.
func Merge(nodes []*deployment.Node) *deployment.Node {
	merged := &deployment.Node{}
	var plugins []*deployment.Plugin
	for _, node := range nodes {
		if node.APIServer != nil && (merged.APIServer == nil || deployment.IsBackup(merged.Source.Path)) || merged.APIServer == nil && len(node.Configs) > 0 {
			merged = node
		}
		plugins = append(plugins, node.Plugins...)
	}
	slices.SortStableFunc(plugins, func(a, b *deployment.Plugin) int { return len(a.Source.Path) - len(b.Source.Path) })
	one := *merged
	one.Plugins = nil
	for _, p := range plugins {
		copies := func(kept *deployment.Plugin) bool { return kept == p || kept.Name() == p.Name() && kept.Pod != p.Pod }
		if !p.Source.Ignored() && !slices.ContainsFunc(one.Plugins, copies) {
			one.Plugins = append(one.Plugins, p)
		}
	}
	return &one
}

// Account returns the fields of a user's line of /etc/passwd, or a group's of /etc/group.
func (t Tree) Account(file, nameOrID string) []string {
	data, _ := t.ReadFile(file)
	for line := range strings.SplitSeq(string(data), "\n") {
		if fields := strings.Split(line, ":"); len(fields) >= 4 && (fields[0] == nameOrID || fields[2] == nameOrID) {
			return fields
		}
	}
	return nil
}
