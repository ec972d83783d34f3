// Package opener decrypts stored values with keys from its sources: plugins and
// local keys, as kube-apiserver has them, or recovery copies and KMS itself. It
// says why a value does not open.
package opener

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/time/rate"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/object"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// A source has the keys of some values. It is safe for concurrent use.
type source interface {
	// takes reports whether the source may have v's key.
	takes(v stored.Value) bool
	open(ctx context.Context, etcdKey string, v stored.Value) (Opened, error)
}

// Opener decrypts stored values. It is safe for concurrent use.
type Opener struct {
	// Workers is how many values are best opened at once.
	Workers int
	// Limiter spares the account's KMS quota. The caller's own calls to KMS should wait for it too.
	Limiter *rate.Limiter

	sourcesOf func(resource string) []source
	close     func()

	// Of an Opener for an EncryptionConfiguration.
	rules   encconfig.Rules
	release releases.Version
}

// New returns an Opener that reads as a kube-apiserver of that release would,
// having just started with these rules. It calls connect once for each endpoint
// of a kms provider.
func New(rules encconfig.Rules, release releases.Version, connect func(endpoint string) (Decrypter, error)) (*Opener, error) {
	o := &Opener{Workers: Concurrency, Limiter: newLimiter(callsPerSecond), rules: rules, release: release}
	plugins := map[string]*pacedPlugin{} // by endpoint
	o.close = func() {
		for _, p := range plugins {
			p.Close()
		}
	}
	for _, p := range rules.KMS() {
		if plugins[p.Endpoint] != nil {
			continue
		}
		plugin, err := connect(p.Endpoint)
		if err != nil {
			o.Close()
			return nil, fmt.Errorf("the kms provider %q: %w", p.Name, err)
		}
		plugins[p.Endpoint] = pace(plugin, o.Limiter)
	}
	o.sourcesOf = func(resource string) (sources []source) {
		for _, p := range o.providersOf(resource) {
			if p.Kind.IsKMS() {
				sources = append(sources, kmsProvider{p.Kind, p.Name, plugins[p.Endpoint]})
			}
			for _, key := range p.Keys {
				sources = append(sources, localKey{key})
			}
		}
		return sources
	}
	return o, nil
}

func (o *Opener) providersOf(resource string) []encconfig.Provider {
	full, _ := object.ResourceOf(resource)
	return o.rules.ProvidersFor(full, o.release)
}

// Close releases the sources.
func (o *Opener) Close() { o.close() }

// Route is how a value was opened.
type Route int

// The routes.
const (
	Plaintext Route = iota
	ViaRecoveryCopy
	ViaKMS
	ViaLocalKey
)

// Opened is a stored value, decrypted.
type Opened struct {
	Route   Route
	Object  []byte
	DataKey []byte // of a KMS provider's value; it may be shared, so it must not be changed
}

// Format implements fmt.Formatter.
func (Opened) Format(f fmt.State, _ rune) { fmt.Fprint(f, "[redacted]") }

// Open decrypts an object. Its error says what each source answered.
func (o *Opener) Open(ctx context.Context, object scan.Object) (Opened, error) {
	if object.Parsed.Provider == encconfig.Identity {
		return Opened{Route: Plaintext, Object: object.Value}, nil
	}
	opened, failures, ok := o.try(ctx, object)
	switch {
	case ok:
		return opened, nil
	case len(failures) == 0:
		return Opened{}, missingFlag(object.Parsed)
	}
	failures = slices.CompactFunc(failures, func(a, b error) bool { return a.Error() == b.Error() })
	err := failures[0]
	for _, next := range failures[1:] {
		err = fmt.Errorf("%w; %w", err, next)
	}
	return Opened{}, err
}

// try gives each source that takes the object its turn, since rules can share
// the name of a provider or key without sharing what stands behind it.
func (o *Opener) try(ctx context.Context, object scan.Object) (_ Opened, failures []error, ok bool) {
	for _, s := range o.sourcesOf(object.Place.Resource) {
		if !s.takes(object.Parsed) {
			continue
		}
		opened, err := s.open(ctx, object.Key, object.Parsed)
		if err == nil {
			return opened, nil, true
		}
		failures = append(failures, err)
	}
	return Opened{}, failures, false
}

func openWithDataKey(ctx context.Context, route Route, etcdKey string, v stored.Value, dataKey []byte) (Opened, error) {
	plain, err := v.Open(ctx, etcdKey, dataKey)
	return Opened{route, plain, dataKey}, err
}
