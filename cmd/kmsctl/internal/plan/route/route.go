// Package route finds the stages from one state of a control plane's
// encryption to another. It reads and writes no files, and keeps three rules:
//
//   - No stage lets a server write what a server in the stage before cannot read.
//   - Whatever a stage stops reading was made stale and rewritten before.
//   - Nothing becomes plaintext unless a Goal asks for it.
package route

import (
	"fmt"
	"maps"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
)

// Wanted is the state to reach.
type Wanted struct {
	// Plugins are those that run at the end. A plugin keeps its sockets.
	Plugins map[string]*state.PluginSetup
	// Goals has one for each of today's rules.
	Goals []Goal
	// RewriteAll names a plugin all of whose data is to be written again, even if its flags give no reason.
	RewriteAll string
}

// Goal is what becomes of a rule. The zero Goal keeps its writer.
type Goal struct {
	// Socket and Kind, if set, are how the rule is to write.
	Socket state.Socket
	Kind   encconfig.Kind
	// Plaintext has it write with identity.
	Plaintext bool
	// Prune drops every provider that only reads.
	Prune bool
}

// Step is a stage before it has files. The fields are those of plan.Stage.
type Step struct {
	state.State
	Purpose        plan.Purpose
	Prove, Rewrite bool
}

// Route is the way from today to what is wanted.
type Route struct {
	Steps []Step // from today
	// Affected says for each rule whether it is rewritten.
	Affected []bool
	goals    []Goal
}

// Find returns the shortest route that keeps the rules.
func Find(today state.State, wanted Wanted) (Route, error) {
	plugins := pluginChanges{}
	for name, final := range wanted.Plugins {
		change, err := changePlugin(name, today, final, wanted)
		if err != nil {
			return Route{}, err
		}
		plugins[name] = change
	}
	for name, old := range today.Plugins {
		if wanted.Plugins[name] == nil { // it serves until no rule uses it
			plugins[name] = unchanged(old)
		}
	}
	rules := changeRules(today.Rules, wanted.Goals, plugins)
	r := Route{Steps: []Step{{State: today, Purpose: plan.Today}}, Affected: rules.affected, goals: wanted.Goals}

	if rules.moves {
		if plugins.mustLearnFirst() || !rules.read.SameProviders(today.Rules) {
			r.add(plan.Read, plugins.at(plan.Read), rules.read)
		}
		r.add(plan.Write, plugins.at(plan.Write), rules.write)
		r.last().Rewrite = true
	}
	final, purpose := state.State{Plugins: plugins.at(plan.Forget), Rules: rules.final}, plan.Write
	if rules.moves || readsLess(final, r.last().State) {
		purpose, r.last().Rewrite = plan.Forget, true
	}
	r.add(purpose, final.Plugins, final.Rules)

	left := maps.Clone(r.last().Plugins)
	maps.DeleteFunc(left, func(name string, _ *state.PluginSetup) bool { return wanted.Plugins[name] == nil })
	r.add(plan.Remove, left, final.Rules)
	return r, r.check()
}

func (r *Route) last() *Step { return &r.Steps[len(r.Steps)-1] }

// Today returns the state that the route starts from.
func (r Route) Today() state.State { return r.Steps[0].State }

// Final returns the state that it ends in.
func (r Route) Final() state.State { return r.last().State }

// add appends a step, unless it would change nothing.
func (r *Route) add(purpose plan.Purpose, plugins map[string]*state.PluginSetup, rules state.BoundRules) {
	before, step := r.last().State, Step{State: state.State{Plugins: plugins, Rules: rules}, Purpose: purpose}
	for name, plugin := range plugins {
		running := before.Plugins[name]
		if plugin.Same(running) {
			plugins[name] = running // which spares a restart
		}
		// Another caller may lack a grant for the key of some old data.
		step.Prove = step.Prove || before.Rules.Use(name) && !plugin.SameCaller(running)
	}
	step.Prove = step.Prove || readsLess(step.State, before)
	if !maps.Equal(plugins, before.Plugins) || !rules.SameProviders(before.Rules) {
		r.Steps = append(r.Steps, step)
	}
}

// readsLess reports whether some rule gives up a way to read.
func readsLess(next, before state.State) bool {
	for i, rule := range before.Rules {
		for _, provider := range rule.Providers {
			socket := provider.Socket
			if !next.Rules[i].Has(provider) || socket.Plugin != "" && !next.Plugins[socket.Plugin].ReadsAllOf(socket.Position, before.Plugins[socket.Plugin]) {
				return true
			}
		}
	}
	return false
}

// check refuses a route that the daemon could not run, or that would decrypt unasked.
func (r Route) check() error {
	for _, step := range r.Steps {
		for _, plugin := range step.Plugins {
			if plugin.Problem != nil {
				return fmt.Errorf("the daemon would refuse the flags of the %s stage:\n%w", step.Purpose, plugin.Problem)
			}
		}
		for i, rule := range step.Rules {
			decrypts := step.Rewrite && r.Affected[i] && rule.Writer().IsIdentity() && !rule.IsExemption()
			if decrypts && !r.goals[i].Plaintext {
				return fmt.Errorf("%s are written in plaintext and may still be stored encrypted, so this change would decrypt them; "+
					"add --resources '%[1]s' to encrypt them, or first decrypt them on purpose with --off --resources '%[1]s'", strings.Join(rule.Resources, ","))
			}
		}
	}
	return nil
}
