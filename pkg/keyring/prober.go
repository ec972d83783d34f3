package keyring

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/fault"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
)

const (
	failingInterval = 5 * time.Second
	// confirmDelay is the wait before a first refusal is checked.
	confirmDelay = 500 * time.Millisecond
	// wakeGap bounds how often failed requests cause a probe.
	wakeGap = time.Second
)

// Run probes the key, and every earlier key with cached material, until ctx
// ends.
func (k *Keyring) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { k.watchEarlierKeys(ctx) })
	defer wg.Wait()

	// Early probes do not put off the scheduled one, or a stream of failed
	// requests would keep an alias change from being adopted.
	next := time.Now()
	for {
		scheduled := !time.Now().Before(next)
		pace := k.probe(ctx, scheduled)
		if due := time.Now().Add(pace); scheduled || due.Before(next) {
			next = due
		}
		if !sleep(ctx, min(wakeGap, time.Until(next)), nil) || !sleep(ctx, time.Until(next), k.wake) {
			return
		}
	}
}

// nudge asks for an early probe.
func (k *Keyring) nudge() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// notice lets a request's outcome wake the prober, if it is news.
func (k *Keyring) notice(res awskms.Result, err error) {
	if err != nil {
		if fault.ClassOf(err) != fault.BadData {
			k.nudge()
		}
		return
	}
	k.mu.Lock()
	state := k.health.state
	k.mu.Unlock()
	if state == Outage || state == Unreachable || state == OK && res.Replica {
		k.nudge()
	}
}

// probe makes one round trip, and returns how long to wait for the next.
func (k *Keyring) probe(ctx context.Context, scheduled bool) time.Duration {
	select {
	case <-k.wake:
	default:
	}
	read, err := k.kms.Probe(ctx, k.writeContext())
	if err == nil {
		err = k.checkAllowed(fault.Encrypt, read)
	}
	if err == nil {
		err = k.follow(ctx, read, scheduled)
	}
	if ctx.Err() != nil {
		return 0
	}
	k.logState() // the grace may have run out meanwhile
	defer k.logState()

	k.mu.Lock()
	defer k.mu.Unlock()
	if err == nil {
		k.health.success(read.Region, read.Replica)
	} else {
		k.failed(fault.Of(err), read)
	}
	if k.adopted.arn != "" {
		k.store.report(k.adopted.arn, err)
	}
	close(k.probed)
	k.probed = make(chan struct{})

	switch interval := k.opts.HealthInterval; {
	case fault.ClassOf(err).Refusal() && k.health.refusals == 1:
		return min(interval, confirmDelay)
	case k.health.state == OK:
		return jitter(interval)
	default:
		return jitter(min(interval, failingInterval))
	}
}

// follow adopts the key that answered a probe, if it is time to. Otherwise it
// makes sure that the adopted key works, since the probe did not.
func (k *Keyring) follow(ctx context.Context, read awskms.Result, scheduled bool) error {
	a, adopt := k.shouldAdopt(k.identify(read), scheduled)
	if !adopt && a.arn != read.KeyARN {
		err := k.kms.Recheck(ctx, a.blob, k.writeContext())
		if err == nil || fault.ClassOf(err).Passing() {
			return err
		}
		k.store.refuse(a.arn)
		adopt = true
	}
	if adopt {
		return k.adopt(a, read)
	}
	return nil
}

// failed records a failed probe. Material goes at the first refusal, though
// the state waits for a second. The caller holds mu.
func (k *Keyring) failed(f *fault.Error, partial awskms.Result) {
	k.health.failure(f)
	if f.Class.Refusal() || k.state() == GraceExpired {
		k.adopted, k.candidate = k.adopted.withdrawn(), identity{}
	}
	// A role that may only encrypt has still learnt the alias's target.
	if k.adopted.keyID == "" && partial.KeyARN != "" && !k.opts.TrackKeyMaterial && k.isAllowed(partial.KeyARN) {
		id := identity{arn: partial.KeyARN}
		k.adopted = &adoption{identity: id, keyID: k.keyID(id)}
	}
}

// watchEarlierKeys keeps up the leases that the prober does not. They have no
// effect on health.
func (k *Keyring) watchEarlierKeys(ctx context.Context) {
	for next := time.Now(); ; {
		next = next.Add(jitter(k.opts.HealthInterval))
		if !sleep(ctx, time.Until(next), nil) {
			return
		}
		next = time.Now()
		k.mu.Lock()
		adopted := k.adopted.arn
		k.mu.Unlock()

		var wg sync.WaitGroup
		for key, s := range k.store.samples() {
			if key != adopted {
				wg.Go(func() { k.recheck(ctx, key, s) })
			}
		}
		wg.Wait()
	}
}

func (k *Keyring) recheck(ctx context.Context, key string, s sample) {
	err := k.kms.Recheck(ctx, s.blob, s.context)
	if err == nil || fault.ClassOf(err).Passing() {
		k.store.report(key, err)
		return
	}
	k.store.refuse(key)
	k.log.Warn("dropped the cached material of an earlier key", "earlier_key", key,
		"cause", fault.Of(err).Cause, "remedy", "if data is still under that key, "+fault.Of(err).Fix)
}

// jitter only shortens, so that a refusal is met within the interval.
func jitter(d time.Duration) time.Duration {
	return time.Duration(float64(d) * (0.75 + 0.15*rand.Float64()))
}

// sleep waits for d or for wake, and reports whether ctx is still alive.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
