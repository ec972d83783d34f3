package render

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
)

// This file makes a stage's pod from today's, and leaves the rest of it alone.

var errWrapped = errors.New("a script or launcher starts the plugin, so its flags cannot be edited; first make the plugin itself the command")

func (s *stager) editPod(stage *stageFiles) (string, error) {
	base, plugin := s.base, stage.plugin
	pod := base.Pod.Draft()
	spec := pod.At("spec")
	containers := slices.Concat(spec.Items("containers"), spec.Items("initContainers"))
	container := containers[slices.IndexFunc(containers, func(c yamlfile.Draft) bool { return c.Read().Get("name").Text() == base.Container.Get("name").Text() })]

	if plugin.Program != current.Program(base) {
		container.At("image").SetText(plugin.Program)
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
		setVariable(container, name, kubeletArg(plugin.Environment.Variables[name]))
	}
	if base.Container.Get("resources", "requests", "memory").Text() == fmt.Sprint(MemoryMiB(base.Config), "Mi") && !base.Container.Get("resources").Has("limits") {
		container.At("resources", "requests").At("memory").SetText(fmt.Sprint(MemoryMiB(plugin.Config), "Mi"))
	}
	if plugin.Environment.SELinux && !base.Pod.Security(base.Container, "seLinuxOptions", "type").Exists() {
		spec.At("securityContext").Set("seLinuxOptions", yamlfile.Map("type", "spc_t", "level", "s0"))
	}
	s.editMounts(spec, container, stage)
	pod.At("metadata", "annotations").Set(plan.RevisionAnnotation, yamlfile.Text(stage.Plugin.Revision))
	pod.At("metadata", "annotations").Set(keyIDAnnotation, yamlfile.Text(stage.Plugin.KeyID))
	return yamlfile.Marshal(pod)
}

// setVariable gives every entry of that name the value, or adds one.
func setVariable(container yamlfile.Draft, name, value string) {
	if !container.Read().Get("env").Find("name", name).Exists() {
		container.Append("env", yamlfile.Map("name", name))
	}
	for _, variable := range container.Items("env") {
		if variable.Read().Get("name").Text() == name {
			variable.Delete("valueFrom")
			variable.At("value").SetText(value)
		}
	}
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

// editMounts shows the plugin the files that it reads in a stage, and no longer those that it has given up.
func (s *stager) editMounts(spec, container yamlfile.Draft, stage *stageFiles) {
	for name, held := range s.Held {
		if _, kept := stage.installation.Delivered[name]; kept {
			continue
		}
		for _, volume := range s.base.Pod.Spec.Get("volumes").Items() {
			named := func(entry yamlfile.Node) bool { return entry.Get("name").Text() == volume.Get("name").Text() }
			if volume.Get("hostPath", "path").Text() == held.Path && len(s.base.Pod.Containers()) == 1 {
				spec.DeleteItems("volumes", named)
				container.DeleteItems("volumeMounts", named)
			}
		}
	}
	var wanted []Mount
	for _, d := range stage.installation.deliveries() {
		if _, held := s.Held[d.Name]; !held {
			wanted = append(wanted, d.mount())
		}
	}
	if stage.plugin.Config.Profile != "" && s.base.Config.Profile == "" {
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

func changedVariables(base *deployment.Plugin, plugin *state.PluginSetup) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(plugin.Environment.Variables)), func(name string) bool {
		value, set := base.Env[name]
		return set && value == plugin.Environment.Variables[name]
	})
}
