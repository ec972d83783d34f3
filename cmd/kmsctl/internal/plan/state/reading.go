package state

import (
	"cmp"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// This file says what each socket reads, and how to make it read more.

// The daemon's flags that only serve reading.
const (
	AllowedKeys     = "allowed-keys"
	PreviousKey     = "previous-key"
	PreviousContext = "previous-encryption-context"
)

// home returns a name in the account and region where a socket looks for keys.
// One whose ARN is not known is taken to share the account of another socket's.
func (p *PluginSetup) home(socket int) keyname.Name {
	i := slices.IndexFunc(p.Keys, keyname.Name.IsARN)
	if p.Keys[socket].IsARN() || i < 0 {
		return p.Keys[socket]
	}
	return p.Keys[i].In(cmp.Or(p.Config.Region, p.Keys[i].Region))
}

// atHome reports whether a socket's Decrypt that names no key can reach this one.
func (p *PluginSetup) atHome(socket int, key keyname.Name) bool {
	home := p.home(socket)
	return key.Partition == home.Partition && key.Region == home.Region && key.Account == home.Account
}

func (p *PluginSetup) readsAnyKeyAtHome() bool { return len(p.Config.AllowedKeys) == 0 }

func (p *PluginSetup) readsKey(socket int, key keyname.Name) bool {
	allowed := p.readsAnyKeyAtHome() || Holds(p.Config.AllowedKeys, key)
	return sameKey(p.Keys[socket], key) || Holds(p.Config.PreviousKeys, key) || allowed && p.atHome(socket, key)
}

// NamedKeys returns the keys that a socket reads and that the flags name, its own first.
func (p *PluginSetup) NamedKeys(socket int) []keyname.Name {
	keys, home := []keyname.Name{p.Keys[socket]}, p.home(socket)
	for _, key := range slices.Concat(p.Config.PreviousKeys, p.Config.AllowedKeys) {
		if !key.IsARN() {
			key.Partition, key.Region, key.Account = home.Partition, home.Region, home.Account
		}
		if p.readsKey(socket, key) && !Holds(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// contexts returns each that a socket reads under.
func (p *PluginSetup) contexts(socket int) []string {
	key := p.Config.Keys[socket]
	contexts := []string{config.FormatContext(key.Context)}
	for _, previous := range p.Config.PreviousContexts {
		contexts = append(contexts, config.FormatContext(previous))
	}
	if key.FormerContext != nil {
		contexts = append(contexts, config.FormatContext(key.FormerContext))
	}
	return contexts
}

// MissingKeys returns the NamedKeys of another plugin's socket that this one's does not read.
func (p *PluginSetup) MissingKeys(socket int, other *PluginSetup) []keyname.Name {
	return slices.DeleteFunc(other.NamedKeys(socket), func(key keyname.Name) bool { return p.readsKey(socket, key) })
}

// MissingContexts returns the contexts that another plugin's socket reads under, and this one's does not.
func (p *PluginSetup) MissingContexts(socket int, other *PluginSetup) []string {
	return slices.DeleteFunc(other.contexts(socket), func(context string) bool { return slices.Contains(p.contexts(socket), context) })
}

func (p *PluginSetup) holdsKEK(kek []byte) bool {
	return slices.ContainsFunc(p.KEKs, func(own []byte) bool { return slices.Equal(own, kek) })
}

// ReadsWritesOf reports whether each socket reads what another plugin's writes.
// Plugins that share their KEKs must do so in an outage too.
func (p *PluginSetup) ReadsWritesOf(writer *PluginSetup) bool {
	for socket := range p.Keys {
		own, written := p.Wrapping(socket), writer.Wrapping(socket)
		opens := p.readsKey(socket, written.Key) && slices.Contains(p.contexts(socket), written.Context)
		granted := p.SameCaller(writer) || own.SameKeyAndContext(written)
		knowsFormat := !written.Envelope || !p.MaybeUpstream
		holdsKEK := own.KEK == "" || written.KEK == "" || p.holdsKEK(writer.KEKs[0])
		if !opens || !granted || !knowsFormat || !holdsKEK {
			return false
		}
	}
	return true
}

// ReadsAllOf reports whether a socket surely reads whatever another plugin's can.
// That includes data of years ago, under keys that no flag names.
func (p *PluginSetup) ReadsAllOf(socket int, other *PluginSetup) bool {
	named := len(p.MissingKeys(socket, other)) == 0 && len(p.MissingContexts(socket, other)) == 0
	unnamed := !other.readsAnyKeyAtHome() || p.readsAnyKeyAtHome() && p.atHome(socket, other.home(socket))
	formats := !p.Upstream || other.Upstream
	return named && unnamed && formats
}

func (p *PluginSetup) add(flag, value string) {
	p.Set(flag, append(slices.Clip(p.Flags[flag]), value)...)
}

// Learn makes each socket read the keys, contexts and KEKs that another plugin's flags name for it.
func (p *PluginSetup) Learn(other *PluginSetup) {
	if other.readsAnyKeyAtHome() {
		p.Set(AllowedKeys)
	}
	for socket := range p.Keys {
		for _, key := range p.MissingKeys(socket, other) {
			if p.atHome(socket, key) {
				p.add(AllowedKeys, key.String())
			} else {
				p.add(PreviousKey, key.String())
			}
		}
		for _, context := range slices.Compact(p.MissingContexts(socket, other)) {
			p.add(PreviousContext, context)
		}
	}
	if len(p.KEKs) == 0 && p.Wrapping(0).Envelope { // a first file would begin to write
		return
	}
	for _, kek := range other.KEKs {
		if !p.holdsKEK(kek) {
			p.KEKs = append(slices.Clip(p.KEKs), kek)
		}
	}
	if len(p.KEKs) > 0 && p.Config.KEKFile == "" {
		p.Set("kek-file", other.Flags["kek-file"]...)
	}
}

// Tidy removes each earlier key and context that has become every socket's own,
// and lets the key behind an alias pass --allowed-keys.
func (p *PluginSetup) Tidy() {
	var keys, contexts []string
	for _, key := range p.Config.PreviousKeys {
		needed := slices.ContainsFunc(p.Keys, func(own keyname.Name) bool { return !sameKey(own, key) })
		// The daemon refuses a second way to one of its keys.
		isReplica := slices.ContainsFunc(p.Keys, func(own keyname.Name) bool { return sameKey(own, key) && own.Region != key.Region })
		if needed && !isReplica {
			keys = append(keys, key.String())
		}
	}
	for _, previous := range p.Config.PreviousContexts {
		context := config.FormatContext(previous)
		if slices.ContainsFunc(p.Config.Keys, func(own config.Key) bool { return config.FormatContext(own.Context) != context }) {
			contexts = append(contexts, context)
		}
	}
	if len(keys) < len(p.Config.PreviousKeys) {
		p.Set(PreviousKey, keys...)
	}
	if len(contexts) < len(p.Config.PreviousContexts) {
		p.Set(PreviousContext, contexts...)
	}
	for socket, key := range p.Keys {
		behindAlias := p.Config.Keys[socket].Name.IsAlias() && key.IsKeyARN()
		if behindAlias && !p.readsAnyKeyAtHome() && !Holds(p.Config.AllowedKeys, key) {
			p.add(AllowedKeys, key.String())
		}
	}
}

// WritingAs returns a plugin like this one that writes as another does.
func (p *PluginSetup) WritingAs(writer *PluginSetup) *PluginSetup {
	q := p.Clone()
	for _, flag := range append(config.Names(config.Writing), "region", "replica-regions") { // which go with the key
		q.Set(flag, writer.Flags[flag]...)
	}
	q.Keys, q.KEKs, q.Recipients, q.RecipientsDigest = writer.Keys, writer.KEKs, writer.Recipients, writer.RecipientsDigest
	q.Tidy()
	return q
}

// WithKeyARNs returns a plugin like this one whose keys are the same for every caller.
func (p *PluginSetup) WithKeyARNs() *PluginSetup {
	var keys []string
	for socket, key := range p.Config.Keys {
		if !key.Name.IsARN() {
			key.Name = p.Keys[socket]
		}
		keys = append(keys, key.Name.String())
	}
	q := p.Clone()
	q.Set("key", keys...)
	return q
}
