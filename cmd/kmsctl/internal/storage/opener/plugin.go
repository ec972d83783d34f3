package opener

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	// CallTime is longer than kube-apiserver waits, so that a slow answer is told from none.
	CallTime = 6 * time.Second
	// callsPerSecond leaves the account's KMS quota to the cluster.
	callsPerSecond = 500
)

// Plugin opens the data key of a KMS provider's value. It is safe for
// concurrent use. Its errors are gRPC statuses or those of pkg/fault.
type Plugin interface {
	Decrypt(ctx context.Context, v stored.Value) ([]byte, error)
	Close() error
}

// pacedPlugin asks a Plugin once for each KMS v2 seed, no faster than KMS can
// bear, and no more once it has hung.
type pacedPlugin struct {
	Plugin
	limiter  *rate.Limiter
	verdicts atomic.Int64
	hung     atomic.Pointer[error]

	mu      sync.Mutex
	answers map[wrappedSeed]func() ([]byte, error)
	seeds   map[string][][]byte     // that opened, by key id
	keks    map[string]stored.Value // a value that opened, by its wrapped KEK
}

type wrappedSeed struct{ keyID, ciphertext string }

func pace(p Plugin) *pacedPlugin {
	return &pacedPlugin{
		Plugin: p, limiter: rate.NewLimiter(callsPerSecond, concurrency),
		answers: map[wrappedSeed]func() ([]byte, error){}, seeds: map[string][][]byte{}, keks: map[string]stored.Value{},
	}
}

func (p *pacedPlugin) dataKey(ctx context.Context, v stored.Value) ([]byte, error) {
	if v.Provider == stored.KMSv1 { // no two objects share a key
		return p.ask(ctx, v)
	}
	seed := wrappedSeed{v.KeyID, string(v.Ciphertext)}
	p.mu.Lock()
	if p.answers[seed] == nil {
		p.answers[seed] = sync.OnceValues(func() ([]byte, error) { return p.ask(ctx, v) })
	}
	answer := p.answers[seed]
	p.mu.Unlock()
	return answer()
}

func (p *pacedPlugin) ask(ctx context.Context, v stored.Value) ([]byte, error) {
	if err := p.hung.Load(); err != nil {
		return nil, *err
	}
	if v.Wrapped.Format != ciphertext.Envelope { // whose KEK the plugin keeps
		if err := p.limiter.Wait(ctx); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, CallTime)
	defer cancel()
	began, verdicts := time.Now(), p.verdicts.Load()
	key, err := p.Decrypt(ctx, v)
	if !classOf(err).IsTransient() {
		p.verdicts.Add(1)
	} else if time.Since(began) > CallTime/2 && p.verdicts.Load() == verdicts {
		p.hung.Store(&err)
	}
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if v.Provider == stored.KMSv2 {
		p.seeds[v.KeyID] = append(p.seeds[v.KeyID], key)
	}
	if v.Wrapped.Format == ciphertext.Envelope {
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
