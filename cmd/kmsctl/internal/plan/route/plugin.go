package route

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// The daemon's flags that the planner sets.
const (
	flagFormat          = "format"
	flagSuffix          = "key-id-suffix"
	flagKEKFile         = "kek-file"
	flagAllowed         = "allowed-keys"
	flagPreviousKey     = "previous-key"
	flagPreviousContext = "previous-encryption-context"
)

// writingFlags decide what is written, or go with the key that does.
var writingFlags = []string{
	"key", "region", "replica-regions", "encryption-context", flagFormat, flagSuffix, flagKEKFile, "track-key-material", "recovery-recipients-file",
}

// Plugin is one way to run the daemon. States share a Plugin for as long as it
// needs no restart.
type Plugin struct {
	Flags config.Values
	// Socket is the position in --key and --listen that the plan is about, and
	// Key is the ARN of the key there.
	Socket int
	Key    keyname.Name

	// KEKs and Recipients are what the files of those flags hold.
	KEKs             [][]byte
	Recipients       string
	RecipientsDigest string

	Program     string // an image, or a binary's path
	Environment Environment
	// Upstream says that it is kubernetes-sigs/aws-encryption-provider, and
	// MaybeUpstream that nothing rules that out.
	Upstream, MaybeUpstream bool
}

// Environment is what a plugin gets from its pod or unit beside flags.
type Environment struct {
	Variables map[string]string
	CABundle  string
	SELinux   bool
}

// Config returns what the daemon makes of the flags. Find has seen that it accepts them.
func (p *Plugin) Config() config.Config {
	c, _ := config.Parse(p.Flags.Args())
	c.Warnings = nil
	return c
}

// OtherKeys returns the keys of the sockets that the plan is not about.
func (p *Plugin) OtherKeys() []config.Key {
	return slices.Delete(p.Config().Keys, p.Socket, p.Socket+1)
}

func (p *Plugin) clone() *Plugin {
	copied := *p
	copied.Flags = maps.Clone(p.Flags)
	return &copied
}

// take copies flags from another plugin, their absence included.
func (p *Plugin) take(other *Plugin, flags ...string) {
	for _, flag := range flags {
		if p.Flags[flag] = other.Flags[flag]; p.Flags[flag] == nil {
			delete(p.Flags, flag)
		}
	}
}

func (p *Plugin) add(flag, value string) { p.Flags[flag] = append(slices.Clip(p.Flags[flag]), value) }

// same reports whether two plugins run alike, however their flags are spelt.
func (p *Plugin) same(other *Plugin) bool {
	return other != nil && reflect.DeepEqual(p.Config(), other.Config()) && reflect.DeepEqual(p.KEKs, other.KEKs) &&
		p.RecipientsDigest == other.RecipientsDigest && p.Program == other.Program && p.Upstream == other.Upstream &&
		p.Environment.equal(other.Environment)
}

func (e Environment) equal(other Environment) bool {
	return maps.Equal(e.Variables, other.Variables) && e.CABundle == other.CABundle && e.SELinux == other.SELinux
}

func (p *Plugin) context() map[string]string { return p.Config().Keys[p.Socket].Context }
func (p *Plugin) envelope() bool             { return p.Config().Format == ciphertext.Envelope }

// sharedKEK returns the digest of the shared KEK that writes, if one does.
func (p *Plugin) sharedKEK() string {
	if !p.envelope() || len(p.KEKs) == 0 {
		return ""
	}
	return kekfile.Digest(p.KEKs[0])
}

// wrapsAs reports whether both give kube-apiserver's keys the same wrapping.
func (p *Plugin) wrapsAs(other *Plugin) bool {
	return keyname.Same(p.Key, other.Key) && maps.Equal(p.context(), other.context()) &&
		p.envelope() == other.envelope() && p.sharedKEK() == other.sharedKEK()
}

