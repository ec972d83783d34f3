package render

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/route"
)

// This file makes a stage's pod from today's, and leaves the rest of it alone.

var errWrapped = errors.New("a script or launcher starts the plugin, so its flags cannot be edited; first make the plugin itself the command")

func (s *stager) editPod(stage *stageFiles) (string, error) {
	base, plugin := s.base, stage.step.Plugin
	pod := base.Pod.Draft()
	spec := pod.At("spec")
	containers := slices.Concat(spec.Items("containers"), spec.Items("initContainers"))
	container := containers[slices.IndexFunc(containers, func(c yamlfile.Draft) bool { return c.Read().Get("name").Text() == base.Container.Get("name").Text() })]

	if plugin.Program != programOf(base) {
		container.Set("image", yamlfile.Text(plugin.Program))
	}
	if err := editCommand(container, base, plugin); err != nil {
		return "", err
	}
	changed := changedVariables(base, plugin)
	for _, name := range changed {
		if refersTo(base.Container, name, changed) {
			return "", errors.New("the pod refers to $(" + name + "), so --env would change more than that variable, with no stages; " +
				"give the flag that refers to it instead, or first write the value out in the pod")
		}
		container.DeleteItems("env", func(variable yamlfile.Node) bool { return variable.Get("name").Text() == name })
		container.Append("env", yamlfile.Map("name", name, "value", kubeletArg(plugin.Environment.Variables[name])))
	}
	if base.Container.Get("resources", "requests", "memory").Text() == fmt.Sprint(memoryMiB(base.Config), "Mi") && !base.Container.Get("resources").Has("limits") {
		container.At("resources", "requests").Set("memory", yamlfile.Text(fmt.Sprint(memoryMiB(plugin.Config()), "Mi")))
	}
	if plugin.Environment.SELinux && !base.Pod.Security(base.Container, "seLinuxOptions", "type").Exists() {
		spec.At("securityContext").Set("seLinuxOptions", yamlfile.Map("type", "spc_t", "level", "s0"))
	}
	s.editMounts(spec, container, stage)
	pod.At("metadata", "annotations").Set(plan.RevisionAnnotation, yamlfile.Text(stage.Plugin.Revision))
	pod.At("metadata", "annotations").Set(keyIDAnnotation, yamlfile.Text(stage.Plugin.KeyID))
	return yamlfile.Marshal(pod)
}

// refersTo reports whether the kubelet puts a variable into a container's command, its mounts, or a variable that stays.
func refersTo(container yamlfile.Node, name string, changed []string) bool {
	texts := slices.Concat(container.Get("command").Texts(), container.Get("args").Texts())
	for _, variable := range container.Get("env").Items() {
		if !slices.Contains(changed, variable.Get("name").Text()) {
			texts = append(texts, variable.Get("value").Text())
		}
	}
	for _, mount := range container.Get("volumeMounts").Items() {
		texts = append(texts, mount.Get("subPathExpr").Text())
	}
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ReplaceAll(text, "$$", ""), "$("+name+")") })
}

func editCommand(container yamlfile.Draft, base *deployment.Plugin, plugin *route.Plugin) error {
	// This project's image has no wrapper, and the other's has one as its entrypoint.
	newCommand := plugin.Program != programOf(base) && (base.Wrapper != "" || plugin.Upstream)
	if !newCommand && maps.EqualFunc(plugin.Flags, flagsOf(base), slices.Equal) {
		return nil
	}
	if base.Wrapper != "" && !slices.Contains([]string{"go-runner", "kube-log-runner"}, path.Base(base.Wrapper)) {
		return errWrapped
	}
	command, args := container.Items("command"), container.Items("args")
	words := slices.Concat(command, args)
	first := len(words) - len(base.Argv)
	command, args = slices.Clip(command[:min(first, len(command))]), slices.Clip(args[:max(first-len(command), 0)])
	if newCommand {
		command, args = []yamlfile.Draft{yamlfile.Text("/aws-encryption-provider")}, nil
	}
	var flags []yamlfile.Draft
	for _, arg := range plugin.Flags.Args() {
		// An argument that stays keeps its references to variables.
		i := slices.IndexFunc(base.Argv, func(word deployment.Word) bool { return deployment.WithUnknown(word.Text) == arg })
		name, _, _ := strings.Cut(arg[len("--"):], "=")
		switch {
		case i >= 0:
			flags = append(flags, words[first+i])
		case base.FilledLater(name) && slices.Equal(plugin.Flags[name], flagsOf(base)[name]):
			return errors.New("the value of --" + name + " is filled in on the node; first write it as one argument, --" + name + "=VALUE")
		default:
			flags = append(flags, yamlfile.Text(kubeletArg(arg)))
		}
	}
	if container.Read().Has("args") {
		container.Set("args", yamlfile.List(append(args, flags...)...))
	} else {
		command = append(command, flags...)
	}
	if len(command) > 0 {
		container.Set("command", yamlfile.List(command...))
	}
	return nil
}

// editMounts shows the plugin the files that it reads in a stage, and no longer those that it has given up.
func (s *stager) editMounts(spec, container yamlfile.Draft, stage *stageFiles) {
	for name, held := range s.held {
		if _, kept := stage.plan.delivered[name]; kept {
			continue
		}
		for _, volume := range s.base.Pod.Spec.Get("volumes").Items() {
			named := func(entry yamlfile.Node) bool { return entry.Get("name").Text() == volume.Get("name").Text() }
			if volume.Get("hostPath", "path").Text() == held.path && len(s.base.Pod.Containers()) == 1 {
				spec.DeleteItems("volumes", named)
				container.DeleteItems("volumeMounts", named)
			}
		}
	}
	var wanted []Mount
	for _, d := range stage.plan.deliveries() {
		if _, held := s.held[d.name]; !held {
			wanted = append(wanted, d.mount())
		}
	}
	if stage.step.Plugin.Config().Profile != "" && s.base.Config.Profile == "" {
		wanted = append(wanted, profileMount)
	}
	for _, m := range wanted {
		place, _, mounted := s.base.Mounts.Resolve(m.Path)
		if mounted && (place == deployment.Place{Path: m.Path} || m == profileMount) {
			continue
		}
		name := plan.FreeName(m.Name, spec.Read().Get("volumes"))
		container.Append("volumeMounts", yamlfile.Map("name", name, "mountPath", m.Path).Set("readOnly", yamlfile.True()))
		spec.Append("volumes", yamlfile.Map("name", name).Set("hostPath", yamlfile.Map("path", m.Path, "type", m.Type)))
	}
}
