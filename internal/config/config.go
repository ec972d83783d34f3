// Package config reads the daemon's command line. It does no I/O, so kmsctl
// can judge a manifest with the daemon's own parser.
package config

import (
	"io/fs"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// Defaults that other programs need to know.
const (
	DefaultSocket     = "/var/run/kmsplugin/socket.sock"
	DefaultHealthAddr = ":8083"
	// LegacyHealthAddr is the default of kubernetes-sigs/aws-encryption-provider.
	LegacyHealthAddr = ":8080"
)

const (
	defaultHealthzPath    = "/healthz"
	defaultLivezPath      = "/livez"
	defaultHealthInterval = 30 * time.Second
	defaultOutageGrace    = time.Hour
)

// Key is one --key with its socket and encryption context.
type Key struct {
	Name    keyname.Name
	Socket  string
	Context map[string]string
	// FormerContext is every --encryption-context of a lone key, merged, as the
	// upstream plugin had it before November 2024. It is nil if there is just one.
	FormerContext map[string]string
}

// Config is a command line, understood.
type Config struct {
	Keys        []Key
	SocketMode  fs.FileMode
	SocketGroup string // a name or a number

	HealthAddr string
	// HealthAddrIsDefault asks for LegacyHealthAddr too, if it is free.
	HealthAddrIsDefault   bool
	HealthzPath           string
	LivezPath             string
	HealthInterval        time.Duration
	OutageGrace           time.Duration
	StopWritesWhenRevoked bool

	Region          string
	ReplicaRegions  []string
	Endpoint        string
	Profile         string
	RoleARN         string
	RoleExternalID  string
	RoleSessionName string
	SourceARN       string
	RetryTokens     int

	Format                 ciphertext.Format
	CacheSize              int
	KeyIDSuffix            string
	TrackKeyMaterial       bool
	AllowedKeys            []keyname.Name
	RecoveryRecipientsFile string
	KEKFile                string

	// PreviousKeys are key ARNs. They and PreviousContexts apply to every socket,
	// and only to reading. A nil context is the empty one.
	PreviousKeys     []keyname.Name
	PreviousContexts []map[string]string

	Debug   bool
	Help    bool
	Version bool

	// Warnings do not stop the daemon.
	Warnings []Problem
}

// Problem is one mistake on a command line.
type Problem struct {
	Flag  string // with its dashes
	Cause string
	Fix   string
	// Value says which value is meant, of a flag that may have several.
	Value string
}

func (p Problem) String() string { return p.Flag + ": " + p.Cause + "; " + p.Fix }

// Problems is every mistake on a command line.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Parse reads the arguments after the program's name. Its error is Problems,
// and the Config then holds what could be read. With --help or --version
// there is no error.
func Parse(args []string) (Config, error) { return newParser().parse(args) }

// ParseClient is Parse for a program that calls KMS as the daemon would, and
// serves nothing. It needs no key, and gives each key a socket that is only a name.
// With no key, the contexts are among PreviousContexts.
func ParseClient(args []string) (Config, error) {
	p := newParser()
	p.client = true
	return p.parse(args)
}

func (p *parser) parse(args []string) (Config, error) {
	p.scan(args)
	if p.Help || p.Version {
		return p.Config, nil
	}
	p.readKeys()
	p.readSocketAccess()
	p.readHealth()
	p.readAWS()
	p.readFormat()
	p.readPrevious()
	if len(p.problems) > 0 {
		return p.Config, p.problems
	}
	return p.Config, nil
}
