package planner

import (
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/route"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
)

// This file says what becomes of each rule.

// separate gives the entries rules of their own, wherever leave says that the rest of their rule is to stay as it is.
func (c *changer) separate(entries []string, leave func(state.BoundRule) bool) {
	ruleOf := func(entry string) int { return c.today.Rules.For(encconfig.ParseResource(entry), encconfig.Newest) }
	for len(entries) > 0 {
		from := ruleOf(entries[0])
		together := slices.DeleteFunc(slices.Clone(entries), func(entry string) bool { return ruleOf(entry) != from })
		entries = slices.DeleteFunc(slices.Clone(entries), func(entry string) bool { return ruleOf(entry) == from })
		if from < 0 || leave(c.today.Rules[from]) {
			c.today.Rules = c.today.Rules.Separate(together, from)
		}
	}
}

// decidesFor reports whether rule i is that of one of the entries.
func (c *changer) decidesFor(i int, entries ...string) bool {
	return slices.ContainsFunc(entries, func(entry string) bool {
		return c.today.Rules.For(encconfig.ParseResource(entry), encconfig.Newest) == i
	})
}

// wantEncryption has Secrets and --resources written through the edited socket.
// Every other rule keeps its writer.
func (c *changer) wantEncryption(wanted *route.Wanted) {
	// Secrets come out of an exemption even if a wildcard that was asked for covers them.
	asked := withSecrets(c.Resources)
	if c.today.Rules.For(encconfig.Secrets, encconfig.Newest) >= 0 {
		c.separate([]string{"secrets"}, state.BoundRule.IsExemption)
	}
	c.separate(asked, state.BoundRule.IsExemption)

	api := encconfig.KMSv1
	if c.KMSv2 {
		api = encconfig.KMSv2
	}
	secretsAPI := c.apiFor(c.today.Rules[c.today.Rules.For(encconfig.Secrets, encconfig.Newest)], c.edited, api)
	for i, rule := range c.today.Rules {
		goal, writer := route.Goal{}, rule.Writer()
		underWildcard := slices.ContainsFunc(rule.Resources, func(entry string) bool { return c.isAskedFor(entry) })
		switch {
		case c.decidesFor(i, "secrets"):
			goal = route.Goal{Socket: c.edited, Kind: secretsAPI}
		case writer.Socket.Plugin == c.edited.Plugin:
			goal = route.Goal{Socket: writer.Socket, Kind: c.apiFor(rule, writer.Socket, api)}
		case writer.Kind.IsKMS(): // another plugin encrypts it already
		case c.decidesFor(i, asked...):
			goal = route.Goal{Socket: c.edited, Kind: c.apiFor(rule, c.edited, secretsAPI)}
		case underWildcard:
			c.warn(resourcesFlag, "an earlier rule masks the wildcard, so "+strings.Join(rule.Resources, ", ")+" are still written as "+writer.String(),
				"name them too, if that rule is not meant to exempt them")
		}
		goal.Prune = c.options.Prune && (goal.Socket.Plugin != "" || rule.Uses(c.edited.Plugin))
		wanted.Goals = append(wanted.Goals, goal)
	}
}

// isAskedFor reports whether --resources covers an entry of a rule.
func (c *changer) isAskedFor(entry string) bool {
	return slices.ContainsFunc(c.Resources, func(asked string) bool { return covers(asked, entry) })
}

// apiFor returns the KMS API with which a rule is to write through a socket: the
// one that was asked for, or else the one that it has there, or else usual.
func (c *changer) apiFor(rule state.BoundRule, socket state.Socket, usual encconfig.Kind) encconfig.Kind {
	if i := slices.IndexFunc(rule.Providers, func(p state.BoundProvider) bool { return p.Socket == socket }); i >= 0 && !c.asksForAPI {
		return rule.Providers[i].Kind
	}
	return usual
}