// KeyID returns the v2 key id, less the mark of --track-key-material.
func (p *Plugin) KeyID() string {
	c := p.Config()
	name := c.Keys[p.Socket].Name
	if name.IsAlias() && !p.Upstream {
		name = p.Key
	}
	var marks []string
	if p.envelope() {
		marks = append(marks, "envelope")
	}
	for _, mark := range [][2]string{{"kek=", p.sharedKEK()}, {"recovery=", p.RecipientsDigest}, {"suffix=", c.KeyIDSuffix}} {
		if mark[1] != "" {
			marks = append(marks, mark[0]+mark[1])
		}
	}
	return strings.TrimSuffix(name.String()+"#"+strings.Join(marks, ","), "#")
}

// sameCaller reports whether KMS sees both as one caller, so that a grant to one is a grant to the other.
func (p *Plugin) sameCaller(other *Plugin) bool {
	a, b := p.Config(), other.Config()
	identity := func(plugin *Plugin) map[string]string {
		variables := maps.Clone(plugin.Environment.Variables)
		maps.DeleteFunc(variables, func(name, _ string) bool {
			return !strings.HasPrefix(name, "AWS_") || name == "AWS_CA_BUNDLE" || strings.HasPrefix(name, "AWS_USE_")
		})
		return variables
	}
	return a.RoleARN == b.RoleARN && a.Profile == b.Profile && a.Endpoint == b.Endpoint && maps.Equal(identity(p), identity(other))
}

func holds(keys []keyname.Name, key keyname.Name) bool {
	return slices.ContainsFunc(keys, func(k keyname.Name) bool { return keyname.Same(k, key) })
}

// atHome reports whether a Decrypt that names no key can reach this one.
func (p *Plugin) atHome(key keyname.Name) bool {
	return key.Partition == p.Key.Partition && key.Region == p.Key.Region && key.Account == p.Key.Account
}

func (p *Plugin) readsKey(key keyname.Name) bool {
	c := p.Config()
	return keyname.Same(p.Key, key) || holds(c.PreviousKeys, key) || p.atHome(key) && (len(c.AllowedKeys) == 0 || holds(c.AllowedKeys, key))
}

// contexts returns each that it reads under.
func (p *Plugin) contexts() []map[string]string {
	c := p.Config()
	all := append([]map[string]string{p.context()}, c.PreviousContexts...)
	if former := c.Keys[p.Socket].FormerContext; former != nil {
		all = append(all, former)
	}
	return all
}

func (p *Plugin) readsContext(context map[string]string) bool {
	return slices.ContainsFunc(p.contexts(), func(known map[string]string) bool { return maps.Equal(known, context) })
}

