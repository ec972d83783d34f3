package render

import (
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
)

var (
	execPrefix = regexp.MustCompile(`^\s*ExecStart\s*=\s*[-+!]*`)
	typeNotify = regexp.MustCompile(`(?m)^[ \t]*Type[ \t]*=[ \t]*notify[ \t]*$`)
)

func (s *stager) editUnit(plugin *state.PluginSetup) (string, error) {
	base := s.base
	switch {
	case base.Wrapper != "":
		return "", errWrapped
	case path.Ext(base.Pos.File) != ".service":
		return "", errors.New("a drop-in sets the plugin's command; first move that ExecStart into a unit in " + deployment.UnitDirs[0])
	case slices.ContainsFunc(base.Argv, func(word deployment.Word) bool { return !deployment.Known(word.Text) }):
		return "", errors.New("part of the plugin's command is filled in on the node; first write it out")
	}
	before, setting, after, err := plan.ExecStart(string(yamlfile.Plain([]byte(s.baseText))))
	if err != nil {
		return "", err
	}
	var unit strings.Builder
	unit.WriteString(before)
	if len(base.Unit.EnvironmentFiles()) > 0 && strings.Contains(setting, "$") {
		unit.WriteString("# The flags are all here: those in the EnvironmentFile no longer count.\n")
	}
	unit.WriteString(execPrefix.FindString(setting) + systemdWord(plugin.Program))
	for _, arg := range plugin.Flags.Args() {
		unit.WriteString(" \\\n  " + systemdArg(arg))
	}
	unit.WriteString(strings.TrimRight(after, "\n") + "\n")
	// Of two assignments the later counts.
	for i, name := range changedVariables(base, plugin) {
		if _, set := base.Env[name]; set && len(base.Unit.EnvironmentFiles()) > 0 {
			return "", errors.New("the unit's EnvironmentFile may override " + name + "; change it there, and leave it out of --env")
		}
		if s.fromDropIn(name) {
			return "", errors.New("a drop-in sets " + name + ", and would override the unit; change it there, and leave it out of --env")
		}
		if i == 0 {
			unit.WriteString("\n[Service]\n")
		}
		unit.WriteString("Environment=" + systemdWord(name+"="+plugin.Environment.Variables[name]) + "\n")
	}
	if plugin.Upstream { // it never tells systemd that it is ready
		return typeNotify.ReplaceAllString(unit.String(), "Type=simple"), nil
	}
	return unit.String(), nil
}

// fromDropIn reports whether a variable has a value today that the unit alone does not give it.
func (s *stager) fromDropIn(name string) bool {
	value, set := s.base.Env[name]
	alone := Load([]Output{{Name: UnitFile, Content: s.baseText}}, deployment.Options{}, new(finding.Report))
	return set && !slices.ContainsFunc(alone.Nodes, func(node *deployment.Node) bool {
		return slices.ContainsFunc(node.Plugins, func(plugin *deployment.Plugin) bool { return plugin.Env[name] == value })
	})
}
