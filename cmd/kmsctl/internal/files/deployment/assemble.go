package deployment

import (
	"cmp"
	"path"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// assemble shares out what the files hold among the API servers that they
// describe, by how near the files lie, so that one tree can hold many clusters.
func (l *loader) assemble() []*Node {
	l.unmarkAppliedFolders()
	nodes := l.loose.nodes
	near := l.countNodes(nodes)
	plugins := groupByFolder(near, l.loose.plugins, func(p *Plugin) Source { return p.Source })
	configs := groupByFolder(near, l.loose.configs, func(c *EncryptionConfig) Source { return c.Source })
	pods := groupByFolder(near, l.loose.pods, func(p *Pod) Source { return p.Source })
	objects := groupByFolder(near, l.loose.objects, func(o Object) Source { return o.Source })

	usedPlugins, usedConfigs := map[*Plugin]bool{}, map[*EncryptionConfig]bool{}
	for _, node := range nodes {
		node.Objects = objects.all(node.Source)
		embedded := l.finish(node)
		node.Objects = append(node.Objects, embedded.objects...)
		node.Pods = embedded.pods
		if node.Plugins = append(node.Plugins, embedded.plugins...); len(node.Plugins) == 0 || node.Source.Static {
			node.Plugins, node.Pods = append(node.Plugins, plugins.nearest(node.Source)...), append(node.Pods, pods.all(node.Source)...)
		}
		// kops takes the configuration from its secret store, not from an asset.
		if node.Configs = embedded.configs; len(node.Configs) == 0 || node.Spec.Get("encryptionConfig").True() && len(configs.nearest(node.Source)) > 0 {
			node.Configs = configs.nearest(node.Source)
		}
		node.Configs = inUse(node)
		l.dropAmbiguous(node, len(nodes))
		mark(usedPlugins, node.Plugins)
		mark(usedConfigs, node.Configs)
		mark(usedConfigs, copiesOf(embedded.configs, configs.nearest(node.Source)))
	}
	return append(nodes, l.withoutAPIServer(
		slices.DeleteFunc(slices.Clone(l.loose.plugins), func(p *Plugin) bool { return usedPlugins[p] }),
		slices.DeleteFunc(slices.Clone(l.loose.configs), func(c *EncryptionConfig) bool { return usedConfigs[c] }),
	)...)
}

// dropAmbiguous leaves loose files that may be any node's to be checked on their own.
func (l *loader) dropAmbiguous(node *Node, nodes int) {
	const note = "%s: not checked against any of the %d %s beside it; give each cluster a folder of its own"
	if len(node.Configs) > maxCandidates && node.Configs[0].Source.File == nil {
		l.report.Notef(note, node.File(), len(node.Configs), "EncryptionConfigurations")
		node.Configs = nil
	}
	if len(node.Plugins) > maxCandidates && node.Plugins[0].Source.File == nil && nodes > 1 {
		l.report.Notef(note, node.File(), len(node.Plugins), "plugins")
		node.Plugins = nil
	}
}

// copiesOf returns the loose configurations that say the same as an embedded one.
func copiesOf(embedded, loose []*EncryptionConfig) []*EncryptionConfig {
	if len(embedded) != 1 || len(loose) > maxCandidates {
		return nil
	}
	text := func(c *EncryptionConfig) string {
		text, _ := yamlfile.Marshal(c.Draft().Bare()) // what was parsed can be written
		return text
	}
	return slices.DeleteFunc(slices.Clone(loose), func(c *EncryptionConfig) bool { return text(c) != text(embedded[0]) })
}

func mark[T comparable](set map[T]bool, items []T) {
	for _, item := range items {
		set[item] = true
	}
}

// finish decides the node's version, and reads the files that its installer writes.
func (l *loader) finish(node *Node) parts {
	if node.Installer == ClusterAPI && node.Kubernetes.IsZero() {
		for _, cluster := range node.ObjectsOf("Cluster") {
			if version, err := releases.ParseVersion(cluster.Get("spec", "topology", "version").Text()); err == nil {
				node.Kubernetes = version
			}
		}
	}
	if given := l.options.Kubernetes; !given.IsZero() {
		if !node.Kubernetes.IsZero() && node.Kubernetes.Short() != given.Short() {
			l.report.Notef("%s: says Kubernetes %s, and was checked for %s", node.File(), node.Kubernetes.Short(), given.Short())
		}
		node.Kubernetes = given
	}
	switch node.Installer {
	case Kops:
		return l.finishKops(node)
	case Kubeadm, ClusterAPI:
		return l.finishKubeadm(node)
	}
	node.APIServer.MountsPos = node.APIServer.Pos
	if mounts := node.APIServer.Container.Get("volumeMounts"); mounts.Exists() {
		node.APIServer.MountsPos = mounts.Pos()
	}
	return l.readProjectedConfig(node)
}

// inUse narrows several configurations to those that kube-apiserver's flag can mean.
func inUse(node *Node) []*EncryptionConfig {
	flag, _ := node.APIServer.ConfigFlag()
	place, _, _ := node.APIServer.Mounts.Resolve(flag.Text)
	wanted := cmp.Or(place.Path, flag.Text)
	for _, matches := range []func(string) bool{
		func(file string) bool { return file == wanted },
		func(file string) bool { return path.Base(file) == path.Base(wanted) },
		func(file string) bool { return !IsBackup(file) },
	} {
		found := slices.DeleteFunc(slices.Clone(node.Configs), func(c *EncryptionConfig) bool { return !matches(c.Source.Path) })
		if len(found) > 0 {
			return found
		}
	}
	return node.Configs
}

// IsBackup reports whether a file's name is that of a copy that an editor or a person left.
func IsBackup(file string) bool {
	return !slices.Contains(append([]string{"", ".json", ".conf"}, yamlExtensions...), extension(file))
}

// withoutAPIServer makes nodes of the files that no API server took: one for
// each configuration, and one for each folder of the plugins that are left.
func (l *loader) withoutAPIServer(plugins []*Plugin, configs []*EncryptionConfig) []*Node {
	var nodes []*Node
	byDir := map[string]*Node{}
	in := func(source Source) *Node {
		if byDir[source.dir] == nil {
			byDir[source.dir] = &Node{Kubernetes: l.options.Kubernetes, Source: source}
			nodes = append(nodes, byDir[source.dir])
		}
		return byDir[source.dir]
	}
	for _, config := range configs {
		delete(byDir, config.Source.dir) // each is a node of its own
		node := in(config.Source)
		node.Configs = append(node.Configs, config)
	}
	nearby, used := groupByFolder(l.countNodes(nodes), plugins, func(p *Plugin) Source { return p.Source }), map[*Plugin]bool{}
	for _, node := range nodes {
		node.Plugins = nearby.nearest(node.Source)
		l.dropAmbiguous(node, len(nodes))
		mark(used, node.Plugins)
	}
	clear(byDir)
	for _, plugin := range plugins {
		if !used[plugin] {
			node := in(plugin.Source)
			node.Plugins = append(node.Plugins, plugin)
		}
	}
	near := l.countNodes(nodes)
	pods := groupByFolder(near, l.loose.pods, func(p *Pod) Source { return p.Source })
	objects := groupByFolder(near, l.loose.objects, func(o Object) Source { return o.Source })
	for _, node := range nodes {
		node.Pods, node.Objects = pods.all(node.Source), objects.all(node.Source)
	}
	return nodes
}

// unmarkAppliedFolders corrects Source.Static. Load takes any folder called
// manifests for the kubelet's, but one with a Deployment or the like is for kubectl apply.
func (l *loader) unmarkAppliedFolders() {
	applied := map[string]bool{}
	for _, pod := range l.loose.pods {
		applied[pod.Source.dir] = applied[pod.Source.dir] || !pod.Bare()
	}
	unmark := func(s *Source) {
		if applied[s.dir] && !s.OnNode() && l.options.Host == nil {
			s.Static = false
		}
	}
	for _, pod := range l.loose.pods {
		unmark(&pod.Source)
	}
	for _, plugin := range l.loose.plugins {
		unmark(&plugin.Source)
	}
}
