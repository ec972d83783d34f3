package awskms

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/priority"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/faketime"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

func always(s step) func(string) step { return func(string) step { return s } }

// processor serves perSecond attempts a second, one after another, as a machine
// that is short of processor time does.
type processor struct {
	perSecond time.Duration

	mu      sync.Mutex
	free    time.Time
	deepest time.Duration // the most attempts that it has had at once
}

func (p *processor) script(string) step {
	p.mu.Lock()
	defer p.mu.Unlock()
	cost := time.Second / p.perSecond
	wait := max(time.Until(p.free), 0) + cost
	p.free, p.deepest = time.Now().Add(wait), max(p.deepest, wait/cost)
	return step{wait: wait}
}

func wantEmpty(t *testing.T, a *admission) {
	t.Helper()
	time.Sleep(maxAttempt)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.inside != 0 || a.waiting != 0 || len(a.queued) != 0 {
		t.Errorf("left over: %d inside, %d waiting in %d lanes", a.inside, a.waiting, len(a.queued))
	}
}

func TestOverloadLevelsOff(t *testing.T) {
	for _, keys := range []int{1, 50} {
		faketime.Test(t, func(t *testing.T) {
			process, cpu := new(admission), &processor{perSecond: 1500}
			var clients []*scripted
			for range keys {
				clients = append(clients, newScriptedIn(t, process, cpu.script, "r1"))
			}
			// Three times what can be served arrives for five seconds.
			var served, atOnce, late atomic.Int64
			var wg sync.WaitGroup
			for i := range 22_500 {
				time.Sleep(time.Second / 4500)
				wg.Go(func() {
					start := time.Now()
					switch region, err := clients[i%keys].call(false); {
					case region == "home":
						served.Add(1)
					case fault.ClassOf(err) != fault.Overloaded:
						t.Errorf("%d keys: got %q, %v", keys, region, err)
					case time.Since(start) == 0:
						atOnce.Add(1)
					default:
						late.Add(1)
					}
				})
			}
			wg.Wait()
			if served.Load() < 7500 || late.Load() > atOnce.Load()/10 || cpu.deepest > maxAtKMS+50*minShare {
				t.Errorf("%d keys: %d served, %d refused at once and %d later, %d at KMS", keys, served.Load(), atOnce.Load(), late.Load(), cpu.deepest)
			}
			for _, c := range clients {
				if c.lastTrouble.Load() != nil || c.cancelled.Load() != 0 {
					t.Fatalf("%d keys: the trouble is %v, and %d attempts were cancelled", keys, c.lastTrouble.Load(), c.cancelled.Load())
				}
			}
			wantEmpty(t, process)
		})
	}
}

func TestAFullQueueNamesItsCause(t *testing.T) {
	for want, kms := range map[fault.Class]step{
		fault.Overloaded: {wait: 500 * time.Millisecond},
		fault.Outage:     {wait: forever},
		fault.Throttled:  {5 * time.Millisecond, fault.Throttled},
	} {
		faketime.Test(t, func(t *testing.T) {
			process := new(admission)
			s := newScriptedIn(t, process, always(kms))
			var wg sync.WaitGroup
			for range 2 {
				wg.Go(func() { s.load(2*maxWaiting, 1) })
				time.Sleep(1100 * time.Millisecond)
			}
			if _, err := s.callWithin(time.Second, false); fault.ClassOf(err) != want {
				t.Errorf("want %s, got %v", want, err)
			}
			wg.Wait()
			wantEmpty(t, process)
		})
	}
}

func TestAHungKeyStopsNeitherProbesNorOtherKeys(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		process := new(admission)
		hung := newScriptedIn(t, process, always(step{wait: forever}))
		sound := newScriptedIn(t, process, always(step{wait: 10 * time.Millisecond}))
		var wg sync.WaitGroup
		wg.Go(func() { hung.load(2*maxWaiting, 2) })
		synctest.Wait()

		start := time.Now()
		probe := &operation{lane: laneID{kind: reads}, try: func(context.Context, *region) (Result, *fault.Error) { return Result{}, nil }}
		if _, err := hung.Client.attempts(t.Context(), probe, hung.source.current.Load().regions.all, true); err != nil || time.Since(start) > 0 {
			t.Errorf("the probe took %s: %v", time.Since(start), err)
		}
		if lost := sound.load(32, 10); lost != 0 || time.Since(start) > time.Second {
			t.Errorf("the other key lost %d, in %s", lost, time.Since(start))
		}
		wg.Wait()
		wantEmpty(t, process)
	})
}

