// Package route finds the stages from one state of a control plane's
// encryption to another. It reads and writes no files.
//
// Its rule is that no stage lets a server write what a server in the stage
// before cannot read, and that none reads less than the one before without a proof.
package route

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// State is how every node runs.
type State struct {
	Plugin *Plugin // nil before a first encryption
	Rules  []Rule
}

// Wish is the state to reach.
type Wish struct {
	Plugin *Plugin
	// Kind is the KMS API that is asked for. Without one a rule keeps its own,
	// and one that has none gets DefaultKind.
	Kind, DefaultKind string
	// Prune drops every provider, key and context that only reads.
	Prune bool
}

// Step is a stage before it has files. The fields are those of plan.Stage.
type Step struct {
	State
	Purpose        plan.Purpose
	Prove, Rewrite bool
}

// Route is the way from today to a wish.
type Route struct {
	Steps []Step // from today
	// Affected says for each rule whether it is rewritten and proven.
	Affected []bool
	// RewritesAll says that nothing that the plugin has stored stays as it is.
	RewritesAll bool
}

// Find returns the shortest route that keeps the rule.
func Find(today State, wish Wish) (Route, error) {
	today.Rules = withSecretsRule(today.Rules)
	p := &planner{today: today, wish: wish, final: wish.Plugin.clone()}
	// The flags of a plugin that no provider uses have stored nothing.
	p.used = today.Plugin != nil && slices.ContainsFunc(today.Rules, Rule.usesPlugin)
	if err := p.planPlugins(); err != nil {
		return Route{}, err
	}
	p.planRules()
	route := p.route()
	for _, step := range route.Steps[1:] {
		if _, err := config.Parse(step.Plugin.Flags.Args()); err != nil {
			return Route{}, fmt.Errorf("the daemon would refuse the flags of the %s stage:\n%w", step.Purpose, err)
		}
	}
	return route, nil
}

type planner struct {
	today State
	wish  Wish
	used  bool

	read, write, final *Plugin
	// everything says that all that the plugin has stored must be written again,
	// whether kube-apiserver can see a reason or not.
	everything bool

	readRules, writeRules, finalRules []Rule
	affected                          []bool
	moves                             bool // what some rule writes changes

	steps []Step
}

func (p *planner) planPlugins() error {
	old, final := p.today.Plugin, p.final
	if p.wish.Prune {
		delete(final.Flags, flagPreviousKey)
		delete(final.Flags, flagPreviousContext)
	}
	if !p.used {
		p.read, p.write = final, final
		return nil
	}
	rewraps := !old.wrapsAs(final)
	if rewraps {
		final.tidy()
	}
	if err := p.refusal(); err != nil {
		return err
	}
	p.everything = rewraps || (p.wish.Prune || final.Upstream) && !final.readsAllNamedBy(old) || p.wish.Prune && final.Upstream

	p.write = final.clone()
	if final.Upstream { // it comes last, since it cannot help with the way there
		p.write.Program, p.write.Upstream = old.Program, false
	}
	asBefore := old
	if !old.sameCaller(final) { // KMS looks for an alias or key id in the caller's account
		asBefore = old.withKeyARN()
	}
	if id := p.write.KeyID(); p.everything && p.writesV2() && (id == old.KeyID() || id == asBefore.KeyID()) {
		// A context is not part of the key id, so nothing would turn stale.
		sum := sha256.Sum256([]byte(old.KeyID() + config.FormatContext(final.context())))
		p.write.Flags[flagSuffix] = []string{fmt.Sprintf("%.4x", sum)}
		if !final.Upstream {
			final.take(p.write, flagSuffix)
		}
	}
	p.read = p.write.writingAs(asBefore)
	p.read.learn(old)
	p.read.learn(p.write)
	if old.MaybeUpstream && p.write.envelope() {
		p.read.markAsOurs()
	}
	p.write.learn(old)
	return nil
}

// refusal says why there is no safe route, if there is none.
func (p *planner) refusal() error {
	old, final := p.today.Plugin, p.final
	moved := !keyname.Same(old.Key, final.Key) || !maps.Equal(old.context(), final.context())
	sharedChange := old.envelope() != final.envelope() || old.sharedKEK() != final.sharedKEK() || old.RecipientsDigest != final.RecipientsDigest ||
		old.Config().KeyIDSuffix != final.Config().KeyIDSuffix || !maps.Equal(old.context(), final.context())
	switch {
	case moved && final.sharedKEK() != "" && slices.Equal(final.KEKs[0], firstOf(old.KEKs)):
		return errors.New("today's shared KEK is wrapped under the old key and context, so it cannot write after the move; " +
			"make one with 'kmsctl kek' and the new --key and --encryption-context, and give --kek-file with it on the first line")
	case sharedChange && slices.ContainsFunc(p.today.Rules, func(r Rule) bool { return r.writer().Served == OtherSocket }):
		return errors.New("the plugin writes through several sockets, and this change would apply to them all; " +
			"first move the other rules to the socket that Secrets use, or give them a plugin of their own")
	case old.MaybeUpstream && !final.same(old) && old.Config().Keys[old.Socket].FormerContext != nil:
		return errors.New("the plugin has --encryption-context more than once, and builds of kubernetes-sigs/aws-encryption-provider differ in " +
			"what they write then; first join them with commas if yours is from before November 2024, and otherwise remove all but the first")
	}
	return nil
}

