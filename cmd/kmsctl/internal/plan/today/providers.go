package today

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/route"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// decisiveFlags must be known in full, since the stages follow from them.
var decisiveFlags = []string{
	"key", "listen", "region", "encryption-context", "format", "key-id-suffix", "allowed-keys", "previous-key", "previous-encryption-context",
	"kek-file", "recovery-recipients-file", "role-arn", "health-port",
}

// readPlugins finds the plugin that serves Secrets, or else the only one.
func (c *Cluster) readPlugins(nodes []*deployment.Node) error {
	var plugins []*deployment.Plugin
	for _, node := range nodes {
		for _, plugin := range node.Plugins {
			i := slices.IndexFunc(plugins, func(known *deployment.Plugin) bool { return known.Name() == plugin.Name() })
			switch {
			case plugin.Source.Ignored():
			case i < 0:
				plugins = append(plugins, plugin)
			case !alike(plugin, plugins[i]):
				return fmt.Errorf("%s and %s run the plugin differently; %s", plugins[i].Pos.File, plugin.Pos.File, sameOnEveryNode)
			case !slices.ContainsFunc(plugins, func(known *deployment.Plugin) bool { return sameContainer(known, plugin) }):
				plugins = append(plugins, plugin)
			}
		}
	}
	for _, plugin := range plugins {
		if err := readable(plugin); err != nil {
			return fmt.Errorf("%s: %w", plugin.Pos, err)
		}
		processes := []*deployment.Process{plugin.Process}
		if plugin.Pod != nil {
			processes = plugin.Pod.Processes
		}
		for _, process := range processes {
			c.Secrets = append(c.Secrets, process.Credentials()...)
		}
	}
	for _, provider := range c.secretsProviders() {
		for _, plugin := range plugins {
			if socket := c.socketOf(provider, plugin); socket >= 0 && c.Plugin == nil {
				c.Plugin, c.Socket, c.Endpoint = plugin, socket, provider.Get("kms", "endpoint").Text()
			}
		}
	}
	switch {
	case len(plugins) == 0:
		return nil
	case c.Plugin == nil && (len(plugins) > 1 || len(plugins[0].Sockets) > 1):
		return errors.New("the files hold several plugins or sockets, and no provider for Secrets uses one; first remove those that nothing uses")
	case c.Plugin == nil:
		c.Plugin = plugins[0]
	}
	c.Others = slices.DeleteFunc(plugins, func(other *deployment.Plugin) bool { return other == c.Plugin })
	return nil
}

// OtherKeys returns each key that the flags of the node's other plugins name.
func (c *Cluster) OtherKeys() (keys []config.Key) {
	for _, other := range c.Others {
		keys = append(keys, other.Config.Keys...)
		for _, name := range slices.Concat(other.Config.PreviousKeys, other.Config.AllowedKeys) {
			keys = append(keys, config.Key{Name: name})
		}
	}
	return keys
}

// sameContainer tells apart the plugins of one pod.
func sameContainer(a, b *deployment.Plugin) bool {
	return a.Name() == b.Name() && a.Container.Get("name").Text() == b.Container.Get("name").Text()
}

func alike(a, b *deployment.Plugin) bool {
	if a.Pod != nil && b.Pod != nil {
		return Digest(a.Pod.Node) == Digest(b.Pod.Node)
	}
	return a.Program == b.Program && reflect.DeepEqual(a.Config, b.Config) && reflect.DeepEqual(a.Env, b.Env)
}

func readable(p *deployment.Plugin) error {
	switch pod := p.Pod; {
	case p.Open || slices.ContainsFunc(decisiveFlags, p.FilledLater):
		return errors.New("some of the plugin's flags are filled in elsewhere; write them out, or for a unit run this on a node, with the unit at its own path")
	case len(p.Problems) > 0:
		return fmt.Errorf("first correct the plugin's flags:\n%w", p.Problems)
	case pod == nil:
	case !pod.Bare() || pod.Get("metadata", "annotations").Has("kubernetes.io/config.mirror"):
		return errors.New("this is not the manifest of a static pod; name the plugin's file in the node's manifests folder")
	case len(pod.Containers()) > 1 && slices.ContainsFunc(pod.Processes, func(other *deployment.Process) bool { return other.Container.Get("name").Text() == "kube-apiserver" }):
		return errors.New("the plugin runs in kube-apiserver's pod, so it cannot change before kube-apiserver does; first give it a pod of its own")
	}
	return nil
}

func (c *Cluster) ruleEntries() []yamlfile.Node {
	if c.Config == nil {
		return nil
	}
	return c.Config.Get("resources").Items()
}

func (c *Cluster) secretsProviders() []yamlfile.Node {
	for _, rule := range c.ruleEntries() {
		if route.SecretsRule([]route.Rule{{Resources: rule.Get("resources").Texts()}}) == 0 {
			return rule.Get("providers").Items()
		}
	}
	return nil
}

