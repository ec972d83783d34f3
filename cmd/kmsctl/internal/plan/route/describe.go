package route

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// EncryptsPlaintext reports whether the route encrypts what is written as plaintext today.
func (r Route) EncryptsPlaintext() bool {
	for i, rule := range r.Today().Rules {
		if rule.Writer().IsIdentity() && !r.Final().Rules[i].Writer().IsIdentity() {
			return true
		}
	}
	return false
}

// Decrypts returns the entries of the rules whose resources become plaintext.
func (r Route) Decrypts() (entries []string) {
	for i, rule := range r.Today().Rules {
		if r.goals[i].Plaintext && !rule.IsExemption() {
			entries = append(entries, rule.Resources...)
		}
	}
	return entries
}

func namedKeys(s state.State) (keys []keyname.Name) {
	for _, name := range s.PluginNames() {
		for socket := range s.Plugins[name].Keys {
			keys = append(keys, s.Plugins[name].NamedKeys(socket)...)
		}
	}
	return keys
}

// RetiredKeys returns the ARNs that some socket's flags name today, and surely none at the end.
func (r Route) RetiredKeys() (arns []string) {
	kept := namedKeys(r.Final())
	if slices.ContainsFunc(kept, keyname.Name.IsAlias) { // it may name any of them
		return nil
	}
	for _, key := range namedKeys(r.Today()) {
		if key.IsKeyARN() && !state.Holds(kept, key) {
			arns, kept = append(arns, key.String()), append(kept, key)
		}
	}
	return arns
}

// NeedsUnnamedKey reports whether a socket may hold data, at the end, under a key
// that its flags no longer name. Since another socket's do, that key is not
// among the RetiredKeys, and no proof will show it unused.
func (r Route) NeedsUnnamedKey() bool {
	today, final := r.Today(), r.Final()
	for name, old := range today.Plugins {
		now := final.Plugins[name]
		if now == nil {
			continue
		}
		for socket := range old.Keys {
			if !old.Wrapping(socket).Same(now.Wrapping(socket)) { // all its data is rewritten
				continue
			}
			namedOrUnread := slices.Concat(now.NamedKeys(socket), now.MissingKeys(socket, old))
			for _, key := range old.NamedKeys(socket) {
				if !state.Holds(namedOrUnread, key) && state.Holds(namedKeys(final), key) {
					return true
				}
			}
		}
	}
	return false
}

// Changes says how the last step differs from today, one phrase for each change.
func (r Route) Changes() []string {
	changes := []string{}
	today, final := r.Today(), r.Final()
	var dropped []string
	for i, rule := range today.Rules {
		if change := r.ruleChange(i); change != "" {
			changes = append(changes, strings.Join(rule.Resources, ", ")+": "+change)
		}
		for _, provider := range rule.Providers {
			if !final.Rules[i].Has(provider) && !slices.Contains(dropped, provider.String()) {
				dropped = append(dropped, provider.String())
			}
		}
	}
	for _, name := range final.PluginNames() {
		if old, now := today.Plugins[name], final.Plugins[name]; old == nil {
			changes = append(changes, "the plugin is installed, with the key "+now.Keys[0].String())
		} else {
			changes = append(changes, pluginDifferences(old, now)...)
		}
	}
	if len(dropped) > 0 {
		changes = append(changes, "no longer read: "+strings.Join(dropped, ", "))
	}
	for _, name := range today.PluginNames() {
		if final.Plugins[name] == nil {
			changes = append(changes, "the plugin is removed: "+name)
		}
	}
	return changes
}

func (r Route) ruleChange(i int) string {
	rule, writer := r.Today().Rules[i], r.Final().Rules[i].Writer()
	rewritten := r.Affected[i] && slices.ContainsFunc(r.Steps, func(step Step) bool { return step.Rewrite })
	switch {
	case r.goals[i].Plaintext && !rule.IsExemption():
		return "decrypted, and stored as plaintext from then on, for anyone who reads etcd or a backup of it"
	case !writer.Same(rule.Writer()):
		return fmt.Sprintf("from %s to %s", rule.Writer(), writer)
	case rewritten && len(rule.Providers) > 1:
		return "whatever another provider has stored is rewritten with " + writer.String()
	}
	return ""
}

