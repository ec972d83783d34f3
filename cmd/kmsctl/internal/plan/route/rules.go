package route

import (
	"fmt"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
)

// ruleChanges holds the rules of each stage.
type ruleChanges struct {
	read, write, final state.BoundRules
	affected           []bool
	moves              bool // what some rule writes changes
}

// of fills in a goal that keeps a rule's writer.
func (g Goal) of(rule state.BoundRule) Goal {
	if g.Socket.Plugin == "" && !g.Plaintext {
		g.Socket, g.Kind = rule.Writer().Socket, rule.Writer().Kind
	}
	return g
}

func changeRules(today state.BoundRules, goals []Goal, plugins pluginChanges) (c ruleChanges) {
	names := takenNames(today)
	for i, rule := range today {
		goal := goals[i].of(rule)
		socket := plugins.of(goal.Socket)
		writer := writerFor(rule, goal, socket, names)
		moves := !writer.Same(rule.Writer()) || writer.Kind == encconfig.KMSv2 && socket.newKeyID

		readers := slices.DeleteFunc(slices.Clone(rule.Providers), writer.Same)
		kept := slices.DeleteFunc(slices.Clone(readers), func(reader state.BoundProvider) bool {
			superseded := reader.IsIdentity() || reader.Same(rule.Writer()) || reader.Socket == writer.Socket
			return goal.Prune || goal.Plaintext || moves && superseded
		})
		read, write, final := rule, rule, rule
		if !rule.Has(writer) {
			read.Providers = append(slices.Clip(rule.Providers), writer)
		}
		write.Providers, final.Providers = slices.Insert(readers, 0, writer), slices.Insert(kept, 0, writer)
		if rule.Borrows && moves { // what it borrows stays whole, behind the writer
			write.Providers = slices.Concat([]state.BoundProvider{writer}, rule.Providers)
		}

		dependsOnChange := slices.ContainsFunc(rule.Providers, func(p state.BoundProvider) bool {
			return plugins.of(p.Socket).outdated || plugins.of(p.Socket).narrows
		})
		c.read, c.write, c.final = append(c.read, read), append(c.write, write), append(c.final, final)
		c.affected = append(c.affected, moves || len(kept) < len(readers) || dependsOnChange)
		c.moves = c.moves || moves
	}
	return c
}

// writerFor returns the provider that a rule is to write with.
func writerFor(rule state.BoundRule, goal Goal, socket socketChange, names providerNames) state.BoundProvider {
	switch {
	case goal.Plaintext:
		return state.Identity
	case goal.Socket.Plugin == "":
		return rule.Writer()
	}
	onSocket := slices.DeleteFunc(slices.Clone(rule.Providers), func(p state.BoundProvider) bool { return p.Socket != goal.Socket })
	// KMS v1 has no key id, so only a new name makes the old data stale.
	needsNewName := goal.Kind == encconfig.KMSv1 && socket.outdated
	if i := slices.IndexFunc(onSocket, func(p state.BoundProvider) bool { return p.Kind == goal.Kind }); i >= 0 && !needsNewName {
		return onSocket[i]
	}
	writer := state.BoundProvider{Kind: goal.Kind, Name: names.next(goal.Kind), Socket: goal.Socket, New: true}
	if len(onSocket) > 0 {
		writer.Entry = onSocket[0].Entry
	}
	return writer
}

// providerNames holds those that something may be stored under.
type providerNames map[string]bool

func takenNames(rules state.BoundRules) providerNames {
	taken := providerNames{}
	for _, rule := range rules {
		for _, provider := range rule.Providers {
			taken[provider.Name] = true
		}
	}
	return taken
}

// next counts on from the highest number in use, so that a name in an old backup does not come back.
func (taken providerNames) next(kind encconfig.Kind) string {
	base := "aws-kms-" + kind.APIVersion()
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
