package awskms

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	// hedgeDelay is the least time that an attempt runs before another starts
	// beside it. The first is not cancelled, or a KMS that is merely slow would
	// fail every call.
	hedgeDelay = 700 * time.Millisecond
	// maxFailoverDelay leaves a replica time to answer, however slow the home
	// region has been.
	maxFailoverDelay = 2 * hedgeDelay
	// maxAttempt frees the place of an attempt that hangs under a patient caller.
	maxAttempt = 10 * time.Second

	minPause = 10 * time.Millisecond
	maxPause = 80 * time.Millisecond

	// probeFailures is how many outages a probe meets before it says so,
	// rather than use all its time.
	probeFailures = 4
)

var (
	// errAnswered cancels the attempts that another one outran.
	errAnswered   = errors.New("another attempt was answered")
	errOverloaded = &fault.Error{
		Class: fault.Overloaded, Cause: "this plugin has more requests than it can take to KMS in time",
		Fix: "try again shortly, or spare the calls with KMS v2, --format=envelope or --cache-size",
	}
)

// pause is the jittered wait after so many failures in a row.
func pause(failures int) time.Duration {
	limit := min(minPause<<min(max(failures-1, 0), 8), maxPause)
	return limit/2 + rand.N(limit/2)
}

type outcome struct {
	region *region
	res    Result
	err    *fault.Error
}

// attempt is one try of an operation in one region.
type attempt struct {
	outcome
	lane   *lane
	ticket *ticket // nil for a probe's
	since  time.Time
}

// call is the state of one operation across its attempts.
type call struct {
	*Client
	op      *operation
	lane    laneID
	probe   bool
	arrived time.Time
	// deadline is the caller's, and sent the context of the attempts.
	deadline time.Time
	sent     context.Context
	cancel   context.CancelCauseFunc

	route   []*region // where it may still go, in order
	next    int
	tried   []*region
	queued  *attempt // the one that waits for its ticket
	running []*attempt
	ended   chan *attempt
	// timer is due when the next attempt is, or when queued has waited too long.
	timer *time.Timer

	failures int
	outages  int
	last     *fault.Error // the latest real cause
	refusal  *fault.Error // a replica's, which only an earlier region can overrule
}

// attempts runs op along route until a region gives a verdict or ctx ends.
// A probe's attempts need no ticket.
func (c *Client) attempts(ctx context.Context, op *operation, route []*region, probe bool) (Result, error) {
	k := c.newCall(ctx, op, route, probe)
	won, err := k.run(ctx)
	k.end(ctx, err)
	if err != nil {
		return Result{}, err
	}
	return won.res, nil
}

func (c *Client) newCall(ctx context.Context, op *operation, route []*region, probe bool) *call {
	k := &call{Client: c, op: op, lane: op.lane, probe: probe, arrived: time.Now(), route: route, ended: make(chan *attempt), timer: time.NewTimer(time.Hour)}
	var bounded bool
	if k.deadline, bounded = ctx.Deadline(); !bounded {
		k.deadline = k.arrived.Add(time.Hour)
	}
	k.sent, k.cancel = context.WithCancelCause(context.WithValue(context.WithoutCancel(ctx), callerKey{}, caller{c.log, probe}))
	return k
}

// end disposes of the attempts that are left.
func (k *call) end(ctx context.Context, err error) {
	k.timer.Stop()
	k.leaveQueue()
	switch {
	case err == nil || ctx.Err() == nil:
		k.cancel(errAnswered)
	case k.probe || len(k.running) == 0:
		k.cancel(context.Cause(ctx))
	default:
		// Cancelling an attempt closes its connection, and a new one costs a
		// handshake. So it outlives its caller until it is overdue.
		newest := k.running[len(k.running)-1]
		time.AfterFunc(newest.lane.pace().overdue-time.Since(newest.since), func() { k.cancel(context.DeadlineExceeded) })
	}
}

