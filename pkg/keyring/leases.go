package keyring

import (
	"context"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// renewLeases keeps up the leases that the prober does not: those of earlier
// keys and contexts, and of the other format. They have no effect on health.
func (k *Keyring) renewLeases(ctx context.Context) {
	for next := time.Now(); ; {
		next = next.Add(jitter(k.opts.HealthInterval))
		k.leaseWatchdog.expect(time.Now().Add(max(time.Until(next), 0)))
		if !sleep(ctx, time.Until(next), nil) {
			return
		}
		next = time.Now()
		k.mu.Lock()
		probed := holder{key: k.adopted.arn, cache: k.writeCache()}
		k.mu.Unlock()

		var wg sync.WaitGroup
		for h, blob := range k.store.samples() {
			if h != probed {
				wg.Go(func() { k.renew(ctx, h, blob) })
			}
		}
		wg.Wait()
	}
}

func (k *Keyring) renew(ctx context.Context, h holder, blob []byte) {
	err := k.recheck(ctx, h, blob)
	k.store.report(h, err)
	if err == nil || fault.ClassOf(err).IsTransient() {
		return
	}
	k.log.Warn("dropped the cached material of an earlier key", "earlier_key", h.key,
		"cause", fault.Of(err).Cause, "remedy", "if data is still under that key, "+fault.Of(err).Fix)
}

// recheck asks the key of a lease, in the region that has it.
func (k *Keyring) recheck(ctx context.Context, h holder, blob []byte) (err error) {
	defer k.containPanic(fault.Decrypt, &err)
	ec := h.cache.contexts[h.context]
	if name, _ := keyname.Parse(h.key); k.previousKey(name) >= 0 && name.Region != k.currentKeys()[0].Region {
		return k.kms.RecheckWith(ctx, h.key, blob, ec)
	}
	return k.kms.Recheck(ctx, blob, ec)
}
