package opener

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// CallTime is longer than kube-apiserver waits, so that a slow answer is told from none.
const CallTime = 6 * time.Second

// Decrypter opens the data key of a KMS provider's value. It is safe for
// concurrent use. Its errors are gRPC statuses or those of pkg/fault.
type Decrypter interface {
	Decrypt(ctx context.Context, v stored.Value) ([]byte, error)
	Close() error
}

// kmsProvider is the source for one kms entry of an EncryptionConfiguration.
type kmsProvider struct {
	kind   encconfig.Kind
	name   string
	plugin *pacedPlugin
}

// pluginError says that a plugin gave no data key.
type pluginError struct{ error }

func (p kmsProvider) takes(v stored.Value) bool { return v.Provider == p.kind && v.Name == p.name }

func (p kmsProvider) open(ctx context.Context, etcdKey string, v stored.Value) (Opened, error) {
	dataKey, err := p.plugin.dataKey(ctx, v)
	if err != nil {
		return Opened{}, pluginError{err}
	}
	return openWithDataKey(ctx, ViaKMS, etcdKey, v, dataKey)
}

// pacedPlugin asks a Decrypter once for each KMS v2 seed, and remembers what has opened.
type pacedPlugin struct {
	Decrypter
	pacer
	answers Cache[[]byte]

	mu    sync.Mutex
	seeds map[string][][]byte     // that opened, by key id
	keks  map[string]stored.Value // a value that opened, by its wrapped KEK
}

func pace(p Decrypter, limiter *rate.Limiter) *pacedPlugin {
	return &pacedPlugin{
		Decrypter: p, pacer: pacer{limiter: limiter}, answers: NewCache[[]byte](),
		seeds: map[string][][]byte{}, keks: map[string]stored.Value{},
	}
}

func (p *pacedPlugin) dataKey(ctx context.Context, v stored.Value) ([]byte, error) {
	if v.Provider == encconfig.KMSv1 { // no two objects share a key
		return p.ask(ctx, v)
	}
	return p.answers.Get(v.KeyID+"\x00"+string(v.Ciphertext), func() ([]byte, error) { return p.ask(ctx, v) })
}

func (p *pacedPlugin) ask(ctx context.Context, v stored.Value) (key []byte, err error) {
	inEnvelope := v.Wrapped.Format == ciphertext.Envelope // whose KEK the plugin keeps
	err = p.call(ctx, CallTime, !inEnvelope, func(ctx context.Context) (err error) {
		key, err = p.Decrypt(ctx, v)
		return err
	})
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if v.Provider == encconfig.KMSv2 {
		p.seeds[v.KeyID] = append(p.seeds[v.KeyID], key)
	}
	if inEnvelope {
		p.keks[string(v.Wrapped.Blob)] = v
	}
	return key, nil
}

// provesDamage reports whether the objects that have opened show that v's
// wrapped key, which the plugin does not open, is damaged: its KEK opens, or
// another object's seed authenticates its data. Call it with no call in flight.
func (p *pacedPlugin) provesDamage(ctx context.Context, etcdKey string, v stored.Value) bool {
	if witness, ok := p.keks[string(v.Wrapped.Blob)]; ok && v.Wrapped.Format == ciphertext.Envelope {
		// Both are asked again, since the plugin may have restarted with other flags.
		_, failure := p.ask(ctx, v)
		if _, err := p.ask(ctx, witness); err == nil && classOf(failure) == fault.BadData {
			return true
		}
	}
	for _, seed := range p.seeds[v.KeyID] {
		if _, err := v.Open(ctx, etcdKey, seed); err == nil {
			return true
		}
	}
	return false
}