func firstOf(keks [][]byte) []byte {
	if len(keks) == 0 {
		return nil
	}
	return keks[0]
}

// kind returns the KMS API that a rule is to write with, or "" if its writer is not the plan's business.
func (p *planner) kind(i int) string {
	rule := p.today.Rules[i]
	if i != SecretsRule(p.today.Rules) && rule.writer().Served != OnSocket {
		return ""
	}
	if p.wish.Kind != "" {
		return p.wish.Kind
	}
	if j := slices.IndexFunc(rule.Providers, func(p Provider) bool { return p.Served == OnSocket }); j >= 0 {
		return rule.Providers[j].Kind
	}
	return p.wish.DefaultKind
}

func (p *planner) writesV2() bool {
	for i := range p.today.Rules {
		if p.kind(i) == plan.KMSv2 {
			return true
		}
	}
	return false
}

// writer returns the provider that a rule is to write with.
func (p *planner) writer(i int, names namer) Provider {
	rule, kind := p.today.Rules[i], p.kind(i)
	if kind == "" {
		return rule.writer()
	}
	// KMS v1 has no key id, so only a new name makes the old data stale.
	j := slices.IndexFunc(rule.Providers, func(p Provider) bool { return p.Served == OnSocket && p.Kind == kind })
	if j >= 0 && (kind == plan.KMSv2 || !p.everything) {
		return rule.Providers[j]
	}
	provider := Provider{Kind: kind, Name: names.next(kind), Served: OnSocket, New: true}
	if j := slices.IndexFunc(rule.Providers, func(p Provider) bool { return p.Served == OnSocket }); j >= 0 {
		provider.Entry = rule.Providers[j].Entry
	}
	return provider
}

func (p *planner) planRules() {
	old := p.today.Plugin
	newKeyID := p.used && (old.KeyID() != p.write.KeyID() || old.Config().TrackKeyMaterial != p.write.Config().TrackKeyMaterial)
	narrows := p.used && (!p.final.readsAllOf(old) || !p.final.sameCaller(old))
	names := newNamer(p.today.Rules)
	for i, rule := range p.today.Rules {
		writer := p.writer(i, names)
		moves := !writer.same(rule.writer()) || writer.Served == OnSocket && writer.Kind == plan.KMSv2 && newKeyID
		pruned := p.wish.Prune && (p.kind(i) != "" || rule.usesPlugin())
		read := rule.Providers
		if !rule.Has(writer) {
			read = append(slices.Clip(read), writer)
		}
		write := append([]Provider{writer}, slices.DeleteFunc(slices.Clone(read), writer.same)...)
		final := append([]Provider{writer}, slices.DeleteFunc(slices.Clone(write[1:]), func(other Provider) bool {
			return pruned || moves && (other.Kind == plan.Identity || other.Served == OnSocket || other.same(rule.writer()))
		})...)

		p.readRules, p.writeRules, p.finalRules = append(p.readRules, rule.with(read)), append(p.writeRules, rule.with(write)), append(p.finalRules, rule.with(final))
		p.affected = append(p.affected, moves || len(final) < len(write) || rule.usesPlugin() && (p.everything || narrows))
		p.moves = p.moves || moves
	}
}

func (p *planner) route() Route {
	old := p.today.Plugin
	p.steps = []Step{{State: p.today, Purpose: plan.Today}}
	if p.moves {
		switch {
		case p.used && !old.reads(p.write):
			p.add(plan.Read, p.read, p.readRules)
		case SameRules(p.readRules, p.today.Rules):
		case p.used && !old.MaybeUpstream: // whose old builds do not serve KMS v2
			p.add(plan.Read, old, p.readRules) // its other changes can wait, which spares a restart
		default:
			p.add(plan.Read, p.sparing(p.read), p.readRules)
		}
		p.add(plan.Write, p.sparing(p.write), p.writeRules)
		p.last().Rewrite = true
	}
	purpose := plan.Write
	if p.moves || p.drops(p.final, p.finalRules) {
		purpose, p.last().Rewrite = plan.Forget, true
	}
	p.add(purpose, p.sparing(p.final), p.finalRules)
	return Route{p.steps, p.affected, p.everything}
}

func (p *planner) last() *Step { return &p.steps[len(p.steps)-1] }

// sparing returns the plugin that already runs, if it is as good as this one.
func (p *planner) sparing(plugin *Plugin) *Plugin {
	if plugin.same(p.last().Plugin) {
		return p.last().Plugin
	}
	return plugin
}

// drops reports whether a next step would give up a way to read.
func (p *planner) drops(plugin *Plugin, rules []Rule) bool {
	last := p.last()
	return p.used && !plugin.readsAllOf(last.Plugin) ||
		!slices.EqualFunc(rules, last.Rules, func(next, now Rule) bool { return len(next.Providers) >= len(now.Providers) })
}

func (p *planner) add(purpose plan.Purpose, plugin *Plugin, rules []Rule) {
	last := p.last()
	if plugin == last.Plugin && SameRules(rules, last.Rules) {
		return
	}
	// Another caller may lack a grant for the key of some old data.
	prove := p.drops(plugin, rules) || p.used && !plugin.sameCaller(last.Plugin)
	// The IAM policy of a forget stage no longer grants today's key.
	prove = prove || p.used && purpose == plan.Forget && !keyname.Same(p.today.Plugin.Key, plugin.Key)
	p.steps = append(p.steps, Step{State: State{plugin, rules}, Purpose: purpose, Prove: prove})
}
