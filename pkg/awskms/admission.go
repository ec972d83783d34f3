package awskms

import (
	"slices"
	"sort"
	"sync"
	"time"
)

const (
	// maxAtKMS bounds the attempts that a process has at KMS, and maxWaiting
	// those that wait for their turn. Both are there for memory: an attempt has a
	// connection and a deep stack.
	maxAtKMS   = 720
	maxWaiting = 2304
	// waitersPerPlace take as much memory as one attempt, and so its place.
	waitersPerPlace = 4
	// minShare is what a lane may have of each, whatever the others hold.
	minShare = 4

	// While KMS answers, a lane has only as many first attempts there as fullRate
	// a second need, and at least minBusy. More would only wait for the processor,
	// and each would cost a handshake. One that seems hung does not count.
	fullRate = 1500
	minBusy  = 160
)

// admission decides which attempts go to KMS, which wait and which are
// refused. Probes do not ask it.
type admission struct {
	mu      sync.Mutex
	inside  int
	waiting int
	queued  []*lane // those with tickets that wait
}

// processAdmission is shared by all Clients, as the memory is.
var processAdmission = new(admission)

// ticket is one attempt's claim to a place at KMS.
type ticket struct {
	lane *lane
	// arrived is when the request did, so that it stays ahead of newer ones
	// through its retries.
	arrived time.Time
	// extra marks an attempt that repeats another, and is paid from the budget.
	extra   bool
	granted chan struct{} // closed when the ticket has a place
	busy    *time.Timer   // runs while the attempt counts among its lane's busy ones
}

// ask returns a ticket that has a place or waits for one, which the caller must
// release. It returns nil if none could be expected within patience.
func (l *lane) ask(arrived time.Time, extra bool, patience time.Duration) (t *ticket, waits bool) {
	a := l.all
	a.mu.Lock()
	defer a.mu.Unlock()
	if l.inside == 0 {
		l.heard = time.Now()
	}
	t = &ticket{lane: l, arrived: arrived, extra: extra, granted: make(chan struct{})}
	if len(*t.queue()) == 0 && t.mayGo() {
		t.grant()
		return t, false
	}
	var wait time.Duration
	if !extra { // which goes ahead of the first attempts
		wait = l.latency * time.Duration(len(l.first)) / time.Duration(max(l.inside, 1))
	}
	if wait >= patience || !l.withinShare(l.waiting(), maxWaiting-a.waiting) {
		return nil, false
	}
	t.enqueue()
	a.dispatch()
	return t, true
}

// release gives up t's place, at KMS or in the queue.
func (t *ticket) release() {
	a := t.lane.all
	a.mu.Lock()
	defer a.mu.Unlock()
	if !t.dequeue() {
		t.endBusy()
		t.lane.inside--
		a.inside--
		a.dispatch()
	}
}

// The functions below need the lock.

// withinShare reports whether a lane that holds so many of something may take
// another. The more it holds, the more it must leave free, so lanes that hang
// never take all, and those that compete end up with equal shares.
func (l *lane) withinShare(held, free int) bool { return held < max(l.weight*free, minShare) }

// dispatch grants as many tickets as may go, oldest first.
func (a *admission) dispatch() {
	for {
		var next *ticket
		for _, l := range a.queued {
			for _, queue := range [][]*ticket{l.extra, l.first} {
				if len(queue) > 0 && queue[0].mayGo() && (next == nil || queue[0].arrived.Before(next.arrived)) {
					next = queue[0]
				}
			}
		}
		if next == nil {
			return
		}
		next.dequeue()
		next.grant()
	}
}

func (t *ticket) mayGo() bool {
	l := t.lane
	switch free := maxAtKMS - l.all.inside - l.all.waiting/waitersPerPlace; {
	case !l.withinShare(l.inside, free):
		return false
	case t.extra:
		return l.canPay()
	}
	return l.busy < max(minBusy, int(l.latency.Seconds()*fullRate)) || l.silent()
}

func (t *ticket) grant() {
	l := t.lane
	l.inside++
	l.all.inside++
	close(t.granted)
	if t.extra {
		l.tokens -= attemptCost
		return
	}
	l.busy++
	t.busy = time.AfterFunc(hedgeDelay, func() {
		l.all.mu.Lock()
		defer l.all.mu.Unlock()
		t.endBusy()
		l.all.dispatch()
	})
}

func (t *ticket) endBusy() {
	if t.busy != nil {
		t.busy.Stop()
		t.busy = nil
		t.lane.busy--
	}
}

func (t *ticket) queue() *[]*ticket {
	if t.extra {
		return &t.lane.extra
	}
	return &t.lane.first
}

// enqueue puts t behind all that arrived no later.
func (t *ticket) enqueue() {
	l, queue := t.lane, t.queue()
	if l.waiting() == 0 {
		l.all.queued = append(l.all.queued, l)
	}
	i := sort.Search(len(*queue), func(i int) bool { return (*queue)[i].arrived.After(t.arrived) })
	*queue = slices.Insert(*queue, i, t)
	l.all.waiting++
}

// dequeue removes t, and reports whether it was waiting.
func (t *ticket) dequeue() bool {
	select {
	case <-t.granted:
		return false
	default:
	}
	l, queue := t.lane, t.queue()
	if i := slices.Index(*queue, t); i == 0 { // the usual case, which need not move the others
		*queue = (*queue)[1:]
	} else {
		*queue = slices.Delete(*queue, i, i+1)
	}
	l.all.waiting--
	if l.waiting() == 0 {
		l.all.queued = slices.DeleteFunc(l.all.queued, func(q *lane) bool { return q == l })
	}
	return true
}
