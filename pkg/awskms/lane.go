package awskms

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	// A lane may hold this many times what it leaves free. The main lanes are the
	// current key's in its home region. Alone, a main lane gets 640 places and any
	// other 480; together, 523 and 131.
	mainWeight  = 8
	otherWeight = 2

	// The retry budget is in the SDK's tokens, as --retry-token-capacity is. It
	// keeps an outage from being multiplied. An extra attempt that succeeds earns
	// four, so there are as many as are needed while one in four gets through.
	defaultTokens = 500
	attemptCost   = 5
	firstReward   = 1
	extraReward   = 4 * attemptCost
	// refillEvery is how often time alone pays for an attempt.
	refillEvery = 100 * time.Millisecond

	// scoutsPerSecond is how many hung attempts are repeated while none is answered.
	scoutsPerSecond = 4

	// failingAfter is how many attempts in a row must fail before requests try
	// another region first.
	failingAfter = 10
)

// laneID names the calls to a region that fail together. KMS does not say which
// key a blob is under until it has decrypted it, so reads are told apart by how
// they are asked, and by what KMS has answered.
type laneID struct {
	kind laneKind
	key  string // the ARN of a previous key
}

type laneKind int

const (
	writes           laneKind = iota
	reads                     // of any key in the region, under the current context
	earlierReads              // of one previous key, or else under a previous context
	unavailableReads          // whose key KMS has called unavailable
)

func (id laneID) isCurrent() bool { return id.kind == writes || id.kind == reads }

// lane has its own share of the places at KMS, its own retry budget and its own
// record of how KMS answers. The admission's mu guards it.
type lane struct {
	all    *admission
	weight int

	inside, busy int
	first, extra []*ticket // those that wait, oldest first

	capacity, tokens float64
	filled           time.Time
	refilling        bool

	latency time.Duration // a moving average of successful attempts
	sampled time.Time     // the last success
	heard   time.Time     // the last answer, or when the lane was last empty
	streak  int           // attempts failed in a row
	scouts  *rate.Limiter
}

func (a *admission) newLane(weight, tokens int) *lane {
	if tokens <= 0 {
		tokens = defaultTokens
	}
	capacity := float64(max(tokens, attemptCost))
	return &lane{
		all: a, weight: weight, capacity: capacity, tokens: capacity, filled: time.Now(),
		scouts: rate.NewLimiter(scoutsPerSecond, scoutsPerSecond),
	}
}

// pace is how KMS has been answering a lane.
type pace struct {
	latency, overdue time.Duration
	silent           bool
	failing          bool
}

func (p pace) answers() bool { return !p.silent && !p.failing }

func (l *lane) pace() pace {
	l.all.mu.Lock()
	defer l.all.mu.Unlock()
	return pace{latency: l.latency, overdue: l.overdue(), silent: l.silent(), failing: l.streak >= failingAfter}
}

// seemsHung reports whether an attempt that began at since should be repeated.
// While none is answered KMS may just have turned slow, so only a few are.
func (l *lane) seemsHung(since time.Time) bool {
	p := l.pace()
	return time.Since(since) >= p.overdue && (!p.silent || l.scouts.Allow())
}

// succeeded records an attempt that KMS answered after took.
func (l *lane) succeeded(took time.Duration, extra bool) {
	l.all.mu.Lock()
	defer l.all.mu.Unlock()
	// One answer among many counts for little, so that a moment's stall does not
	// get requests refused. The first after a second without any counts for all.
	now := time.Now()
	weight := min(max(now.Sub(l.sampled).Seconds(), 1.0/maxAtKMS), 1)
	l.latency += time.Duration(weight * float64(took-l.latency))
	l.sampled, l.heard, l.streak = now, now, 0
	if extra {
		l.earn(extraReward)
	} else {
		l.earn(firstReward)
	}
}

// failed records an attempt that ended in err, or that hangs if err is nil.
// Only an outage counts against the lane.
func (l *lane) failed(err *fault.Error) {
	l.all.mu.Lock()
	defer l.all.mu.Unlock()
	if err == nil || isRegionsFault(err) {
		l.streak++
	} else {
		l.heard, l.streak = time.Now(), 0
	}
}

func isRegionsFault(err *fault.Error) bool {
	return err.Class == fault.Outage && !err.OneKey && !meanings[err.Code].final
}

// The methods below need the lock.

// overdue is how long an attempt runs before it seems hung rather than slow.
func (l *lane) overdue() time.Duration { return max(hedgeDelay, l.latency*3/2) }

func (l *lane) silent() bool { return time.Since(l.heard) >= l.overdue() }

func (l *lane) waiting() int { return len(l.first) + len(l.extra) }

func (l *lane) earn(tokens float64) { l.tokens = min(l.tokens+tokens, l.capacity) }

// canPay reports whether the budget covers an attempt. If not, the queue is
// looked at again when time has paid for one.
func (l *lane) canPay() bool {
	now := time.Now()
	l.earn(attemptCost * float64(now.Sub(l.filled)) / float64(refillEvery))
	l.filled = now
	if l.tokens < attemptCost && !l.refilling {
		l.refilling = true
		time.AfterFunc(refillEvery, func() {
			l.all.mu.Lock()
			defer l.all.mu.Unlock()
			l.refilling = false
			l.all.dispatch()
		})
	}
	return l.tokens >= attemptCost
}
