package route

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

func (r Route) ends() (today, final State) { return r.Steps[0].State, r.Steps[len(r.Steps)-1].State }

// EncryptsPlaintext reports whether the route rewrites what may be stored as plaintext.
func (r Route) EncryptsPlaintext() bool {
	today, final := r.ends()
	for i, rule := range today.Rules {
		if rule.writer().Kind == plan.Identity && final.Rules[i].writer().Kind != plan.Identity {
			return true
		}
	}
	return false
}

// RetiredKeys returns the ARNs that today's flags name, and the last step's surely do not.
// Others are the keys of the node's other plugins.
func (r Route) RetiredKeys(others []config.Key) (arns []string) {
	today, final := r.ends()
	if today.Plugin == nil {
		return nil
	}
	for _, key := range today.Plugin.keys() {
		mayUse := func(other config.Key) bool { return other.Name.IsAlias() || keyname.Same(other.Name, key) }
		if !holds(final.Plugin.keys(), key) && !slices.ContainsFunc(slices.Concat(final.Plugin.OtherKeys(), others), mayUse) {
			arns = append(arns, key.String())
		}
	}
	return arns
}

// Changes says how the last step differs from today.
func (r Route) Changes() []string {
	changes := []string{}
	today, final := r.ends()
	for i, rule := range today.Rules {
		if now := final.Rules[i].writer(); !now.same(rule.writer()) {
			changes = append(changes, fmt.Sprintf("%s: from %s to %s", strings.Join(rule.Resources, ", "), rule.writer(), now))
		}
	}
	if today.Plugin == nil {
		changes = append(changes, "the plugin is installed, with the key "+final.Plugin.Key.String())
	} else {
		changes = append(changes, today.Plugin.changesTo(final.Plugin)...)
	}
	if dropped := droppedProviders(today, final); dropped != "" {
		changes = append(changes, "no longer read: "+dropped)
	}
	return changes
}

func (p *Plugin) changesTo(final *Plugin) (changes []string) {
	from := func(what, old, now string) {
		if old != now {
			changes = append(changes, fmt.Sprintf("%s: from %s to %s", what, orNone(old), orNone(now)))
		}
	}
	from("the program", p.Program, final.Program)
	from("the key", p.Key.String(), final.Key.String())
	from("the context", config.FormatContext(p.context()), config.FormatContext(final.context()))
	format := map[bool]string{false: "direct", true: "envelope"}
	from("the format", format[p.envelope()], format[final.envelope()])
	from("the shared KEK", p.sharedKEK(), final.sharedKEK())
	from("the recovery recipients", p.RecipientsDigest, final.RecipientsDigest)

	var others []string
	both := maps.Clone(p.Flags)
	maps.Copy(both, final.Flags)
	for _, flag := range slices.Sorted(maps.Keys(both)) {
		told := slices.Contains([]string{"encryption-context", flagFormat, flagKEKFile, "recovery-recipients-file"}, flag) ||
			(flag == "key" || flag == "region") && p.Key != final.Key
		if !told && !slices.Equal(p.Flags[flag], final.Flags[flag]) {
			others = append(others, "--"+flag)
		}
	}
	if p.sharedKEK() == final.sharedKEK() && !slices.EqualFunc(p.KEKs, final.KEKs, slices.Equal) {
		others = append(others, "the KEKs that only read")
	}
	if !p.Environment.equal(final.Environment) {
		others = append(others, "the environment")
	}
	if len(others) > 0 {
		changes = append(changes, "the plugin's settings: "+strings.Join(others, ", "))
	}
	return changes
}

func orNone(text string) string {
	if text == "" {
		return "none"
	}
	return text
}

func droppedProviders(before, after State) string {
	var dropped []string
	for i, rule := range before.Rules {
		for _, provider := range rule.Providers {
			if !after.Rules[i].Has(provider) && !slices.Contains(dropped, provider.String()) {
				dropped = append(dropped, provider.String())
			}
		}
	}
	return strings.Join(dropped, ", ")
}

// Kept names what still only reads at the end, and Prune would drop.
func (r Route) Kept() (kept []string) {
	_, final := r.ends()
	for _, rule := range final.Rules {
		for _, provider := range rule.Providers[1:] {
			if rule.usesPlugin() && !slices.Contains(kept, provider.String()) {
				kept = append(kept, provider.String())
			}
		}
	}
	for _, flag := range []string{flagPreviousKey, flagPreviousContext} {
		if final.Plugin.Flags[flag] != nil {
			kept = append(kept, "--"+flag)
		}
	}
	return kept
}

// Summary says what step n is for.
func (r Route) Summary(n int) string {
	step := r.Steps[n]
	switch step.Purpose {
	case plan.Today:
		return "Today"
	case plan.Read:
		return "Learn to read the new, and write as before"
	case plan.Write:
		if !step.Rewrite {
			return "Change the plugin's settings"
		}
		return "Write the new, and still read the old"
	}
	if step.Plugin.Upstream {
		return "Go back to kubernetes-sigs/aws-encryption-provider"
	}
	return "Stop reading the old"
}
