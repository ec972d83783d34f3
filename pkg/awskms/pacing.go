package awskms

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sort"
	"sync"
	"time"
)

const (
	minPause = 10 * time.Millisecond
	maxPause = 160 * time.Millisecond

	maxWindow = 512
	minWindow = 4
	maxQueue  = 512

	forgetThrottle = 5 * time.Second

	defaultTokens   = 500
	attemptCost     = 5
	tokensPerSecond = 50
)

// pause is the jittered wait after so many failures in a row.
func pause(failures int) time.Duration {
	limit := min(minPause<<min(max(failures-1, 0), 8), maxPause)
	return limit/2 + rand.N(limit/2)
}

var errQueueFull = errors.New("the queue is full")

// gate bounds the requests that are at KMS, and admits them in order of
// arrival. Its window halves at each throttle and grows by one at each
// success. A request stays ahead of newer ones through its retries, so under
// a quota none is starved.
type gate struct {
	mu        sync.Mutex
	window    int
	throttles int // since the last success
	narrowed  time.Time
	inside    int
	waiting   []*waiter
}

type waiter struct {
	arrived  time.Time
	admitted chan struct{}
}

func newGate() *gate { return &gate{window: maxWindow} }

// enter admits a request that arrived at arrived. After a nil error the caller
// must leave.
func (g *gate) enter(ctx context.Context, arrived time.Time) error {
	g.mu.Lock()
	switch {
	case g.inside < g.window:
		g.inside++
		g.mu.Unlock()
		return nil
	case len(g.waiting) >= maxQueue:
		g.mu.Unlock()
		return errQueueFull
	}
	w := g.queue(arrived)
	g.mu.Unlock()
	if !g.await(ctx, w) {
		g.leave()
		return ctx.Err()
	}
	return nil
}

// yield sends a throttled request back to its place in the queue, and rests
// the slot that it had. If the request itself rested, newer ones would use up
// the quota meanwhile. It returns with the request inside again.
func (g *gate) yield(ctx context.Context, arrived time.Time) {
	var w *waiter
	g.change(func() {
		w = g.queue(arrived)
		time.AfterFunc(pause(1+g.throttles/minWindow), g.leave) // longer with each round of the slots
	})
	g.await(ctx, w)
}

// queue adds a waiter behind all that arrived no later. The caller holds mu.
func (g *gate) queue(arrived time.Time) *waiter {
	w := &waiter{arrived, make(chan struct{})}
	i := sort.Search(len(g.waiting), func(i int) bool { return g.waiting[i].arrived.After(arrived) })
	g.waiting = slices.Insert(g.waiting, i, w)
	return w
}

// await reports whether w was admitted before ctx ended. Either way it is then
// counted as inside.
func (g *gate) await(ctx context.Context, w *waiter) bool {
	select {
	case <-w.admitted:
		return true
	case <-ctx.Done():
	}
	g.change(func() {
		if i := slices.Index(g.waiting, w); i >= 0 {
			g.waiting = slices.Delete(g.waiting, i, i+1)
			g.inside++
		}
	})
	return false
}

func (g *gate) leave() { g.change(func() { g.inside-- }) }

func (g *gate) widen() {
	g.change(func() { g.window, g.throttles = min(g.window+1, maxWindow), 0 })
}

func (g *gate) narrow() {
	g.change(func() { g.window, g.throttles, g.narrowed = max(g.window/2, minWindow), g.throttles+1, time.Now() })
}

// change applies f, and admits as many as then fit.
func (g *gate) change(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
	if g.window < maxWindow && time.Since(g.narrowed) > forgetThrottle {
		g.window = maxWindow
	}
	for g.inside < g.window && len(g.waiting) > 0 {
		g.inside++
		close(g.waiting[0].admitted)
		g.waiting = g.waiting[1:]
	}
}

// budget keeps an outage from being multiplied. An extra attempt costs
// tokens, which come back when the request succeeds and otherwise only with
// time. The refund is why this is not a rate.Limiter.
type budget struct {
	mu       sync.Mutex
	capacity float64
	tokens   float64
	filled   time.Time
}

func newBudget(tokens int) *budget {
	if tokens <= 0 {
		tokens = defaultTokens
	}
	capacity := float64(max(tokens, attemptCost))
	return &budget{capacity: capacity, tokens: capacity, filled: time.Now()}
}

func (b *budget) spend() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.tokens = min(b.tokens+now.Sub(b.filled).Seconds()*tokensPerSecond, b.capacity)
	b.filled = now
	if b.tokens < attemptCost {
		return false
	}
	b.tokens -= attemptCost
	return true
}

// refund returns what a successful request spent, and one token more.
func (b *budget) refund(attempts int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tokens = min(b.tokens+float64(attempts*attemptCost+1), b.capacity)
}