// run returns the attempt that succeeded.
func (k *call) run(ctx context.Context) (*attempt, error) {
	if ctx.Err() != nil {
		return nil, k.timedOut()
	}
	for more := k.ask(); more || len(k.running) > 0; {
		var granted <-chan struct{}
		if k.queued != nil {
			granted = k.queued.ticket.granted
		}
		select {
		case <-ctx.Done():
			return nil, k.timedOut()
		case <-granted:
			more = k.takeTurn()
		case <-k.timer.C:
			if more = k.queued == nil && k.ask(); !more {
				k.leaveQueue()
			}
		case a := <-k.ended:
			switch over := k.settle(a); {
			case over && a.err == nil:
				return a, nil
			case over:
				return nil, k.cause()
			}
			if k.queued != nil && !slices.Contains(k.route, k.queued.region) {
				k.leaveQueue()
			}
			if k.queued == nil {
				more = true
				k.timer.Reset(pause(k.failures))
			}
		}
	}
	return nil, k.turnedAway()
}

// ask starts or queues an attempt in the next region that can take one, and
// reports whether there was any. Only an attempt that repeats another in its
// region is paid from the budget.
//
// An attempt waits only while it can expect its answer in time, and a first one
// within four fifths of it. Otherwise a long queue would send every one too late.
func (k *call) ask() bool {
	for range k.route {
		r := k.route[k.next%len(k.route)]
		k.next++
		a := &attempt{outcome: outcome{region: r}, lane: r.lane(k.lane)}
		if k.probe {
			k.start(a)
			return true
		}
		pace, extra := a.lane.pace(), slices.Contains(k.tried, r)
		tooLate := extra && pace.latency > time.Until(k.deadline)
		if tooLate || k.avoids(a) {
			continue
		}
		if earlier := k.newestIn(r); earlier != nil && !a.lane.seemsHung(earlier.since) {
			k.timer.Reset(time.Second / scoutsPerSecond)
			return true
		}
		patience := time.Until(k.deadline) - pace.latency*5/4
		if !extra {
			patience = time.Until(k.deadline) - pace.latency - k.deadline.Sub(k.arrived)/5
		}
		var waits bool
		switch a.ticket, waits = a.lane.ask(k.arrived, extra, patience); {
		case waits:
			k.queued = a
			k.timer.Reset(patience)
			return true
		case a.ticket != nil:
			k.start(a)
			return true
		case !extra && pace.answers():
			return false // a busy region is not passed over, since it may have a refusal to give
		}
	}
	return false
}

// avoids reports whether a's region keeps failing while another does not. Such
// a region gets one attempt, and not the first, until it answers a probe.
func (k *call) avoids(a *attempt) bool {
	probed := k.lane
	if !probed.isCurrent() {
		probed = laneID{kind: reads}
	}
	works := func(r *region) bool { return !r.lane(probed).pace().failing }
	mayWait := len(k.tried) == 0 || slices.Contains(k.tried, a.region)
	return len(k.route) > 1 && mayWait && !works(a.region) && slices.ContainsFunc(k.route, works)
}

// takeTurn starts the attempt that has waited, unless its region has begun to
// fail meanwhile.
func (k *call) takeTurn() bool {
	a := k.queued
	if k.avoids(a) {
		k.leaveQueue()
		return k.ask()
	}
	k.queued, k.failures = nil, 0 // the queue sets the pace now, and not the pauses
	k.start(a)
	return true
}

// newestIn returns the latest attempt that is running in r, or nil.
func (k *call) newestIn(r *region) *attempt {
	for _, a := range slices.Backward(k.running) {
		if a.region == r {
			return a
		}
	}
	return nil
}

func (k *call) leaveQueue() {
	if k.queued != nil {
		k.queued.ticket.release()
		k.queued = nil
	}
}