// socketOf returns the position of the plugin's socket that a provider dials, or -1.
func (c *Cluster) socketOf(provider yamlfile.Node, plugin *deployment.Plugin) int {
	dialled, err := encconfig.ReadProvider(provider).Socket()
	if err != nil {
		return -1
	}
	place := deployment.Place{Path: dialled}
	if server := c.APIServer(); server != nil {
		place, _, _ = server.Mounts.Resolve(dialled)
	}
	return slices.IndexFunc(plugin.Sockets, func(s deployment.Socket) bool {
		return s.Mounted && s.Place.Canonical() == place.Canonical() || s.Abstract() && s.Path == dialled
	})
}

// CheckUnused fails if one of today's providers would dial a plugin that is to be installed.
func (c *Cluster) CheckUnused(plugin *deployment.Plugin) error {
	for _, rule := range c.ruleEntries() {
		for _, provider := range rule.Get("providers").Items() {
			if c.socketOf(provider, plugin) >= 0 {
				return fmt.Errorf("%s: this provider already uses %s, where a new plugin would take the place of one that is not among the files; "+
					"add that plugin's manifest or unit to --from, or give the new one another --listen", provider.Pos(), provider.Get("kms", "endpoint").Text())
			}
		}
	}
	return nil
}

func (c *Cluster) readRules() error {
	for _, entry := range c.ruleEntries() {
		rule := route.Rule{Resources: entry.Get("resources").Texts()}
		for _, item := range entry.Get("providers").Items() {
			provider, err := c.readProvider(item)
			if err != nil {
				return fmt.Errorf("%s: %w; run 'kmsctl check' on today's files", item.Pos(), err)
			}
			// Stored values tell providers apart by name alone, so no proof could show that one of the two is unused.
			if provider.Kind != plan.Identity && rule.Has(provider) {
				return fmt.Errorf("%s: this rule has the %s provider %q twice; first give one provider the local keys of both, "+
					"or for kms run 'kmsctl migrate' and remove the later one", item.Pos(), provider.Kind, provider.Name)
			}
			rule.Providers = append(rule.Providers, provider)
		}
		if len(rule.Resources) == 0 || len(rule.Providers) == 0 {
			return fmt.Errorf("%s: this rule lacks resources or providers; run 'kmsctl check' on today's files", entry.Pos())
		}
		c.Rules = append(c.Rules, rule)
	}
	if i := route.SecretsRule(c.Rules); i >= 0 {
		if writer := c.Rules[i].Providers[0]; writer.Entry.Has("kms") && writer.Served == route.Elsewhere {
			return fmt.Errorf("%s: Secrets are written through %s, and no plugin among the files listens where kube-apiserver finds that; "+
				"add the plugin's manifest or unit to --from, and kube-apiserver's", writer.Entry.Pos(), writer.Entry.Get("kms", "endpoint").Text())
		}
	}
	return nil
}

// CheckRules fails unless each resource has the providers of the first rule that
// matches it, and no others. A rewrite and a proof rely on that.
func (c *Cluster) CheckRules() error {
	for _, f := range c.Findings {
		if f.ID == finding.ResourceIgnored {
			return fmt.Errorf("%s: %s; first remove that entry, or %s", f.File, f.Message, f.Fix)
		}
	}
	ruleOf := map[string]int{}
	for i, rule := range c.Rules {
		for _, resource := range rule.Resources {
			resource = strings.TrimSuffix(resource, ".")
			if first, seen := ruleOf[resource]; seen && first != i {
				return fmt.Errorf("%s: %s is in two rules, and so has the providers of both; first give it one rule, with those providers in the same order",
					c.ruleEntries()[i].Pos(), resource)
			}
			ruleOf[resource] = i
		}
	}
	return nil
}

func (c *Cluster) readProvider(entry yamlfile.Node) (route.Provider, error) {
	fields := slices.DeleteFunc(entry.Fields(), func(f yamlfile.Field) bool { return !f.Value.Exists() })
	if len(fields) != 1 {
		return route.Provider{}, errors.New("this is not one provider")
	}
	provider, settings := route.Provider{Kind: fields[0].Name, Entry: entry}, fields[0].Value
	switch provider.Kind {
	case plan.Identity:
	case "aescbc", "aesgcm", "secretbox":
		for i, key := range settings.Get("keys").Items() {
			if c.Secrets = append(c.Secrets, key.Get("secret").Text()); i == 0 {
				provider.Name = key.Get("name").Text()
			}
		}
	case "kms":
		if provider.Kind, provider.Name = plan.KMSv1, settings.Get("name").Text(); settings.Get("apiVersion").Text() == "v2" {
			provider.Kind = plan.KMSv2
		}
		if c.Plugin == nil {
			break
		}
		if socket := c.socketOf(entry, c.Plugin); socket == c.Socket {
			provider.Served, c.Endpoint = route.OnSocket, settings.Get("endpoint").Text()
		} else if socket >= 0 {
			provider.Served = route.OtherSocket
		}
	default:
		return provider, fmt.Errorf("%.40q is not a provider", provider.Kind)
	}
	return provider, nil
}
