package keyring

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// callID tells shared calls apart. A request that comes after a purge joins no
// call from before it.
type callID struct {
	at    slot
	epoch uint64
}

// sharedCall is a search that several requests may wait for.
type sharedCall struct {
	done chan struct{} // closed when the rest is set

	opened   Opened
	err      error
	unopened bool // KMS opened the blob under no candidate
}

// sharedCalls are those that have not ended. This is not singleflight, whose
// callers cannot leave early unless each call has a goroutine of its own: that
// is one more stack for each of a crowd of callers.
type sharedCalls struct {
	mu    sync.Mutex
	calls map[callID]*sharedCall
}

// join returns the call for id. If it is new, the caller must end it.
func (s *sharedCalls) join(id callID) (call *sharedCall, isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if call := s.calls[id]; call != nil {
		return call, false
	}
	if s.calls == nil {
		s.calls = make(map[callID]*sharedCall)
	}
	s.calls[id] = &sharedCall{done: make(chan struct{})}
	return s.calls[id], true
}

func (s *sharedCalls) end(id callID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.calls[id].done)
	delete(s.calls, id)
}

// unwrap returns a blob's plaintext, which the caller must not change: from the
// cache, from a call that another request began, or from KMS.
func (k *Keyring) unwrap(ctx context.Context, q *query) (Opened, error) {
	at := q.cache.slot(q.blob)
	plaintext, hit := k.cached(q.cache, at)
	k.metrics.lookup(q.cache, hit)
	if hit {
		return Opened{Plaintext: plaintext}, nil
	}
	ctx, cancel := inTime(ctx)
	defer cancel()
	q.blob = slices.Clone(q.blob) // an attempt may outlive this request
	for {
		id := callID{at, k.store.epoch()}
		call, first := k.sharedCalls.join(id)
		if first {
			k.callForAll(ctx, q, id, call)
		} else {
			select {
			case <-ctx.Done():
				return Opened{}, k.advise(k.timeoutError(fault.Decrypt), q.storedKeyID)
			case <-call.done:
			}
			if fault.ClassOf(call.err).IsTransient() && ctx.Err() == nil {
				continue // this request has time left, and takes over
			}
			k.metrics.merged.Inc()
		}
		if call.unopened {
			return Opened{}, k.advise(call.err, q.storedKeyID)
		}
		return call.opened, call.err
	}
}

func (k *Keyring) cached(c *cache, at slot) ([]byte, bool) {
	e, hit := k.store.get(c, at)
	return e.plaintext, hit && !k.stalled()
}

// callForAll asks KMS, within the first request's time, and ends call.
func (k *Keyring) callForAll(ctx context.Context, q *query, id callID, call *sharedCall) {
	defer k.sharedCalls.end(id)
	defer k.containPanic(fault.Decrypt, &call.err)
	if plaintext, hit := k.cached(q.cache, id.at); hit { // an earlier call has just ended
		call.opened = Opened{Plaintext: plaintext}
		return
	}
	attempts := k.fetch(ctx, q, id.epoch)
	a := attempts[0]
	if a.err != nil {
		call.err, call.unopened = failure(attempts), !a.isLast()
	} else {
		call.opened = Opened{Plaintext: a.read.Plaintext, RequestID: a.read.RequestID}
	}
	if !errors.Is(ctx.Err(), context.Canceled) {
		k.notice(a.read, call.err)
	}
}