func (k *call) start(a *attempt) {
	if len(k.tried) > 0 {
		k.metrics.extraAttempt(len(k.running) > 0)
	}
	if !slices.Contains(k.tried, a.region) {
		k.tried = append(k.tried, a.region)
	}
	if earlier := k.newestIn(a.region); earlier != nil {
		a.region.pool.closeIfSilent(earlier.since)
	}
	a.since = time.Now()
	k.running = append(k.running, a)
	go k.send(a)

	switch overdue := a.lane.pace().overdue; {
	case k.probe:
		k.timer.Reset(hedgeDelay)
	case len(k.tried) < len(k.route):
		k.timer.Reset(min(overdue, maxFailoverDelay))
	default:
		k.timer.Reset(overdue)
	}
}

// send runs a, in a goroutine of its own, and holds its place until it ends.
func (k *call) send(a *attempt) {
	ctx, cancel := context.WithTimeout(k.sent, maxAttempt)
	defer cancel()
	if !k.panics.run(func() { a.res, a.err = k.op.try(ctx, a.region) }) {
		a.err = k.describe(k.op, a.region, errPanicked)
	}
	switch {
	case a.err == nil:
		a.lane.succeeded(time.Since(a.since), a.ticket != nil && a.ticket.extra)
	case k.sent.Err() == nil:
		a.lane.failed(a.err)
	}
	if a.ticket != nil {
		a.ticket.release()
	}
	select {
	case k.ended <- a:
	case <-k.sent.Done():
	}
}

// settle takes in an attempt that has ended, and reports whether the call is over.
func (k *call) settle(a *attempt) bool {
	k.running = slices.DeleteFunc(k.running, func(other *attempt) bool { return other == a })
	if a.err == nil {
		k.countHungAsFailed(a.region)
		// A region behind one that has refused has no say.
		return slices.Contains(k.route, a.region)
	}

	k.failures++
	if !a.err.Class.IsTransient() || meanings[a.err.Code].final {
		return k.refused(a.outcome)
	}
	k.last = a.err
	if a.err.OneKey && k.op.anyKey {
		k.lane = laneID{kind: unavailableReads}
	}
	// A replica's probe says nothing of how requests fare.
	if k.lane.isCurrent() && (!k.probe || !a.region.replica()) {
		k.lastTrouble.Store(&trouble{a.err, time.Now()})
	}
	if a.err.Class != fault.Throttled {
		k.outages++
	}
	return k.probe && k.outages >= probeFailures
}

// refused handles a verdict. The home region's is final. A replica's stops
// the call from going further down the list, but an earlier region that is
// merely slow may still answer.
func (k *call) refused(o outcome) bool {
	k.refusal = o.err
	if !o.region.replica() {
		return true
	}
	if k.op.anyKey {
		outage := *o.err
		outage.Class, outage.OneKey = fault.Outage, true
		outage.Cause = "the home region did not answer, and at this replica " + o.err.Cause
		outage.Fix = "restore the route to " + o.region.home + "; data under a single-Region key reads only there"
		k.refusal = &outage
	}
	k.route = slices.DeleteFunc(slices.Clone(k.route), func(r *region) bool { return r.rank >= o.region.rank })
	return len(k.route) == 0
}

// countHungAsFailed records a failure for each attempt that hangs, except in the
// region that has answered, if any.
func (k *call) countHungAsFailed(answered *region) {
	for _, a := range k.running {
		if a.region != answered && time.Since(a.since) >= hedgeDelay {
			a.lane.failed(nil)
		}
	}
}

func (k *call) timedOut() error {
	k.countHungAsFailed(nil)
	return k.cause()
}

// cause says why the call has failed.
func (k *call) cause() error {
	switch {
	case k.refusal != nil:
		return k.refusal
	case k.last != nil:
		return k.last
	}
	return k.describe(k.op, k.route[0], classify(k.op.name, context.DeadlineExceeded))
}

// turnedAway says why the call can make no further attempt. A full queue is
// overload only while KMS answers.
func (k *call) turnedAway() error {
	answers := func(r *region) bool { return r.lane(k.lane).pace().answers() }
	if len(k.tried) > 0 || !slices.ContainsFunc(k.route, answers) {
		return k.cause()
	}
	k.metrics.overloads.Inc()
	return k.describe(k.op, nil, errOverloaded)
}
