package render

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
)

// imageProgram is where the images of both projects have the plugin.
const imageProgram = "/aws-encryption-provider"

// replacesCommand reports whether a pod's command would not start the plugin in its new image.
func replacesCommand(base *deployment.Plugin, plugin *state.PluginSetup) bool {
	if base.Pod == nil || plugin.Program == current.Program(base) {
		return false
	}
	_, _, fromHost := base.Mounts.Resolve(base.Program)
	namesProgram := base.Container.Has("command") || path.IsAbs(base.Program)
	// This project's image has no wrapper, and the other's has one as its entrypoint.
	return base.Wrapper != "" || plugin.Upstream || namesProgram && !fromHost && base.Container.Get("command").Item(0).Text() != imageProgram
}

// editCommand gives a container the flags of a stage's plugin.
func editCommand(container yamlfile.Draft, base *deployment.Plugin, plugin *state.PluginSetup) error {
	if !replacesCommand(base, plugin) && maps.EqualFunc(plugin.Flags, current.Flags(base), slices.Equal) {
		return nil
	}
	if base.Wrapper != "" && !slices.Contains([]string{"go-runner", "kube-log-runner"}, path.Base(base.Wrapper)) {
		return errWrapped
	}
	command, args := container.Items("command"), container.Items("args")
	words := slices.Concat(command, args)
	first := len(words) - len(base.Argv)
	flags, err := flagWords(words[first:], base, plugin)
	if err != nil {
		return err
	}
	command, args = slices.Clip(command[:min(first, len(command))]), slices.Clip(args[:max(first-len(command), 0)])
	if replacesCommand(base, plugin) {
		command, args = []yamlfile.Draft{yamlfile.Text(imageProgram).WithCommentsOf(words[:first]...)}, nil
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

// flagWords returns a stage's flags as words of a pod, where today's words are base.Argv.
// Each comment stays with its flag.
func flagWords(words []yamlfile.Draft, base *deployment.Plugin, plugin *state.PluginSetup) ([]yamlfile.Draft, error) {
	wordsOf, flag := map[string][]yamlfile.Draft{}, ""
	for i, word := range base.Argv {
		if strings.HasPrefix(word.Text, "-") {
			flag = flagName(word.Text)
		}
		wordsOf[flag] = append(wordsOf[flag], words[i])
	}
	var flags []yamlfile.Draft
	for _, arg := range plugin.Flags.Args() {
		name, text := flagName(arg), kubeletArg(arg)
		// An argument that stays keeps its references to variables.
		if i := slices.IndexFunc(base.Argv, func(word deployment.Word) bool { return deployment.WithUnknown(word.Text) == arg }); i >= 0 {
			text = words[i].Read().Text()
		} else if base.FilledLater(name) && slices.Equal(plugin.Flags[name], current.Flags(base)[name]) {
			return nil, errors.New("the value of --" + name + " is filled in on the node; first write it as one argument, --" + name + "=VALUE")
		}
		flags = append(flags, yamlfile.Text(text).WithCommentsOf(wordsOf[name]...))
		delete(wordsOf, name)
	}
	return flags, nil
}

func flagName(arg string) string {
	name, _, _ := strings.Cut(strings.ReplaceAll(strings.TrimLeft(arg, "-"), " ", "="), "=")
	return name
}
