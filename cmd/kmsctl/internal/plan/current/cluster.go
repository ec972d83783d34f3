// Package current works out, from a deployment's files, the one state that a plan
// starts from. It refuses files that leave a doubt about it.
package current

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
)

// Cluster is a control plane whose nodes all run alike.
type Cluster struct {
	Kubernetes releases.Version // zero if the files do not say
	// Installer is the node that an installer's document describes, and Server
	// the one of kube-apiserver's own manifest or unit. Either may be nil.
	Installer, Server *deployment.Node

	Config *deployment.EncryptionConfig // nil if there is none
	Rules  state.BoundRules

	// Plugins holds each by the name that Rules have for it.
	Plugins map[string]*deployment.Plugin
	// Socket is the one that a command line's --key is about: the one that serves
	// Secrets, or else any rule, or else the only one. It is zero if there is no plugin.
	Socket state.Socket

	// Findings are what check says of the files.
	Findings []finding.Finding

	inputs []deployment.Input
	host   deployment.Host
}

// ErrNoCluster says that the files do not describe a control plane at all.
var ErrNoCluster = errors.New("--from names neither kube-apiserver's manifest or unit, nor an installer's file, nor an EncryptionConfiguration")

// Read reads the files as check does.
func Read(inputs []deployment.Input, options deployment.Options) (*Cluster, error) {
	c := &Cluster{inputs: inputs, host: hostOf(inputs)}
	options.Host = c.host
	var report finding.Report
	loaded := deployment.Load(inputs, options, &report)
	if len(loaded.Unread) > 0 {
		return nil, fmt.Errorf("a plan needs all of today's files: %w", loaded.Unread[0])
	}
	check.Run(loaded, options, &report)
	c.Findings = report.Findings
	nodes, err := running(loaded)
	if err != nil {
		return nil, err
	}
	for _, read := range []func([]*deployment.Node) error{c.readServers, c.readConfig, c.readPlugins} {
		if err := read(nodes); err != nil {
			return nil, err
		}
	}
	return c, c.readRules()
}

// running leaves out a package's unit that an administrator's overrides, and the
// copies of pods that lie outside a manifests folder, as those that kubeadm keeps
// of each upgrade do. It refuses a copy within one.
func running(loaded deployment.Result) ([]*deployment.Node, error) {
	static := map[string]*deployment.Pod{}
	for _, pod := range loaded.Pods {
		if !pod.Source.Static || pod.Source.Ignored() {
			continue
		}
		if first := static[pod.ID()]; first != nil && path.Dir(first.Source.Path) == path.Dir(pod.Source.Path) {
			return nil, fmt.Errorf("%s and %s both hold pod %s, and the kubelet may run either; first move the copy out of that folder on every node",
				first.Pos().File, pod.Pos().File, pod.ID())
		}
		static[pod.ID()] = pod
	}
	isCopy := func(pod *deployment.Pod) bool { return pod != nil && !pod.Source.Static && static[pod.ID()] != nil }
	nodes := slices.DeleteFunc(loaded.Nodes, func(node *deployment.Node) bool { return node.APIServer != nil && isCopy(node.APIServer.Pod) })
	nodes = withoutSpareKubeadmFiles(nodes)
	ownUnits := map[string]bool{}
	for _, node := range nodes {
		for _, plugin := range node.Plugins {
			ownUnits[UnitPath(plugin.Source)] = plugin.Unit != nil
		}
	}
	for _, node := range nodes {
		node.Plugins = slices.DeleteFunc(slices.Clone(node.Plugins), func(plugin *deployment.Plugin) bool {
			own := OwnUnitPath(plugin.Source)
			return isCopy(plugin.Pod) || UnitPath(plugin.Source) != own && ownUnits[own]
		})
	}
	return nodes, nil
}

// withoutSpareKubeadmFiles leaves out a ClusterConfiguration that is a backup or
// says nothing of kube-apiserver, as kubespray's list of images, if there is a better one.
func withoutSpareKubeadmFiles(nodes []*deployment.Node) []*deployment.Node {
	isKubeadm := func(node *deployment.Node) bool { return node.Installer == deployment.Kubeadm }
	isBackup := func(node *deployment.Node) bool { return deployment.IsBackup(node.Source.Path) }
	isSilent := func(node *deployment.Node) bool { return !node.Spec.Has("apiServer") }
	for _, isSpare := range []func(*deployment.Node) bool{isBackup, isSilent} {
		kept := slices.DeleteFunc(slices.Clone(nodes), func(node *deployment.Node) bool { return isKubeadm(node) && isSpare(node) })
		if slices.ContainsFunc(kept, isKubeadm) {
			nodes = kept
		}
	}
	return nodes
}

