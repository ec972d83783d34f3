package current

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// Plugin returns the plugin of Socket, or nil if there is none.
func (c *Cluster) Plugin() *deployment.Plugin { return c.Plugins[c.Socket.Plugin] }

// Others returns the node's other plugins.
func (c *Cluster) Others() (others []*deployment.Plugin) {
	for _, name := range slices.Sorted(maps.Keys(c.Plugins)) {
		if name != c.Socket.Plugin {
			others = append(others, c.Plugins[name])
		}
	}
	return others
}

// State returns how the nodes run, as far as their manifests and units say.
func (c *Cluster) State() state.State {
	s := state.State{Plugins: map[string]*state.PluginSetup{}, Rules: c.Rules}
	for name, running := range c.Plugins {
		plugin := state.NewPluginSetup(Flags(running))
		plugin.Program, plugin.Environment.Variables = Program(running), running.Env
		plugin.Environment.SELinux = running.Pod != nil && running.Pod.Security(running.Container, "seLinuxOptions", "type").Exists()
		s.Plugins[name] = plugin
	}
	return s
}

func (c *Cluster) readPlugins(nodes []*deployment.Node) error {
	c.Plugins = map[string]*deployment.Plugin{}
	for _, node := range nodes {
		for _, plugin := range node.Plugins {
			if plugin.Source.Ignored() {
				continue
			}
			for _, known := range c.Plugins {
				if known.Name() == plugin.Name() && !alike(plugin, known) {
					return fmt.Errorf("%s and %s run the plugin differently; %s", known.Pos.File, plugin.Pos.File, sameOnEveryNode)
				}
			}
			if err := plannable(plugin); err != nil {
				return fmt.Errorf("%s: %w", plugin.Pos, err)
			}
			if name := nameOf(plugin); c.Plugins[name] == nil {
				c.Plugins[name] = plugin
			}
		}
	}
	return nil
}

// nameOf tells apart the plugins of one pod too.
func nameOf(plugin *deployment.Plugin) string {
	if plugin.Pod != nil && len(plugin.Pod.Containers()) > 1 {
		return "container " + plugin.Container.Get("name").Text() + " of " + plugin.Name()
	}
	return plugin.Name()
}

func alike(a, b *deployment.Plugin) bool {
	if a.Pod != nil && b.Pod != nil {
		return same(a.Pod.Node, b.Pod.Node)
	}
	return a.Program == b.Program && len(a.Config.Differences(b.Config, config.Every)) == 0 && maps.Equal(a.Env, b.Env)
}

// plannable says why a plugin does not fit the model of a state, if it does not.
func plannable(p *deployment.Plugin) error {
	// The stages follow from these. The name of a session is often the node's.
	decisive := slices.DeleteFunc(config.Names(config.Data|config.Serving), func(flag string) bool { return flag == "role-session-name" })
	isAPIServer := func(other *deployment.Process) bool { return other.Container.Get("name").Text() == "kube-apiserver" }
	switch pod := p.Pod; {
	case p.Open || slices.ContainsFunc(decisive, p.FilledLater):
		return errors.New("some of the plugin's flags are filled in elsewhere; write them out, or for a unit run this on a node, with the unit at its own path")
	case len(p.Problems) > 0:
		return fmt.Errorf("first correct the plugin's flags:\n%w", p.Problems)
	case pod == nil:
	case !pod.Bare():
		return fmt.Errorf("the plugin runs as a %s, which a plan cannot change one node at a time. To change it by hand, edit the %[1]s: "+
			"a new image needs nothing more. For a new key, context or format, first roll out flags that read the new, then flags that write it, "+
			"run 'kmsctl migrate', and only then remove the old", pod.Kind())
	case pod.Get("metadata", "annotations").Has("kubernetes.io/config.mirror"):
		return errors.New("this is not the manifest of a static pod; name the plugin's file in the node's manifests folder")
	case len(pod.Containers()) > 1 && slices.ContainsFunc(pod.Processes, isAPIServer):
		return errors.New("the plugin runs in kube-apiserver's pod, so it cannot change before kube-apiserver does; first give it a pod of its own")
	}
	return nil
}

// SurelyOurs reports whether kubernetes-sigs/aws-encryption-provider could not run as this plugin does.
func SurelyOurs(running *deployment.Plugin) bool {
	return state.NewPluginSetup(Flags(running)).NeedsOurBuild() || running.Unit != nil && running.Unit.Notifies()
}

// Flags returns a plugin's flags, in the spelling that every build accepts.
func Flags(running *deployment.Plugin) config.Values {
	var args, keys, sockets []string
	for _, word := range running.Argv {
		args = append(args, deployment.WithUnknown(word.Text))
	}
	for _, key := range running.Config.Keys {
		keys, sockets = append(keys, key.Name.String()), append(sockets, key.Socket)
	}
	flags := config.Split(args)
	for flag, values := range map[string][]string{"key": keys, "listen": sockets, "health-port": {running.Config.HealthAddr}} {
		if flags[flag] != nil {
			flags[flag] = values
		}
	}
	return flags
}

// Program returns a plugin's image, or its binary's path.
func Program(running *deployment.Plugin) string {
	if running.Pod != nil {
		return running.Container.Get("image").Text()
	}
	return running.Program
}
