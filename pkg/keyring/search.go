package keyring

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/priority"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	// A candidate that has not answered in this time has the next started beside
	// it, so that neither a dead region nor a slow KMS uses up a request's three
	// seconds.
	candidateDelay = 400 * time.Millisecond
	// allStartedWithin leaves the last candidate the time to fail over.
	allStartedWithin = 1400 * time.Millisecond
)

// candidate is one way to ask KMS for a blob's plaintext. The zero candidate
// is the current region and context.
type candidate struct {
	key     keyname.Name // a previous key, or zero for any key of the home region
	context int          // an index into the cache's contexts
}

func (c candidate) isCurrent() bool { return c == candidate{} }

// query is a blob to be decrypted.
type query struct {
	cache *cache
	blob  []byte
	// storedKeyID comes from etcd, and may be forged. It orders the candidates,
	// and never adds one.
	storedKeyID string
}

// attempt is what a candidate answered.
type attempt struct {
	candidate
	read awskms.Result
	err  error
}

// isLast reports whether KMS has opened the blob, so that no other candidate
// has anything to add.
func (a *attempt) isLast() bool {
	return a.err == nil || a.read.KeyARN != "" && fault.ClassOf(a.err).IsRefusal()
}

// search tries every key under every context until one opens the blob. It
// returns that attempt alone, or else all that failed.
func (k *Keyring) search(ctx context.Context, q *query) []*attempt {
	// Going straight there keeps each caller that waits within a small stack.
	if len(k.previous) == 0 && len(q.cache.contexts) == 1 {
		return []*attempt{k.ask(ctx, q, candidate{})}
	}
	return k.searchAll(ctx, q)
}

func (k *Keyring) searchAll(ctx context.Context, q *query) []*attempt {
	previous, unsure := k.usablePreviousKeys()
	if unsure && !priority.IsProbe(ctx) {
		k.AwaitFirstProbe(ctx)
		previous, unsure = k.usablePreviousKeys()
	}
	attempts := k.race(ctx, q, k.candidates(q, previous))
	switch first := attempts[0]; {
	case first.err == nil:
		k.lastWorked.Store(new(first.candidate)) // a copy, or the plaintext would stay reachable
	case unsure && !first.isLast():
		attempts = append(attempts, &attempt{candidate: candidate{context: -1}, err: &fault.Error{
			Class: fault.Outage, Op: fault.Decrypt, Key: k.opts.Key,
			Cause: "a multi-Region --previous-key is not asked until KMS has said which key the alias names",
			Fix:   "make the alias work, or give --key as a key ARN",
		}})
	}
	return attempts
}

// candidates puts the key that the stored key id names first, and then what
// last worked, so that KMS v1 does not pay for a search on every object.
func (k *Keyring) candidates(q *query, previous []keyname.Name) []candidate {
	var all []candidate
	for _, key := range append([]keyname.Name{{}}, previous...) {
		for context := range q.cache.contexts {
			all = append(all, candidate{key, context})
		}
	}
	moveToFront := func(likely func(candidate) bool) {
		unlikely := func(c candidate) bool { return !likely(c) }
		all = append(slices.DeleteFunc(slices.Clone(all), unlikely), slices.DeleteFunc(all, likely)...)
	}
	if last := k.lastWorked.Load(); last != nil {
		moveToFront(func(c candidate) bool { return c == *last })
	}
	if stored, err := keyid.Key(q.storedKeyID); err == nil {
		var named keyname.Name
		if i := k.previousKey(stored); i >= 0 {
			named = k.previous[i]
		}
		moveToFront(func(c candidate) bool { return c.key == named })
	}
	return all
}