func TestASlowKMSGetsNoSecondAttempts(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		s := newScripted(t, always(step{wait: 2200 * time.Millisecond}))
		s.load(1, 1)
		s.attempts.Store(0)
		if lost := s.load(500, 4); lost != 0 || s.attempts.Load() != 2000 {
			t.Errorf("lost %d of 2,000, in %d attempts", lost, s.attempts.Load())
		}
	})
}

func TestAKMSThatTurnsSlowAtOnceLosesNoCaller(t *testing.T) {
	for _, replicas := range [][]string{nil, {"r1"}} {
		faketime.Test(t, func(t *testing.T) {
			var slow atomic.Bool
			process := new(admission)
			s := newScriptedIn(t, process, func(string) step {
				if slow.Load() {
					return step{wait: 2 * time.Second}
				}
				return step{wait: 20 * time.Millisecond}
			}, replicas...)
			s.load(10, 10)
			slow.Store(true)
			if lost := s.load(450, 3); lost != 0 {
				t.Errorf("with the replicas %v, lost %d of 1,350", replicas, lost)
			}
			wantEmpty(t, process)
		})
	}
}

// mostAtKMS returns the most attempts that a process has at once during load.
func mostAtKMS(a *admission, load func()) (most int) {
	done := make(chan struct{})
	go func() { defer close(done); load() }()
	for {
		select {
		case <-done:
			return most
		case <-time.After(5 * time.Millisecond):
			a.mu.Lock()
			most = max(most, a.inside)
			a.mu.Unlock()
		}
	}
}

func TestAQuickKMSNeedsFewPlaces(t *testing.T) {
	for _, answer := range []fault.Class{"", fault.Revoked} {
		faketime.Test(t, func(t *testing.T) {
			process := new(admission)
			s := newScriptedIn(t, process, always(step{50 * time.Millisecond, answer}))
			if most := mostAtKMS(process, func() { s.load(600, 10) }); most != minBusy {
				t.Errorf("%d were at KMS at once, want %d", most, minBusy)
			}
		})
	}
}

func TestSecondAttemptsCountAgainstTheBound(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		const keys = 5
		process := new(admission)
		most := mostAtKMS(process, func() {
			var wg sync.WaitGroup
			defer wg.Wait()
			for range keys {
				s := newScriptedIn(t, process, always(step{wait: forever}))
				wg.Go(func() {
					for range 200 {
						time.Sleep(25 * time.Millisecond)
						wg.Go(func() { s.load(1, 1) })
					}
				})
			}
		})
		if limit := maxAtKMS + keys*minShare; most > limit {
			t.Errorf("%d were at KMS at once, want at most %d", most, limit)
		}
		wantEmpty(t, process)
	})
}

func TestAThrottledReplicaDoesNotSlowTheHomeRegion(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		s := newScripted(t, always(step{wait: 50 * time.Millisecond}), "r1")
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		probe := &operation{lane: laneID{kind: reads}, try: func(context.Context, *region) (Result, *fault.Error) {
			return Result{}, &fault.Error{Class: fault.Throttled}
		}}
		if _, err := s.Client.attempts(ctx, probe, s.source.current.Load().regions.all[1:], true); fault.ClassOf(err) != fault.Throttled {
			t.Fatalf("the probe got %v", err)
		}
		start := time.Now()
		if lost := s.load(100, 1); lost != 0 || time.Since(start) > 50*time.Millisecond {
			t.Errorf("lost %d, in %s", lost, time.Since(start))
		}
	})
}

