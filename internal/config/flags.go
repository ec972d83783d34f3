package config

import (
	"fmt"
	"iter"
	"strings"

	"github.com/spf13/pflag"
)

// parser holds a Config while it is being read, and the flags that need
// more work before they go into it.
type parser struct {
	value string // the one being read, for any problem with it
	Config
	flags    *pflag.FlagSet
	problems Problems
	client   bool // see ParseClient

	keys, sockets, contexts, replicas, allowed []string
	previousKeys, previousContexts             []string
	socketMode, healthVersion, format          string
	qps, burst                                 int
}

func newParser() *parser {
	f := pflag.NewFlagSet("aws-encryption-provider", pflag.ContinueOnError)
	f.SortFlags = false
	p := &parser{flags: f}

	f.StringArrayVar(&p.keys, "key", nil, "KMS `key`: id, ARN, alias or alias ARN; repeatable and comma-separated (required)")
	f.StringArrayVar(&p.sockets, "listen", []string{DefaultSocket}, "socket `path`, one for each key")
	f.StringArrayVar(&p.contexts, "encryption-context", nil, "`name=value,…` for each key, in order; stored data reads only under the context that wrote it")
	f.StringArrayVar(&p.previousKeys, "previous-key", nil, "`ARN` of a key in any region that stored data may be under; only read; repeatable")
	f.StringArrayVar(&p.previousContexts, "previous-encryption-context", nil, "`name=value,…` that stored data may be under, or empty for none; only read; repeatable")
	f.StringVar(&p.socketMode, "socket-mode", "", "octal `mode` of the sockets (default 0600, or 0660 with --socket-group)")
	f.StringVar(&p.SocketGroup, "socket-group", "", "`group` of the sockets, by name or number, for a non-root kube-apiserver")

	f.StringVar(&p.Region, "region", "", "AWS `region`, for a key that is not an ARN")
	f.StringArrayVar(&p.replicas, "replica-regions", nil, "`regions` that a multi-Region key fails over to, in order")
	f.StringVar(&p.Endpoint, "kms-endpoint", "", "base `URL` of KMS; {region} in it stands for the region being called")
	f.StringVar(&p.Profile, "profile", "", "`name` of a profile in the shared AWS files")
	f.StringVar(&p.RoleARN, "role-arn", "", "`ARN` of a role to assume")
	f.StringVar(&p.RoleExternalID, "role-external-id", "", "external `id` for --role-arn")
	f.StringVar(&p.RoleSessionName, "role-session-name", "", "session `name` for --role-arn (default aws-encryption-provider)")
	f.StringVar(&p.SourceARN, "source-arn", "", "`ARN` to send as x-amz-source-arn with each KMS call")
	f.IntVar(&p.RetryTokens, "retry-token-capacity", 0, "size of the retry budget, five tokens an attempt (default 500)")

	f.StringVar(&p.format, "format", "direct", "`format` of new ciphertext: direct or envelope; both are always read")
	f.StringVar(&p.KEKFile, "kek-file", "", "`file` of wrapped KEKs from kmsctl kek, the same on every node, for the envelope")
	f.IntVar(&p.CacheSize, "cache-size", 0, "how many direct-format results to keep in memory")
	f.StringVar(&p.KeyIDSuffix, "key-id-suffix", "", "`text` added to the v2 key id; changing it makes every object stale")
	f.BoolVar(&p.TrackKeyMaterial, "track-key-material", false, "change the v2 key id when KMS rotates the key's material")
	f.StringArrayVar(&p.allowed, "allowed-keys", nil, "the only `keys`, beside --key and --previous-key, whose data may be decrypted")
	f.StringVar(&p.RecoveryRecipientsFile, "recovery-recipients-file", "", "`file` of age recipients that get a recovery copy of each v2 seed")

	f.StringVar(&p.HealthAddr, "health-port", DefaultHealthAddr, "`address` of the probes and metrics; if absent, "+LegacyHealthAddr+" too when free")
	f.StringVar(&p.HealthzPath, "healthz-path", defaultHealthzPath, "`path` of the health probe")
	f.StringVar(&p.LivezPath, "livez-path", defaultLivezPath, "`path` of the liveness probe")
	f.DurationVar(&p.HealthInterval, "health-interval", defaultHealthInterval, "longest time between probes of a working key")
	f.DurationVar(&p.OutageGrace, "outage-grace", defaultOutageGrace, "how long cached keys serve, and Status stays ok, without KMS")
	f.BoolVar(&p.StopWritesWhenRevoked, "stop-writes-when-revoked", true, "fail v2 Status for a disabled key, which stops kube-apiserver's writes")

	f.StringVar(&p.healthVersion, "health-kms-version", "v1", "no effect: the probe covers every `version`")
	f.IntVar(&p.qps, "qps-limit", 0, "deprecated: with --burst-limit, the retry budget in attempts")
	f.IntVar(&p.burst, "burst-limit", 0, "deprecated: see --qps-limit")

	f.BoolVar(&p.Debug, "debug", false, "log every request")
	f.BoolVar(&p.Version, "version", false, "print the version")
	f.BoolVarP(&p.Help, "help", "h", false, "print this help")
	return p
}

// Flags describes the daemon's flags. Only Parse gives them meaning.
func Flags() *pflag.FlagSet { return newParser().flags }

// Usage returns the text of --help.
func Usage() string {
	const switchValue = "[=true|false]" // which pflag adds to every boolean flag
	return `aws-encryption-provider serves Kubernetes' KMS v1 and v2 APIs, backed by AWS KMS.

Usage:
  aws-encryption-provider --key=KEY [--listen=SOCKET] [flags]

Flags:
` + strings.ReplaceAll(Flags().FlagUsages(), switchValue, strings.Repeat(" ", len(switchValue)))
}

func (p *parser) refuse(flag, cause, fix string) {
	p.problems = append(p.problems, Problem{"--" + flag, cause, fix, p.value})
}

func (p *parser) warn(flag, cause, fix string) {
	p.Warnings = append(p.Warnings, Problem{"--" + flag, cause, fix, p.value})
}

// each yields the values of a flag, and has each problem name the current one.
func (p *parser) each(values []string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		defer func() { p.value = "" }()
		for i, value := range values {
			if p.value = value; !yield(i, value) {
				return
			}
		}
	}
}

// quote shows a user's value, cut to a length that a log line can bear.
func quote(value string) string { return fmt.Sprintf("%.200q", value) }