// race starts the likeliest candidate and the current one at once, and each of
// the others when one before it has failed or is slow.
func (k *Keyring) race(ctx context.Context, q *query, candidates []candidate) []*attempt {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	delay := min(candidateDelay, allStartedWithin/time.Duration(max(len(candidates)-1, 1)))

	answers := make(chan *attempt, len(candidates))
	start := func(c candidate) { go func() { answers <- k.ask(ctx, q, c) }() }
	start(candidates[0])
	unstarted := slices.DeleteFunc(slices.Clone(candidates[1:]), candidate.isCurrent)
	beside := !candidates[0].isCurrent()
	if beside {
		start(candidate{})
	}
	slow := time.NewTimer(delay)
	defer slow.Stop()

	var failed []*attempt
	for len(failed) < len(candidates) {
		select {
		case <-slow.C:
		case a := <-answers:
			if a.isLast() {
				return []*attempt{a}
			}
			failed = append(failed, a)
			if beside && a.isCurrent() {
				continue // the likeliest has yet to answer
			}
		}
		if len(unstarted) > 0 {
			start(unstarted[0])
			unstarted = unstarted[1:]
			slow.Reset(delay)
		}
	}
	slices.SortFunc(failed, func(a, b *attempt) int {
		return slices.Index(candidates, a.candidate) - slices.Index(candidates, b.candidate)
	})
	return failed
}

// ask sends the blob to one candidate.
func (k *Keyring) ask(ctx context.Context, q *query, c candidate) (a *attempt) {
	a = &attempt{candidate: c}
	defer k.containPanic(fault.Decrypt, &a.err)
	if a.isCurrent() {
		a.read, a.err = k.kms.Decrypt(ctx, q.blob, q.cache.contexts[0])
	} else {
		k.askEarlier(ctx, q, a)
	}
	if a.err == nil {
		a.err = k.judge(ctx, q, a)
	}
	return a
}

func (k *Keyring) askEarlier(ctx context.Context, q *query, a *attempt) {
	a.read, a.err = k.kms.DecryptWith(ctx, a.key.String(), q.blob, q.cache.contexts[a.context])
}

// judge decides by the key that KMS names in its answer whether that is used.
func (k *Keyring) judge(ctx context.Context, q *query, a *attempt) error {
	read := a.read
	if a.key.IsARN() && !isKey(read.KeyARN, a.key) {
		a.read = awskms.Result{}
		return &fault.Error{
			Class: fault.Outage, Op: fault.Decrypt, Key: a.key.String(), Region: read.Region,
			Cause: "KMS answered with another key than it was asked to use", Fix: "check --kms-endpoint and any proxy",
		}
	}
	err := k.checkAllowed(fault.Decrypt, read)
	if !priority.IsProbe(ctx) { // only requests are counted
		k.countOtherKey(read, err == nil)
	}
	if err == nil && read.Replica && k.store.isRefused(holder{read.KeyARN, q.cache, a.context}) {
		return &fault.Error{
			Class: fault.Outage, Op: fault.Decrypt, Key: read.KeyARN, Region: read.Region,
			Cause: "the home region has refused this key, so a replica's answer is not used",
			Fix:   "enable and allow the key in its home region",
		}
	}
	return err
}

func isKey(arn string, key keyname.Name) bool {
	name, _ := keyname.Parse(arn)
	return keyname.Same(name, key)
}

// precedence orders failures by how little they say against the data. Data is
// bad only if every candidate was reached and said so.
var precedence = []fault.Class{fault.Overloaded, fault.Outage, fault.Throttled, fault.Revoked, fault.Denied, fault.BadData}

// failure sums up a search that opened nothing, with what each key answered.
func failure(attempts []*attempt) error {
	rank := func(a *attempt) int { return slices.Index(precedence, fault.ClassOf(a.err)) }
	chief := slices.MinFunc(attempts, func(a, b *attempt) int { return rank(a) - rank(b) })
	answer := func(a *attempt) string {
		f := fault.Of(a.err)
		return cmp.Or(a.key.String(), "the home region") + ": " + cmp.Or(f.Code, string(f.Class))
	}
	answers := []string{answer(chief)}
	for _, a := range attempts {
		if !slices.Contains(answers, answer(a)) {
			answers = append(answers, answer(a))
		}
	}
	if len(answers) == 1 {
		return chief.err
	}
	f := *fault.Of(chief.err)
	f.Cause += " [" + strings.Join(answers, ", ") + "]"
	return &f
}