func TestASlowKeyLeavesOthersTheirShare(t *testing.T) {
	for _, wait := range []time.Duration{2 * time.Second, forever} {
		faketime.Test(t, func(t *testing.T) {
			process := new(admission)
			slow := newScriptedIn(t, process, always(step{wait: wait}))
			sound := newScriptedIn(t, process, always(step{wait: 10 * time.Millisecond}))
			var wg sync.WaitGroup
			wg.Go(func() { slow.load(1000, 3) })
			time.Sleep(2100 * time.Millisecond)
			start := time.Now()
			if lost := sound.load(16, 10); lost != 0 || time.Since(start) > 100*time.Millisecond {
				t.Errorf("beside a key that takes %s, the other lost %d, in %s", wait, lost, time.Since(start))
			}
			wg.Wait()
			wantEmpty(t, process)
		})
	}
}

// Only first attempts hang. If any could, the scheduler would now and then give
// one request a run of them, which no plugin survives.
func TestHungAttemptsAreRepeatedEvenWithAQueue(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		s := newScripted(t, nil)
		call := func(hangs bool) error {
			ctx, cancel := context.WithTimeout(t.Context(), 2900*time.Millisecond)
			defer cancel()
			var attempts atomic.Int64
			_, err := s.request(ctx, &operation{name: fault.Decrypt, try: func(ctx context.Context, _ *region) (Result, *fault.Error) {
				if attempts.Add(1) == 1 && hangs {
					<-ctx.Done()
					return Result{}, &fault.Error{Class: fault.Outage, Cause: "cancelled"}
				}
				time.Sleep(50 * time.Millisecond)
				return Result{}, nil
			}})
			return err
		}
		var n atomic.Int64
		var wg sync.WaitGroup
		for range 600 {
			wg.Go(func() {
				for range 10 {
					if err := call(n.Add(1)%50 == 0); err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
	})
}

func TestAProbesCallSkipsTheQueue(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		s := newScripted(t, always(step{wait: forever}))
		var wg sync.WaitGroup
		wg.Go(func() { s.load(2*maxWaiting, 1) })
		synctest.Wait()
		start := time.Now()
		op := &operation{lane: laneID{kind: reads}, try: func(context.Context, *region) (Result, *fault.Error) { return Result{}, nil }}
		if _, err := s.request(priority.ForProbe(t.Context()), op); err != nil || time.Since(start) > 0 {
			t.Errorf("it took %s: %v", time.Since(start), err)
		}
		wg.Wait()
	})
}

func TestAnAttemptOutlivesItsCallerForAWhile(t *testing.T) {
	for wait, wantCancelled := range map[time.Duration]int64{hedgeDelay / 2: 0, forever: 1} {
		faketime.Test(t, func(t *testing.T) {
			process := new(admission)
			s := newScriptedIn(t, process, always(step{wait: wait}))
			start := time.Now()
			if _, err := s.callWithin(time.Millisecond, false); err == nil || time.Since(start) != time.Millisecond {
				t.Errorf("after %s: %v", time.Since(start), err)
			}
			wantEmpty(t, process)
			if s.cancelled.Load() != wantCancelled {
				t.Errorf("of an attempt that takes %s, %d were cancelled", wait, s.cancelled.Load())
			}
		})
	}
}

func TestTheOldestRequestGoesFirst(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		l := new(admission).newLane(mainWeight, 0)
		var tickets []*ticket
		for i := range minBusy + 4 {
			ticket, _ := l.ask(time.Now().Add(-time.Duration(i)), false, time.Hour)
			tickets = append(tickets, ticket)
		}
		tickets[minBusy+2].release()
		for i, want := range []int{minBusy + 3, minBusy + 1, minBusy} {
			tickets[i].release()
			select {
			case <-tickets[want].granted:
			default:
				t.Fatalf("ticket %d did not get place %d", want, i)
			}
		}
	})
}

func TestABusyHomeIsNotPassedOver(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		s := newScripted(t, func(region string) step {
			if region != "home" {
				t.Errorf("asked %s", region)
			}
			return step{500 * time.Millisecond, fault.Revoked}
		}, "r1")
		s.load(2*maxWaiting, 2)
	})
}
