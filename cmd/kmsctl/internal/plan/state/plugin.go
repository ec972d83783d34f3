package state

import (
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// PluginSetup is one way to run the daemon. States share a Plugin for as long as it
// needs no restart, so Clone one before a change.
type PluginSetup struct {
	// Flags are as its file has them, Config is what the daemon makes of them,
	// and Problem is why it would refuse them. Only Set and SetFlags change these.
	Flags   config.Values
	Config  config.Config
	Problem error
	// Keys holds each socket's key: as an ARN if that is known, and else as --key names it.
	Keys []keyname.Name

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

// Equal reports whether both are the same.
func (e Environment) Equal(other Environment) bool {
	return maps.Equal(e.Variables, other.Variables) && e.CABundle == other.CABundle && e.SELinux == other.SELinux
}

// NewPluginSetup returns a plugin with these flags, whose Keys are as they name them.
func NewPluginSetup(flags config.Values) *PluginSetup {
	p := &PluginSetup{}
	p.SetFlags(flags)
	for _, key := range p.Config.Keys {
		p.Keys = append(p.Keys, key.Name)
	}
	return p
}

// SetFlags replaces all the flags.
func (p *PluginSetup) SetFlags(flags config.Values) {
	p.Flags = maps.Clone(flags)
	maps.DeleteFunc(p.Flags, func(_ string, values []string) bool { return len(values) == 0 })
	p.Config, p.Problem = config.Parse(p.Flags.Args())
}

// Set replaces the values of one flag. Without any it removes the flag.
func (p *PluginSetup) Set(flag string, values ...string) {
	flags := maps.Clone(p.Flags)
	flags[flag] = values
	p.SetFlags(flags)
}

// Clone returns a plugin that can be changed.
func (p *PluginSetup) Clone() *PluginSetup {
	copied := *p
	copied.Keys = slices.Clone(p.Keys)
	return &copied
}

// Same reports whether two plugins run alike, however their flags are spelt.
func (p *PluginSetup) Same(other *PluginSetup) bool {
	return other != nil && len(p.Config.Differences(other.Config, config.Every)) == 0 && slices.EqualFunc(p.KEKs, other.KEKs, slices.Equal) &&
		p.RecipientsDigest == other.RecipientsDigest && p.Program == other.Program && p.Upstream == other.Upstream &&
		p.Environment.Equal(other.Environment)
}

// NeedsOurBuild reports whether kubernetes-sigs/aws-encryption-provider would refuse one of the flags.
func (p *PluginSetup) NeedsOurBuild() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(p.Flags)), func(flag string) bool { return !config.KnownUpstream(flag) })
}

// SameCaller reports whether KMS sees both as one caller, so that a grant to one is a grant to the other.
func (p *PluginSetup) SameCaller(other *PluginSetup) bool {
	identity := func(plugin *PluginSetup) map[string]string {
		variables := maps.Clone(plugin.Environment.Variables)
		maps.DeleteFunc(variables, func(name, _ string) bool {
			return !strings.HasPrefix(name, "AWS_") || name == "AWS_CA_BUNDLE" || strings.HasPrefix(name, "AWS_USE_")
		})
		return variables
	}
	// These two go with the key.
	ofCaller := func(flag string) bool { return flag != "region" && flag != "replica-regions" }
	return !slices.ContainsFunc(p.Config.Differences(other.Config, config.Caller), ofCaller) && maps.Equal(identity(p), identity(other))
}

// Wrapping is what a socket does to the keys that kube-apiserver gives it.
type Wrapping struct {
	Key      keyname.Name
	Context  string // as config.FormatContext gives it
	Envelope bool
	KEK      string // the digest of the shared KEK that writes, if one does
}

// Same reports whether what one wraps could as well have been wrapped by the other.
func (w Wrapping) Same(other Wrapping) bool {
	return w.SameKeyAndContext(other) && w.Envelope == other.Envelope && w.KEK == other.KEK
}

// SameKeyAndContext reports whether KMS is asked the same for both.
func (w Wrapping) SameKeyAndContext(other Wrapping) bool {
	return sameKey(w.Key, other.Key) && w.Context == other.Context
}

// Wrapping returns how a socket writes.
func (p *PluginSetup) Wrapping(socket int) Wrapping {
	w := Wrapping{Key: p.Keys[socket], Context: config.FormatContext(p.Config.Keys[socket].Context), Envelope: p.Config.Format == ciphertext.Envelope}
	if w.Envelope && len(p.KEKs) > 0 {
		w.KEK = kekfile.Digest(p.KEKs[0])
	}
	return w
}

// KeyID returns a socket's v2 key id, less the mark of --track-key-material.
func (p *PluginSetup) KeyID(socket int) string {
	name, w := p.Config.Keys[socket].Name, p.Wrapping(socket)
	if name.IsAlias() && !p.Upstream {
		name = w.Key
	}
	return keyid.Parts{Key: name.String(), Envelope: w.Envelope, KEK: w.KEK, Recovery: p.RecipientsDigest, Suffix: p.Config.KeyIDSuffix}.String()
}

// sameKey takes an alias whose key is not known to stay where it is.
func sameKey(a, b keyname.Name) bool { return a == b || keyname.Same(a, b) }

// Holds reports whether a key, or a replica of it, is among others.
func Holds(keys []keyname.Name, key keyname.Name) bool {
	return slices.ContainsFunc(keys, func(other keyname.Name) bool { return sameKey(other, key) })
}
