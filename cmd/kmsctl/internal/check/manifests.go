package check

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
)

// placement finds files that are not where their reader looks, and two plugins on one socket.
func (c *checker) placement() {
	listening := map[deployment.Place]*deployment.Plugin{}
	for _, p := range c.Plugins {
		file := p.Source.File
		switch {
		case p.Source.Ignored():
			if len(c.plugins) == 0 {
				c.Add(finding.StrayManifest, finding.Error, p.Pod.Pos(), "the kubelet passes over "+path.Base(p.Source.Path)+", whose name starts with a dot", "rename the file")
			}
			continue
		case p.Pod != nil && file != nil && !p.Source.Static && !strings.Contains(c.Scripts, path.Base(file.Path)):
			c.Add(finding.StrayManifest, finding.ErrorIf(!c.ownManifestsDir(file.Path)), file.Entry.Get("path").Pos(),
				"the plugin's manifest is written to "+file.Path+", where the kubelet does not look",
				"set path: "+releases.ManifestsDir+"/aws-encryption-provider.yaml")
		}
		for _, socket := range p.Sockets {
			switch first, taken := listening[socket.Place.Canonical()]; {
			case !taken:
				listening[socket.Place.Canonical()] = p
			case socket.Mounted && p.Pod != nil && first.Pod == p.Pod && !p.Source.Static:
				c.Add(finding.SocketMismatch, finding.Error, socket.Pos,
					fmt.Sprintf("the containers %s and %s both listen on %s", first.Container.Get("name").Text(), p.Container.Get("name").Text(), socket.Place),
					"give each a --listen of its own, as its provider's endpoint has it")
			case socket.Mounted && p.Source.Static && onSameNode(p.Source, first.Source) && (first.Name() != p.Name() || first.Pod == p.Pod):
				c.Add(finding.StrayManifest, finding.Error, socket.Pos,
					fmt.Sprintf("%s and %s (%s) both run, and both listen on %s", p.Name(), first.Name(), first.Pos, socket.Place),
					"move one manifest out of the folder, or give each plugin a socket of its own")
			}
		}
	}
	for _, config := range c.Configs {
		if config.Source.OnNode() && !config.Source.Ignored() {
			c.Add(finding.StrayManifest, finding.Warning, config.Pos(), "the EncryptionConfiguration is in the manifests folder, where the kubelet tries to run it as a pod",
				"move it to a folder of its own, such as /etc/kubernetes/kms")
		}
	}
	if c.Installer != deployment.Direct {
		strayCopies(slices.DeleteFunc(slices.Clone(c.Pods), func(p *deployment.Pod) bool { return p.Source.File == nil }), c.Report)
	}
}

// ownManifestsDir reports whether the installer may point the kubelet at a file's folder.
func (c *checker) ownManifestsDir(file string) bool {
	dir := path.Dir(file)
	return strings.Contains(c.Scripts, dir) || c.Spec.Get("masterKubelet", "podManifestPath").Or(c.Spec.Get("kubelet", "podManifestPath")).Text() == dir
}

// strayCopies finds the files in a manifests folder that the kubelet reads by surprise.
func strayCopies(pods []*deployment.Pod, report *finding.Report) {
	pods = slices.DeleteFunc(slices.Clone(pods), func(p *deployment.Pod) bool { return !p.Bare() || p.Source.Ignored() })
	// Of two copies, blame the one that looks like a backup, or has the longer name.
	rank := func(p *deployment.Pod) int {
		if deployment.IsBackup(p.Source.Path) {
			return 1000 + len(p.Source.Path)
		}
		return len(p.Source.Path)
	}
	slices.SortStableFunc(pods, func(a, b *deployment.Pod) int { return rank(a) - rank(b) })

	const fix = "move it out of the folder; a name that starts with a dot also hides it"
	byName, byFile := map[string]*deployment.Pod{}, map[string]*deployment.Pod{}
	for _, pod := range pods {
		source, name := pod.Source, path.Base(pod.Source.Path)
		key := path.Dir(source.Path) + " " + pod.ID()
		first, backup := byName[key], deployment.IsBackup(name)
		switch earlier := byFile[source.Path]; {
		case first != nil && first.Source.Path != source.Path && (source.Static || backup):
			report.Add(finding.StrayManifest, finding.Warning, pod.Pos(),
				fmt.Sprintf("%s holds pod %s, as %s does; in a manifests folder the kubelet reads both, and may run the wrong one", name, pod.ID(), path.Base(first.Source.Path)), fix)
		case backup && source.Static:
			report.Add(finding.StrayManifest, finding.Warning, pod.Pos(), name+" looks like a backup, but the kubelet runs it as pod "+pod.ID(), fix)
		case earlier != nil && source.OnNode() && earlier.ID() != pod.ID():
			report.Add(finding.StrayManifest, finding.Error, pod.Pos(), "pod "+pod.ID()+" never runs: the kubelet reads only the first document of a file", "give each pod a file of its own")
		}
		if first == nil {
			byName[key] = pod
		}
		if byFile[source.Path] == nil {
			byFile[source.Path] = pod
		}
	}
}