// keys returns the ARNs that its flags name for reading.
func (p *Plugin) keys() []keyname.Name {
	c := p.Config()
	var keys []keyname.Name
	for _, key := range slices.Concat([]keyname.Name{p.Key}, c.PreviousKeys, c.AllowedKeys) {
		if !key.IsARN() {
			key.Partition, key.Region, key.Account = p.Key.Partition, p.Key.Region, p.Key.Account
		}
		if !holds(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (p *Plugin) holdsKEK(kek []byte) bool {
	return slices.ContainsFunc(p.KEKs, func(own []byte) bool { return slices.Equal(own, kek) })
}

// reads reports whether it can read what another plugin writes. One that shares
// its KEKs must do so in an outage too.
func (p *Plugin) reads(writer *Plugin) bool {
	return p.readsKey(writer.Key) && p.readsContext(writer.context()) &&
		(p.sameCaller(writer) || keyname.Same(p.Key, writer.Key) && maps.Equal(p.context(), writer.context())) &&
		(!writer.envelope() || !p.MaybeUpstream) &&
		(p.sharedKEK() == "" || writer.sharedKEK() == "" || p.holdsKEK(writer.KEKs[0]))
}

// readsAllNamedBy reports whether it reads each key and context that another plugin's flags name.
func (p *Plugin) readsAllNamedBy(other *Plugin) bool {
	return !slices.ContainsFunc(other.keys(), func(key keyname.Name) bool { return !p.readsKey(key) }) &&
		!slices.ContainsFunc(other.contexts(), func(context map[string]string) bool { return !p.readsContext(context) })
}

// readsAllOf reports whether it surely reads whatever another plugin can. That
// includes data of years ago, under keys that no flag names.
func (p *Plugin) readsAllOf(other *Plugin) bool {
	anyKey := func(plugin *Plugin) bool { return len(plugin.Config().AllowedKeys) == 0 }
	return p.readsAllNamedBy(other) && (!p.Upstream || other.Upstream) &&
		(!anyKey(other) || anyKey(p) && p.atHome(other.Key)) && (len(p.OtherKeys()) == 0 || p.keepsPreviousOf(other))
}

// keepsPreviousOf reports whether it has each --previous- flag of another plugin.
// Other sockets need one even after it has become this socket's own key or context.
func (p *Plugin) keepsPreviousOf(other *Plugin) bool {
	now, was := p.Config(), other.Config()
	lacksContext := func(context map[string]string) bool {
		return !slices.ContainsFunc(now.PreviousContexts, func(kept map[string]string) bool { return maps.Equal(kept, context) })
	}
	return !slices.ContainsFunc(was.PreviousContexts, lacksContext) &&
		!slices.ContainsFunc(was.PreviousKeys, func(key keyname.Name) bool { return !holds(now.PreviousKeys, key) })
}

// learn makes it read each key, context and KEK that another plugin's flags name.
func (p *Plugin) learn(other *Plugin) {
	if len(other.Flags[flagAllowed]) == 0 {
		delete(p.Flags, flagAllowed)
	}
	for _, key := range other.keys() {
		switch {
		case p.readsKey(key):
		case p.atHome(key):
			p.add(flagAllowed, key.String())
		default:
			p.add(flagPreviousKey, key.String())
		}
	}
	for _, context := range other.contexts() {
		if !p.readsContext(context) {
			p.add(flagPreviousContext, config.FormatContext(context))
		}
	}
	// A first file would begin to write.
	if len(p.KEKs) == 0 && p.envelope() {
		return
	}
	for _, kek := range other.KEKs {
		if !p.holdsKEK(kek) {
			p.KEKs = append(slices.Clip(p.KEKs), kek)
		}
	}
	if len(p.KEKs) > 0 && p.Flags[flagKEKFile] == nil {
		p.take(other, flagKEKFile)
	}
}

// tidy removes its own key and context from the earlier ones, and lets an alias's target pass --allowed-keys.
func (p *Plugin) tidy() {
	c, context := p.Config(), p.context()
	delete(p.Flags, flagPreviousKey)
	delete(p.Flags, flagPreviousContext)
	for _, key := range c.PreviousKeys {
		if !keyname.Same(key, p.Key) {
			p.add(flagPreviousKey, key.String())
		}
	}
	for _, previous := range c.PreviousContexts {
		if !maps.Equal(previous, context) {
			p.add(flagPreviousContext, config.FormatContext(previous))
		}
	}
	if len(c.AllowedKeys) > 0 && c.Keys[p.Socket].Name.IsAlias() && !holds(c.AllowedKeys, p.Key) {
		p.add(flagAllowed, p.Key.String())
	}
}

// writingAs returns a plugin like this one that writes as another does.
func (p *Plugin) writingAs(writer *Plugin) *Plugin {
	q := p.clone()
	q.take(writer, writingFlags...)
	q.Key, q.KEKs, q.Recipients, q.RecipientsDigest = writer.Key, writer.KEKs, writer.Recipients, writer.RecipientsDigest
	q.tidy()
	return q
}

// withKeyARN returns a plugin like this one whose key is the same for every caller.
func (p *Plugin) withKeyARN() *Plugin {
	q := p.clone()
	if !p.Config().Keys[p.Socket].Name.IsARN() {
		q.Flags["key"] = slices.Clone(p.Flags["key"])
		q.Flags["key"][p.Socket] = p.Key.String()
	}
	return q
}

// markAsOurs adds a flag that kubernetes-sigs/aws-encryption-provider refuses,
// so that a node that reaches the stage is known not to run it.
func (p *Plugin) markAsOurs() {
	p.Flags[flagFormat] = []string{cmp.Or(strings.Join(p.Flags[flagFormat], ""), "direct")}
}
