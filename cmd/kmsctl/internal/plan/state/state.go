// Package state models how a control plane encrypts: every socket of every
// plugin, and every rule. No socket or rule is special, and it reads no files.
package state

import (
	"fmt"
	"maps"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// State is how every node runs.
type State struct {
	Plugins map[string]*PluginSetup // by name
	Rules   BoundRules
}

// PluginNames returns the names of the plugins, in order.
func (s State) PluginNames() []string { return slices.Sorted(maps.Keys(s.Plugins)) }

// Socket names one socket of a plugin. The zero Socket is none.
type Socket struct {
	Plugin   string
	Position int // in --key and --listen
}

// BoundProvider is a provider, with the socket that serves it.
type BoundProvider struct {
	Kind encconfig.Kind
	Name string
	// Socket is zero unless one of the State's plugins serves the provider.
	Socket Socket
	// Entry is the provider in today's file or, for a New one, the one whose settings it takes.
	Entry yamlfile.Node
	New   bool
}

// Identity stores plaintext.
var Identity = BoundProvider{Kind: encconfig.Identity}

// IsIdentity reports whether the provider stores plaintext.
func (p BoundProvider) IsIdentity() bool { return p.Kind == encconfig.Identity }

// Same reports whether stored values name both providers alike.
func (p BoundProvider) Same(other BoundProvider) bool {
	return p.Kind == other.Kind && p.Name == other.Name
}

func (p BoundProvider) String() string {
	switch {
	case p.IsIdentity():
		return "plaintext"
	case p.Kind.IsKMS():
		return fmt.Sprintf("KMS %s provider %q", p.Kind.APIVersion(), p.Name)
	}
	return string(p.Kind)
}

// BoundRule is a rule of BoundProviders. It gives resources one way to write, and several to read.
type BoundRule struct {
	Resources []string
	// Providers all read, and the first one writes.
	Providers []BoundProvider
	// Borrows says that the rule was separated from the next one, and shares
	// that one's kms providers. A file may name each of those only once.
	Borrows bool
}

// Writer returns the provider that writes.
func (r BoundRule) Writer() BoundProvider { return r.Providers[0] }

// Has reports whether the rule has a provider of that kind and name.
func (r BoundRule) Has(provider BoundProvider) bool {
	return slices.ContainsFunc(r.Providers, provider.Same)
}

// HasKMS reports whether any of the rule's providers calls a plugin.
func (r BoundRule) HasKMS() bool {
	return slices.ContainsFunc(r.Providers, func(p BoundProvider) bool { return p.Kind.IsKMS() })
}

// Uses reports whether a plugin serves one of the rule's providers.
func (r BoundRule) Uses(plugin string) bool {
	return slices.ContainsFunc(r.Providers, func(p BoundProvider) bool { return p.Socket.Plugin == plugin })
}

// IsExemption reports whether the rule knows nothing but plaintext.
func (r BoundRule) IsExemption() bool {
	return !slices.ContainsFunc(r.Providers, func(p BoundProvider) bool { return !p.IsIdentity() })
}

// BoundRules are those of an EncryptionConfiguration.
type BoundRules []BoundRule

// For returns the position of the rule that decides for a resource or wildcard, or -1.
func (rules BoundRules) For(resource encconfig.Resource, release releases.Version) int {
	var entries encconfig.Rules
	for _, rule := range rules {
		entries = append(entries, encconfig.Rule{Resources: rule.Resources})
	}
	return entries.Writing(resource, release)
}

// Use reports whether a plugin serves any provider.
func (rules BoundRules) Use(plugin string) bool {
	return slices.ContainsFunc(rules, func(r BoundRule) bool { return r.Uses(plugin) })
}

// Count returns how many providers are of one of the kinds.
func (rules BoundRules) Count(kinds ...encconfig.Kind) (count int) {
	for _, rule := range rules {
		for _, provider := range rule.Providers {
			if slices.Contains(kinds, provider.Kind) {
				count++
			}
		}
	}
	return count
}

// SameProviders reports whether both have the same providers in the same order.
func (rules BoundRules) SameProviders(other BoundRules) bool {
	return slices.EqualFunc(rules, other, func(a, b BoundRule) bool { return slices.EqualFunc(a.Providers, b.Providers, BoundProvider.Same) })
}

// Separate gives some entries a rule of their own, with the providers that they
// have today, so nothing changes for kube-apiserver. The rule at position from
// decides for them, or with -1 none does.
func (rules BoundRules) Separate(entries []string, from int) BoundRules {
	rules = slices.Clone(rules)
	if from < 0 {
		return append(rules, BoundRule{Resources: entries, Providers: []BoundProvider{Identity}})
	}
	origin := rules[from]
	rules[from].Resources = slices.DeleteFunc(slices.Clone(origin.Resources), func(entry string) bool { return Lists(entries, entry) })
	if len(rules[from].Resources) == 0 {
		rules[from] = origin
		return rules
	}
	return slices.Insert(rules, from, BoundRule{Resources: entries, Providers: origin.Providers, Borrows: origin.HasKMS()})
}

// Lists reports whether an entry is among others, however it is spelt.
func Lists(entries []string, entry string) bool {
	return slices.ContainsFunc(entries, func(other string) bool { return encconfig.ParseResource(other) == encconfig.ParseResource(entry) })
}
