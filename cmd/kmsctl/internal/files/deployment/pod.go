package deployment

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// Pod is a Pod, or the template of a workload such as a DaemonSet.
type Pod struct {
	Object
	Spec      yamlfile.Node
	Processes []*Process
}

// Bare reports whether it is a Pod of its own, as a static pod must be.
func (p *Pod) Bare() bool { return kindOf(p.Object) == "Pod" }

// Name returns the name in the manifest, without the suffix of a mirror pod.
func (p *Pod) Name() string {
	return strings.TrimSuffix(p.Object.Name(), "-"+p.Spec.Get("nodeName").Text())
}

// Namespace returns the pod's namespace.
func (p *Pod) Namespace() string { return cmp.Or(p.Get("metadata", "namespace").Text(), "default") }

// ID returns the namespace and the name.
func (p *Pod) ID() string { return p.Namespace() + "/" + p.Name() }

// HostNetwork reports whether the pod shares the node's network.
func (p *Pod) HostNetwork() bool { return p.Spec.Get("hostNetwork").True() }

// Containers returns the pod's containers, those that run first included.
func (p *Pod) Containers() []yamlfile.Node {
	return append(p.Spec.Get("initContainers").Items(), p.Spec.Get("containers").Items()...)
}

func (l *loader) readPod(o Object, spec yamlfile.Node, into *parts) {
	pod := &Pod{Object: o, Spec: spec}
	var server *Process
	var plugins []*Plugin
	for _, container := range pod.Containers() {
		process := l.readContainer(pod, container)
		pod.Processes = append(pod.Processes, process)
		image, _ := splitImage(container.Get("image").Text())
		switch {
		case process.runs(image, isAPIServer):
			server = process
		case process.runs(image, isPlugin):
			plugins = append(plugins, l.newPlugin(process, o.Source))
		}
	}
	into.pods = append(into.pods, pod)
	if server == nil || o.Source.Ignored() {
		into.plugins = append(into.plugins, plugins...)
		return
	}
	node := &Node{APIServer: &APIServer{Process: server}, Plugins: plugins, Source: o.Source}
	_, node.Patched = server.Flag("openshift-config") // a file of further flags
	_, tag := splitImage(server.Container.Get("image").Text())
	node.Kubernetes, _ = releases.ParseVersion(tag) // unknown under a tag such as latest
	if path.Base(o.Source.Path) == "kube-apiserver.manifest" && server.Mounts.has(releases.KopsMount(releases.Version{})) {
		node.APIServer.AfterUpgrade = server.Mounts.narrowedByKops()
	}
	into.nodes = append(into.nodes, node)
}

// splitImage returns the last element of an image's name, and its tag.
func splitImage(image string) (name, tag string) {
	image, _, _ = strings.Cut(image, "@")
	name, tag, _ = strings.Cut(path.Base(image), ":")
	return name, tag
}

func (l *loader) readContainer(p *Pod, container yamlfile.Node) *Process {
	process := &Process{
		Pos: container.Get("command").Or(container.Get("args")).Pos(), Env: map[string]string{},
		Pod: p, Container: container, User: p.user(container),
	}
	text := func(n yamlfile.Node) string {
		text := n.Text()
		if l.expanded > MaxExpansion && strings.Contains(text, "$(") {
			return unknown
		}
		if l.template != nil {
			text = l.template.ReplaceAllLiteralString(text, unknown)
		}
		expanded := expandReferences(text, process.Env, container.Has("envFrom"))
		l.expand(len(expanded)-len(text), n.Pos())
		return expanded
	}
	for _, variable := range container.Get("env").Items() {
		value := text(variable.Get("value"))
		if variable.Get("valueFrom").Exists() {
			value = unknown
		}
		process.Env[variable.Get("name").Text()] = value
	}
	for _, word := range append(container.Get("command").Items(), container.Get("args").Items()...) {
		process.Argv = append(process.Argv, Word{text(word), word.Pos()})
	}
	for _, mount := range container.Get("volumeMounts").Items() {
		name := mount.Get("name").Text()
		volume := p.Spec.Get("volumes").Find("name", name)
		if !volume.Exists() {
			continue
		}
		source := Place{Path: volume.Get("hostPath", "path").Text()}
		if source.Path == "" {
			source.Volume = "the volume " + name + " in pod " + p.ID()
		}
		source.Path = path.Join("/", source.Path, text(mount.Get("subPath").Or(mount.Get("subPathExpr"))))
		process.Mounts = append(process.Mounts, Mount{
			Pos: mount.Pos(), Path: path.Join("/", mount.Get("mountPath").Text()), Source: source,
			ReadOnly: mount.Get("readOnly").True(), Type: volume.Get("hostPath", "type").Text(), Volume: volume,
		})
	}
	return process
}

// Security returns a field of a container's security context, or else of the pod's.
func (p *Pod) Security(container yamlfile.Node, field ...string) yamlfile.Node {
	return container.Get("securityContext").Get(field...).Or(p.Spec.Get("securityContext").Get(field...))
}

func (p *Pod) user(container yamlfile.Node) User {
	context := p.Spec.Get("securityContext")
	user := User{
		Name:   cmp.Or(p.Security(container, "runAsUser").Text(), rootID),
		Group:  cmp.Or(p.Security(container, "runAsGroup").Text(), rootID),
		Groups: context.Get("supplementalGroups").Texts(),
	}
	user.GroupAssumed = !user.IsRoot() && !p.Security(container, "runAsGroup").Exists()
	if group := context.Get("fsGroup"); group.Exists() {
		user.Groups = append(user.Groups, group.Text())
	}
	holds := func(capability string) bool {
		names := func(list string) bool {
			return slices.ContainsFunc(p.Security(container, "capabilities", list).Texts(), func(name string) bool {
				name = strings.TrimPrefix(strings.ToUpper(name), "CAP_")
				return name == "ALL" || name == capability
			})
		}
		// Only uid 0 keeps its capabilities when the program starts.
		return user.IsRoot() && (p.Security(container, "privileged").True() || names("add") || !names("drop"))
	}
	user.Overrides, user.Chowns = holds("DAC_OVERRIDE"), holds("CHOWN")
	return user
}

var reference = regexp.MustCompile(`\$\$|\$\(([-._A-Za-z][-.\w]*)\)`)

// expandReferences replaces $(NAME) as the kubelet does: a name that is not
// defined stays as it is, unless envFrom may define it.
func expandReferences(text string, env map[string]string, envFrom bool) string {
	size := len(text)
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		value, defined := env[match[2:len(match)-1]]
		size += len(value)
		switch {
		case size > maxWord, !defined && envFrom:
			return unknown
		case !defined:
			return match
		}
		return value
	})
}