func pluginDifferences(old, final *state.PluginSetup) (changes []string) {
	var told []string // the flags that need no other mention
	from := func(what, was, now, flag string) {
		if was != now {
			changes, told = append(changes, fmt.Sprintf("%s: from %s to %s", what, cmp.Or(was, "none"), cmp.Or(now, "none"))), append(told, flag)
		}
	}
	from("the program", old.Program, final.Program, "")
	for socket, key := range old.Config.Keys {
		where := ""
		if len(old.Keys) > 1 {
			where = " of " + key.Socket
		}
		from("the key"+where, old.Keys[socket].String(), final.Keys[socket].String(), "key")
		from("the context"+where, old.Wrapping(socket).Context, final.Wrapping(socket).Context, "encryption-context")
		from("the failover regions (--replica-regions)"+where, strings.Join(old.Config.ReplicaRegions, ","), strings.Join(final.Config.ReplicaRegions, ","), "replica-regions")
	}
	was, now := old.Wrapping(0), final.Wrapping(0) // what follows is the same for every socket
	format := map[bool]string{false: "direct", true: "envelope"}
	from("the format", format[was.Envelope], format[now.Envelope], "format")
	from("the shared KEK", was.KEK, now.KEK, "kek-file")
	from("the recovery recipients", old.RecipientsDigest, final.RecipientsDigest, "recovery-recipients-file")

	var settings []string
	for _, flag := range differing(old.Flags, final.Flags, slices.Equal) {
		switch {
		case slices.Contains(told, flag):
		case final.Flags[flag] == nil:
			settings = append(settings, "--"+flag+" goes")
		default:
			settings = append(settings, "--"+flag+"="+strings.Join(final.Flags[flag], ","))
		}
	}
	if was.KEK == now.KEK && !slices.EqualFunc(old.KEKs, final.KEKs, slices.Equal) {
		settings = append(settings, "the KEKs that only read")
	}
	if !old.Environment.Equal(final.Environment) {
		settings = append(settings, "the environment ("+strings.Join(environmentDifferences(old.Environment, final.Environment), ", ")+")")
	}
	if len(settings) > 0 {
		changes = append(changes, "the plugin's settings: "+strings.Join(settings, ", "))
	}
	return changes
}

// environmentDifferences gives no values, which may be passwords.
func environmentDifferences(old, final state.Environment) []string {
	names := differing(old.Variables, final.Variables, func(a, b string) bool { return a == b })
	if old.CABundle != final.CABundle {
		names = append(names, "the CA bundle")
	}
	if old.SELinux != final.SELinux {
		names = append(names, "the SELinux label")
	}
	return names
}

// differing returns the names whose values differ, in order.
func differing[M ~map[string]V, V any](a, b M, equal func(V, V) bool) []string {
	names := slices.Collect(maps.Keys(a))
	names = slices.AppendSeq(names, maps.Keys(b))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return equal(a[name], b[name]) })
}

// Kept names what still only reads at the end, of a plugin and the rules that use it.
func (r Route) Kept(plugin string) (kept []string) {
	final := r.Final()
	for _, rule := range final.Rules {
		for _, provider := range rule.Providers[1:] {
			if rule.Uses(plugin) && !slices.Contains(kept, provider.String()) {
				kept = append(kept, provider.String())
			}
		}
	}
	for _, flag := range []string{state.PreviousKey, state.PreviousContext} {
		if p := final.Plugins[plugin]; p != nil && p.Flags[flag] != nil {
			kept = append(kept, "--"+flag)
		}
	}
	return kept
}

// Summary says what a step is for.
func (s Step) Summary() string {
	toUpstream := slices.ContainsFunc(s.PluginNames(), func(name string) bool { return s.Plugins[name].Upstream })
	switch {
	case s.Purpose == plan.Today:
		return "Today"
	case s.Purpose == plan.Read:
		return "Learn to read the new, and write as before"
	case s.Purpose == plan.Write && s.Rewrite:
		return "Write the new, and still read the old"
	case s.Purpose == plan.Write:
		return "Change the plugin's settings"
	case s.Purpose == plan.Remove:
		return "Remove the plugin"
	case toUpstream:
		return "Go back to kubernetes-sigs/aws-encryption-provider"
	}
	return "Stop reading the old"
}
