package awskms

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	// probeTimeout bounds a probe in one region.
	probeTimeout = 5 * time.Second
	// minReadBack is what a probe's Decrypt has however long its Encrypt took,
	// so that a KMS which is fast enough for kube-apiserver passes.
	minReadBack = 3 * time.Second
)

// Probe encrypts 32 random bytes under the Client's key, decrypts them and
// compares, in every region at once. What it learns steers later requests.
//
// It returns the verdict of the first region, in the operator's order, that
// gave one. The plaintext is secret and fresh, so it can serve as a key. If
// only the decryption failed, the Result still has KeyARN.
func (c *Client) Probe(ctx context.Context, encryptionContext map[string]string) (Result, error) {
	began := time.Now()
	limited, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	op := &operation{name: fault.Encrypt, key: c.opts.Key}
	held, err := c.source.get(limited)
	if err != nil {
		return Result{}, c.describe(op, nil, err)
	}
	rs := held.regions

	// A region's probe outlives this call: a refusal counts even if it
	// arrives after a replica's answer.
	outcomes := make(chan outcome, len(rs.all))
	deadline, _ := limited.Deadline()
	for _, r := range rs.all {
		go func() {
			o := outcome{region: r, err: c.describe(op, r, errPanicked)}
			c.panics.run(func() { o = c.roundTrip(deadline, r, encryptionContext) })
			c.panics.run(func() { c.record(rs, began, o) })
			outcomes <- o
		}()
	}

	answers := make(map[*region]outcome)
	var impatience <-chan time.Time
	patient := true
	for {
		select {
		case o := <-outcomes:
			answers[o.region] = o
			// Only the home region knows what an alias means, so it has all its
			// time until it has said.
			if o.err == nil && impatience == nil && (!c.key.IsAlias() || c.target.Load() != nil) {
				impatience = time.After(hedgeDelay)
			}
		case <-impatience:
			patient = false
		case <-ctx.Done():
			return Result{}, c.Trouble(op.name)
		}
		if o, ok := rs.verdict(answers, patient); ok {
			if o.err != nil {
				return o.res, o.err
			}
			return o.res, nil
		}
	}
}

func (c *Client) roundTrip(deadline time.Time, r *region, ec map[string]string) outcome {
	ctx, cancel := context.WithDeadline(c.life, deadline)
	defer cancel()
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // never fails
	route := []*region{r}

	made, err := c.attempts(ctx, c.encryption(c.key, secret, ec), route, true)
	if err != nil {
		return failedProbe(r, Result{}, err)
	}
	if target, err := keyname.Parse(made.KeyARN); err == nil && !r.replica() {
		c.target.Store(&target)
	}
	op := c.decryption(keyname.Name{}, made.Blob, ec)
	ctx, cancel = context.WithTimeout(c.life, max(time.Until(deadline), minReadBack))
	defer cancel()
	read, err := c.attempts(ctx, op, route, true)
	if err != nil {
		return failedProbe(r, made, err)
	}
	if subtle.ConstantTimeCompare(secret, read.Plaintext) != 1 || read.KeyARN != made.KeyARN {
		return failedProbe(r, Result{}, c.describe(op, r, &fault.Error{
			Class: fault.Outage, Cause: "KMS did not return what was encrypted", Fix: "check --kms-endpoint and any proxy",
		}))
	}
	read.Unconfirmed = made.Unconfirmed
	return outcome{region: r, res: read}
}

// failedProbe makes any failure but a refusal an outage: a probe sends no
// bad data.
func failedProbe(r *region, made Result, err error) outcome {
	f := *fault.Of(err)
	if f.Class == fault.BadData {
		f.Class = fault.Outage
	}
	return outcome{region: r, res: made.keyOnly(), err: &f}
}

// Recheck asks whether the key that made blob still decrypts it. Unlike
// Decrypt, it gives the home region a whole probe's time to refuse before it
// asks a replica.
func (c *Client) Recheck(ctx context.Context, blob []byte, encryptionContext map[string]string) error {
	op := c.storedDecryption(blob, encryptionContext)
	home := new(*op)
	home.route = func(h *held) []*region { return h.regions.all[:1] }
	read, err := c.recheck(ctx, home)
	// The probe speaks for the Client's own key.
	name, _ := keyname.Parse(read.KeyARN)
	if h := c.source.current.Load(); h != nil && !keyname.Same(name, c.key) {
		h.regions.recordRecheck(read.KeyARN, err)
	}
	if fault.ClassOf(err).IsTransient() && len(c.opts.ReplicaRegions) > 0 {
		_, err = c.recheck(ctx, op)
	}
	return err
}

// recheck runs op with a probe's time and priority.
func (c *Client) recheck(ctx context.Context, op *operation) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	held, err := c.source.get(ctx)
	if err != nil {
		return Result{}, c.describe(op, nil, err)
	}
	return c.attempts(ctx, op, op.regions(held), true)
}
