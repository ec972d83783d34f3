package route

import (
	"fmt"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// Rule is one rule of an EncryptionConfiguration.
type Rule struct {
	Resources []string
	Providers []Provider
}

// Provider is one entry of a rule.
type Provider struct {
	Kind, Name string // as in plan.Provider
	Served     Served
	// Entry is the provider in today's file or, for a New one, the one that it replaces.
	Entry yamlfile.Node
	New   bool
}

// Served says how a provider depends on the plugin.
type Served int

// The ways to depend on it.
const (
	Elsewhere   Served = iota // it is local, or another plugin's
	OnSocket                  // the one that the plan is about
	OtherSocket               // of the same plugin
)

var identity = Provider{Kind: plan.Identity}

func (p Provider) same(other Provider) bool { return p.Kind == other.Kind && p.Name == other.Name }

func (p Provider) String() string {
	switch p.Kind {
	case plan.Identity:
		return "plaintext"
	case plan.KMSv1, plan.KMSv2:
		return fmt.Sprintf("KMS %s provider %q", p.Kind[len("kms:"):], p.Name)
	}
	return p.Kind
}

func (r Rule) writer() Provider { return r.Providers[0] }

func (r Rule) usesPlugin() bool {
	return slices.ContainsFunc(r.Providers, func(p Provider) bool { return p.Served != Elsewhere })
}

// Has reports whether the rule has a provider of that kind and name.
func (r Rule) Has(provider Provider) bool { return slices.ContainsFunc(r.Providers, provider.same) }

func (r Rule) with(providers []Provider) Rule { return Rule{r.Resources, providers} }

// SameRules reports whether two configurations have the same providers in the same order.
func SameRules(a, b []Rule) bool {
	return slices.EqualFunc(a, b, func(a, b Rule) bool { return slices.EqualFunc(a.Providers, b.Providers, Provider.same) })
}

func isSecrets(resource string) bool { return resource == "secrets" || resource == "secrets." }

// SecretsRule returns the position of the rule that decides for Secrets, or -1.
func SecretsRule(rules []Rule) int {
	return slices.IndexFunc(rules, func(r Rule) bool {
		return slices.ContainsFunc(r.Resources, func(resource string) bool { return isSecrets(resource) || resource == "*." || resource == "*.*" })
	})
}

// withSecretsRule gives Secrets a rule of their own if they have none, or share
// one that exempts other resources. That changes nothing for kube-apiserver.
func withSecretsRule(rules []Rule) []Rule {
	rules = slices.Clone(rules)
	if i := SecretsRule(rules); i >= 0 {
		others := slices.DeleteFunc(slices.Clone(rules[i].Resources), isSecrets)
		if len(others) == 0 || len(rules[i].Providers) > 1 || rules[i].writer().Kind != plan.Identity {
			return rules
		}
		rules[i].Resources = others
	}
	return slices.Insert(rules, 0, Rule{[]string{"secrets"}, []Provider{identity}})
}

// namer gives out provider names that nothing is stored under.
type namer map[string]bool

func newNamer(rules []Rule) namer {
	taken := namer{}
	for _, rule := range rules {
		for _, provider := range rule.Providers {
			taken[provider.Name] = true
		}
	}
	return taken
}

// next counts on from the highest number in use, so that a name in an old backup does not come back.
func (taken namer) next(kind string) string {
	base := "aws-kms-" + kind[len("kms:"):]
	highest := 0
	for name := range taken {
		var number int
		if _, err := fmt.Sscanf(name, base+"-%d", &number); err == nil || name == base {
			highest = max(highest, number, 1)
		}
	}
	name := base
	if highest > 0 {
		name = fmt.Sprintf("%s-%d", base, highest+1)
	}
	taken[name] = true
	return name
}
