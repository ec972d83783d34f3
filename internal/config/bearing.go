package config

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// Bearing says what a flag bears on. Several are joined with |.
type Bearing uint8

const (
	// Reading flags decide which stored data opens.
	Reading Bearing = 1 << iota
	// Writing flags decide the key id, or the bytes of new data.
	Writing
	// Caller flags decide who asks KMS, and where. A policy can depend on each.
	Caller
	// Serving flags say where kube-apiserver and the kubelet find the plugin.
	Serving
	// Tuning flags change none of the above.
	Tuning

	// Data flags are all that decide whether data is written and read alike.
	Data = Reading | Writing | Caller
	// Every selects every flag.
	Every = Data | Serving | Tuning
)

// facts is what other programs need to know of one flag.
type facts struct {
	name     string
	bearing  Bearing
	upstream bool     // kubernetes-sigs/aws-encryption-provider knows it
	values   []string // as a Config would give it; none for the default
}

// describe lists every flag. It is the only such list.
func (c Config) describe() []facts {
	var keys, sockets, previousContexts []string
	for _, key := range c.Keys {
		keys, sockets = append(keys, key.Name.String()), append(sockets, key.Socket)
	}
	for _, context := range c.PreviousContexts {
		previousContexts = append(previousContexts, FormatContext(context))
	}
	const ours, upstream = false, true
	return []facts{
		{"key", Reading | Writing, upstream, keys},
		{"encryption-context", Reading | Writing, upstream, c.contextValues()},
		{"kek-file", Reading | Writing, ours, unless(c.KEKFile, "")},

		{"previous-key", Reading, ours, texts(c.PreviousKeys)},
		{"previous-encryption-context", Reading, ours, previousContexts},
		{"allowed-keys", Reading, ours, texts(c.AllowedKeys)},

		{"format", Writing, ours, when(c.Format == ciphertext.Envelope, "envelope")},
		{"key-id-suffix", Writing, ours, unless(c.KeyIDSuffix, "")},
		{"track-key-material", Writing, ours, when(c.TrackKeyMaterial, "true")},
		{"recovery-recipients-file", Writing, ours, unless(c.RecoveryRecipientsFile, "")},

		{"region", Caller, upstream, unless(c.Region, "")},
		{"replica-regions", Caller, ours, c.ReplicaRegions},
		{"kms-endpoint", Caller, upstream, unless(c.Endpoint, "")},
		{"profile", Caller, ours, unless(c.Profile, "")},
		{"role-arn", Caller, ours, unless(c.RoleARN, "")},
		{"role-external-id", Caller, ours, unless(c.RoleExternalID, "")},
		{"role-session-name", Caller, ours, unless(c.RoleSessionName, "")},
		{"source-arn", Caller, upstream, unless(c.SourceARN, "")},

		{"listen", Serving, upstream, sockets},
		{"socket-mode", Serving, ours, when(c.SocketMode != defaultSocketMode(c.SocketGroup), fmt.Sprintf("%04o", uint32(c.SocketMode)))},
		{"socket-group", Serving, ours, unless(c.SocketGroup, "")},
		{"health-port", Serving, upstream, when(!c.HealthAddrIsDefault, c.HealthAddr)},
		{"healthz-path", Serving, upstream, unless(c.HealthzPath, defaultHealthzPath)},
		{"livez-path", Serving, upstream, unless(c.LivezPath, defaultLivezPath)},

		{"retry-token-capacity", Tuning, upstream, unless(strconv.Itoa(c.RetryTokens), "0")},
		{"cache-size", Tuning, ours, unless(strconv.Itoa(c.CacheSize), "0")},
		{"health-interval", Tuning, ours, when(c.HealthInterval != defaultHealthInterval, c.HealthInterval.String())},
		{"outage-grace", Tuning, ours, when(c.OutageGrace != defaultOutageGrace, c.OutageGrace.String())},
		{"stop-writes-when-revoked", Tuning, ours, when(!c.StopWritesWhenRevoked, "false")},
		{"debug", Tuning, upstream, when(c.Debug, "true")},
		// These leave nothing of their own in a Config.
		{"health-kms-version", Tuning, upstream, nil},
		{"qps-limit", Tuning, upstream, nil},
		{"burst-limit", Tuning, upstream, nil},
	}
}

// contextValues returns each key's context by position, less any empty ones at the end.
func (c Config) contextValues() []string {
	var values []string
	for _, key := range c.Keys {
		values = append(values, FormatContext(key.Context))
		if key.FormerContext != nil {
			return append(values, FormatContext(key.FormerContext))
		}
	}
	for len(values) > 0 && values[len(values)-1] == "" {
		values = values[:len(values)-1]
	}
	return values
}

func when(given bool, value string) []string {
	if !given {
		return nil
	}
	return []string{value}
}

func unless(value, standard string) []string { return when(value != standard, value) }

func texts[T fmt.Stringer](list []T) []string {
	var values []string
	for _, item := range list {
		values = append(values, item.String())
	}
	return values
}

// Names returns the flags that have any of these bearings.
func Names(b Bearing) []string {
	var names []string
	for _, flag := range (Config{}).describe() {
		if flag.bearing&b != 0 {
			names = append(names, flag.name)
		}
	}
	return names
}

// KnownUpstream reports whether kubernetes-sigs/aws-encryption-provider takes this flag.
func KnownUpstream(name string) bool {
	return slices.ContainsFunc(Config{}.describe(), func(flag facts) bool { return flag.name == name && flag.upstream })
}

// Values returns the flags with any of these bearings that differ from their defaults.
func (c Config) Values(b Bearing) Values {
	values := Values{}
	for _, flag := range c.describe() {
		if flag.bearing&b != 0 && len(flag.values) > 0 {
			values[flag.name] = slices.Clone(flag.values)
		}
	}
	return values
}

// Args returns a command line that Parse reads as c.
func (c Config) Args() []string { return c.Values(Every).Args() }

// Differences names the flags with any of these bearings in which c and other differ.
func (c Config) Differences(other Config, b Bearing) []string {
	ours, theirs := c.Values(b), other.Values(b)
	return slices.DeleteFunc(Names(b), func(name string) bool { return slices.Equal(ours[name], theirs[name]) })
}

// AddFlags gives a command these flags of the daemon, and returns a function that
// reads them with ParseClient.
func AddFlags(flags *pflag.FlagSet, names ...string) func() (Config, error) {
	daemon := Flags()
	for _, name := range names {
		flags.AddFlag(daemon.Lookup(name))
	}
	return func() (Config, error) {
		given := Given(flags)
		values := Values{}
		for _, name := range names {
			values[name] = given[name]
		}
		return ParseClient(values.Args())
	}
}