// hostOf returns the node's file system, if the files are one node's and hold
// a unit, whose drop-ins and environment lie elsewhere in it.
func hostOf(inputs []deployment.Input) deployment.Host {
	var roots []string
	for _, in := range inputs {
		if root, _, ok := splitUnitPath(absolute(in.Name)); ok && !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	if len(roots) != 1 {
		return nil
	}
	return nodefs.Tree(cmp.Or(roots[0], "/"))
}

func splitUnitPath(file string) (root, onNode string, ok bool) {
	for _, dir := range deployment.UnitDirs {
		if root, ok := strings.CutSuffix(path.Dir(file), dir); ok && path.Ext(file) == ".service" {
			return root, path.Join(dir, path.Base(file)), true
		}
	}
	return "", "", false
}

// APIServer returns kube-apiserver as it runs, or nil if the files do not say.
func (c *Cluster) APIServer() *deployment.APIServer {
	if node := cmp.Or(c.Server, c.Installer); node != nil {
		return node.APIServer
	}
	return nil
}

const sameOnEveryNode = "a plan starts from nodes that are alike, so first finish or undo the change that is under way, or name one cluster's files"

func (c *Cluster) readServers(nodes []*deployment.Node) error {
	for _, node := range nodes {
		if node.APIServer == nil {
			continue
		}
		if c.Kubernetes.IsZero() || !node.Kubernetes.IsZero() && node.Kubernetes.Before(c.Kubernetes) {
			c.Kubernetes = node.Kubernetes
		}
		switch {
		case node.Installer != deployment.Direct && c.Installer != nil:
			return fmt.Errorf("%s and %s each describe a cluster; name one cluster's files", c.Installer.File(), node.File())
		case node.Installer != deployment.Direct:
			c.Installer = node
		case c.Server == nil:
			c.Server = node
		case configFlag(node.APIServer) != configFlag(c.Server.APIServer):
			return fmt.Errorf("%s and %s differ in --encryption-provider-config; %s", c.Server.File(), node.File(), sameOnEveryNode)
		}
	}
	if server := c.APIServer(); server != nil && !server.AllKnown() && configFlag(server) == "" {
		return fmt.Errorf("%s: some of kube-apiserver's flags are filled in elsewhere, and may name an EncryptionConfiguration; "+
			"run this on a node, with the unit at its own path", server.Pos)
	}
	return nil
}

func configFlag(server *deployment.APIServer) string {
	flag, _ := server.ConfigFlag()
	return flag.Text
}

// ConfigPaths returns the EncryptionConfiguration's path as kube-apiserver sees it and on
// the host, and whether the file itself is the mount. Both are empty if there is no such flag.
func (c *Cluster) ConfigPaths() (seen, onHost string, isMount bool) {
	if c.APIServer() == nil {
		return "", "", false
	}
	seen = configFlag(c.APIServer())
	place, mount, _ := c.APIServer().Mounts.Resolve(seen)
	if seen == "" || !place.OnHost() {
		return seen, "", false
	}
	return seen, place.Path, mount.Path == seen
}

func (c *Cluster) readConfig(nodes []*deployment.Node) error {
	for _, node := range nodes {
		for _, config := range node.Configs {
			switch {
			case node.APIServer == nil && (c.APIServer() != nil || deployment.IsBackup(config.Source.Path)): // a copy that nothing uses
			case c.Config == nil:
				c.Config = config
			case !same(config.Node, c.Config.Node):
				return fmt.Errorf("the EncryptionConfigurations %s and %s differ; %s", c.Config.Pos().File, config.Pos().File, sameOnEveryNode)
			}
		}
	}
	switch seen, onHost, _ := c.ConfigPaths(); {
	case c.APIServer() == nil && c.Config == nil:
		return ErrNoCluster
	case c.APIServer() == nil:
	case seen != "" && c.Config == nil:
		return fmt.Errorf("kube-apiserver reads %s, which is not among the files, and a plan without its providers would lose data; add it to --from", seen)
	case seen == "" && c.Config != nil:
		return fmt.Errorf("kube-apiserver has no --encryption-provider-config, yet %s is among the files; leave it out if it is not in use, "+
			"and otherwise name the files as they are on a node", c.Config.Pos().File)
	case seen != "" && (onHost == "" || !deployment.Known(seen)):
		return fmt.Errorf("%s: the files do not show where on the host the EncryptionConfiguration is; give kube-apiserver its absolute path, in a hostPath mount",
			c.APIServer().Pos)
	}
	return nil
}

// Text returns a document as a file of its own.
func Text(doc yamlfile.Node) string {
	text, _ := yamlfile.Marshal(doc.Draft()) // what was parsed can be written
	return text
}

func same(a, b yamlfile.Node) bool { return plan.Same([]byte(Text(a)), []byte(Text(b))) }
