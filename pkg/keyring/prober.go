package keyring

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	failingInterval = 5 * time.Second
	// confirmDelay is the wait before a first refusal is checked.
	confirmDelay = 500 * time.Millisecond
	// wakeGap bounds how often failed requests cause a probe.
	wakeGap = time.Second
	// localInterval is the pace while probes fail without reaching AWS, as for a
	// token file that is yet to be written.
	localInterval = 250 * time.Millisecond
)

// Run probes the key, and every earlier key with cached material, until ctx
// ends.
func (k *Keyring) Run(ctx context.Context) {
	defer k.proberWatchdog.stop()
	defer k.leaseWatchdog.stop()
	var wg sync.WaitGroup
	wg.Go(func() { k.renewLeases(ctx) })
	defer wg.Wait()

	// Early probes do not put off the scheduled one, or a stream of failed
	// requests would keep an alias change from being adopted.
	next := time.Now()
	for {
		scheduled := !time.Now().Before(next)
		k.proberWatchdog.expect(time.Now())
		pace := k.probe(ctx, scheduled)
		if due := time.Now().Add(pace); scheduled || due.Before(next) {
			next = due
		}
		k.proberWatchdog.expect(next)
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

// notice lets a request's outcome wake the prober, if it is news. A throttle is
// none, and probes would only take more of the quota.
func (k *Keyring) notice(res awskms.Result, err error) {
	if err != nil {
		if class := fault.ClassOf(err); class == fault.Outage || class.IsRefusal() {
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
	began := time.Now()
	v := k.examine(ctx, scheduled)
	if ctx.Err() != nil {
		return 0
	}
	k.logState() // the grace may have run out meanwhile
	defer k.logState()

	k.mu.Lock()
	defer k.mu.Unlock()
	if v.err == nil {
		k.health.success(v.read.Region, v.read.Replica)
	} else {
		k.recordFailure(v)
	}
	if arn := cmp.Or(v.adopted, k.adopted.arn); arn != "" {
		k.store.report(holder{key: arn, cache: k.writeCache()}, v.adoptedErr())
	}
	k.probeBegan = began
	close(k.probed)
	k.probed = make(chan struct{})

	switch interval := k.opts.HealthInterval; {
	case fault.ClassOf(v.err).IsRefusal() && k.health.refusals == 1:
		return min(interval, confirmDelay)
	case v.err != nil && fault.Of(v.err).Local:
		return min(interval, localInterval)
	case k.health.state == OK:
		return jitter(interval)
	default:
		return jitter(min(interval, failingInterval))
	}
}

// recordFailure applies a failed probe. Material goes at the first refusal of
// its key, though the state waits for a second. The caller holds mu.
func (k *Keyring) recordFailure(v verdict) {
	k.health.failure(fault.Of(v.err))
	if v.adopted == k.adopted.arn && fault.ClassOf(v.adoptedErr()).IsRefusal() || k.state() == GraceExpired {
		k.adopted, k.nextTarget = k.adopted.withdrawn(), identity{}
	}
	// A role that may only encrypt has still learnt the alias's target.
	if arn := v.read.KeyARN; k.adopted.keyID == "" && arn != "" && !k.opts.TrackKeyMaterial && k.isAllowed(arn) {
		id := identity{arn: arn}
		k.adopted = &adoption{identity: id, keyID: k.expectedKeyID(id)}
	}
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
