package awskms

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

const (
	maxWindow = 512
	minWindow = 4
	maxQueue  = 1024

	forgetThrottle = 5 * time.Second

	defaultTokens   = 500
	attemptCost     = 5
	tokensPerSecond = 50
)

var errQueueFull = errors.New("the queue is full")

// gate bounds the requests that are at KMS, and admits them in order of
// arrival. Its window halves at each throttle and grows by one at each
// success. A request keeps its place through its retries, so under a quota
// none is starved by newer ones.
type gate struct {
	mu       sync.Mutex
	window   int
	narrowed time.Time
	inside   int
	waiting  list.List // of chan struct{}, closed on admission
}

func newGate() *gate { return &gate{window: maxWindow} }

func (g *gate) enter(ctx context.Context) error {
	g.mu.Lock()
	if g.inside < g.window {
		g.inside++
		g.mu.Unlock()
		return nil
	}
	if g.waiting.Len() >= maxQueue {
		g.mu.Unlock()
		return errQueueFull
	}
	admitted := make(chan struct{})
	place := g.waiting.PushBack(admitted)
	g.mu.Unlock()

	select {
	case <-admitted:
		return nil
	case <-ctx.Done():
	}
	g.change(func() {
		select {
		case <-admitted:
			g.inside--
		default:
			g.waiting.Remove(place)
		}
	})
	return ctx.Err()
}

func (g *gate) leave() { g.change(func() { g.inside-- }) }
func (g *gate) widen() { g.change(func() { g.window = min(g.window+1, maxWindow) }) }

func (g *gate) narrow() {
	g.change(func() { g.window, g.narrowed = max(g.window/2, minWindow), time.Now() })
}

// change applies f, and admits as many as then fit.
func (g *gate) change(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
	if g.window < maxWindow && time.Since(g.narrowed) > forgetThrottle {
		g.window = maxWindow
	}
	for g.inside < g.window && g.waiting.Len() > 0 {
		g.inside++
		close(g.waiting.Remove(g.waiting.Front()).(chan struct{}))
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
