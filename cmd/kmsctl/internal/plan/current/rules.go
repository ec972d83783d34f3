package current

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
)

// entries returns the rules as the file has them.
func (c *Cluster) entries() encconfig.Rules {
	if c.Config == nil {
		return nil
	}
	return c.Config.Rules
}

// position returns that of the plugin's socket that a provider dials, or -1.
func (c *Cluster) position(provider encconfig.Provider, plugin *deployment.Plugin) int {
	dialled, err := provider.Socket()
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

// socketOf returns the socket that a provider dials, or zero if it is no plugin's among the files.
func (c *Cluster) socketOf(provider encconfig.Provider) state.Socket {
	for _, name := range slices.Sorted(maps.Keys(c.Plugins)) {
		if position := c.position(provider, c.Plugins[name]); position >= 0 {
			return state.Socket{Plugin: name, Position: position}
		}
	}
	return state.Socket{}
}

// CheckUnused fails if one of today's providers would dial a plugin that is to be installed.
func (c *Cluster) CheckUnused(plugin *deployment.Plugin) error {
	for _, provider := range c.entries().KMS() {
		if c.position(provider, plugin) >= 0 {
			return fmt.Errorf("%s: this provider already uses %s, where a new plugin would take the place of one that is not among the files; "+
				"add that plugin's manifest or unit to --from, or give the new one another --listen", provider.Entry.Pos(), provider.Endpoint)
		}
	}
	return nil
}

func (c *Cluster) readRules() error {
	const runCheck = "run 'kmsctl check' on today's files"
	for _, entry := range c.entries() {
		rule := state.BoundRule{Resources: entry.Resources}
		for _, given := range entry.Providers {
			provider := state.BoundProvider{Kind: given.Kind, Name: given.Name, Socket: c.socketOf(given), Entry: given.Entry}
			switch {
			case given.Kind == encconfig.Unknown:
				return fmt.Errorf("%s: this is not one provider; %s", given.Entry.Pos(), runCheck)
			// Stored values tell providers apart by name alone, so no proof could show that one of the two is unused.
			case !provider.IsIdentity() && rule.Has(provider):
				return fmt.Errorf("%s: this rule has the %s provider %q twice; first give one provider the local keys of both, "+
					"or for kms run 'kmsctl migrate' and remove the later one", given.Entry.Pos(), given.Kind, given.Name)
			}
			rule.Providers = append(rule.Providers, provider)
		}
		if len(rule.Resources) == 0 || len(rule.Providers) == 0 {
			return fmt.Errorf("%s: this rule lacks resources or providers; %s", entry.Node.Pos(), runCheck)
		}
		c.Rules = append(c.Rules, rule)
	}
	return c.chooseSocket()
}

func (c *Cluster) chooseSocket() error {
	for i, provider := range slices.Concat(c.entries().ProvidersFor(encconfig.Secrets, encconfig.Newest), c.entries().KMS()) {
		if c.Socket = c.socketOf(provider); c.Socket.Plugin != "" {
			return nil
		}
		if i == 0 && provider.Kind.IsKMS() {
			return fmt.Errorf("%s: Secrets are written through %s, and no plugin among the files listens where kube-apiserver finds that; "+
				"add the plugin's manifest or unit to --from, and kube-apiserver's", provider.Entry.Pos(), provider.Endpoint)
		}
	}
	for name, plugin := range c.Plugins {
		if c.Socket.Plugin = name; len(c.Plugins) > 1 || len(plugin.Sockets) > 1 {
			return errors.New("the files hold several plugins or sockets, and no provider uses one; first remove all but one of them")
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
					c.entries()[i].Node.Pos(), resource)
			}
			ruleOf[resource] = i
		}
	}
	return nil
}
