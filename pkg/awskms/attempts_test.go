package awskms

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/faketime"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const forever = 1000 * time.Hour

// step is what one attempt meets: a wait, then an error of class or success.
type step struct {
	wait  time.Duration
	class fault.Class
}

// scripted is a Client whose attempts meet a script, on synctest's clock.
type scripted struct {
	*Client
	script    func(region string) step
	attempts  atomic.Int64
	cancelled atomic.Int64
}

func newScripted(t *testing.T, script func(region string) step, names ...string) *scripted {
	return newScriptedIn(t, new(admission), script, names...)
}

// newScriptedIn returns one of the Clients of a process.
func newScriptedIn(t *testing.T, process *admission, script func(region string) step, names ...string) *scripted {
	c, err := New(Options{Key: "alias/k8s"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	t.Cleanup(func() { time.Sleep(maxAttempt) })
	rs := &regions{admission: process}
	for rank, name := range append([]string{"home"}, names...) {
		rs.all = append(rs.all, &region{name: name, home: "home", rank: rank, set: rs, pool: &pool{Transport: new(http.Transport)}})
	}
	c.source.current.Store(&held{regions: rs})
	return &scripted{Client: c, script: script}
}

// call returns the region that served, or the error.
func (s *scripted) call(anyKey bool) (string, error) {
	return s.callWithin(2900*time.Millisecond, anyKey)
}

func (s *scripted) callWithin(timeout time.Duration, anyKey bool) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	res, err := s.request(ctx, &operation{name: fault.Decrypt, anyKey: anyKey, lane: laneID{kind: reads}, try: func(ctx context.Context, r *region) (Result, *fault.Error) {
		s.attempts.Add(1)
		next := s.script(r.name)
		select {
		case <-ctx.Done():
			s.cancelled.Add(1)
			return Result{}, &fault.Error{Class: fault.Outage, Cause: "cancelled"}
		case <-time.After(next.wait):
		}
		if next.class != "" {
			return Result{}, &fault.Error{Class: next.class, Cause: string(next.class) + " in " + r.name}
		}
		return Result{Region: r.name}, nil
	}})
	return res.Region, err
}

// load makes calls from callers goroutines, and counts the failures.
func (s *scripted) load(callers, each int) (lost int64) {
	var failed atomic.Int64
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for range each {
				if _, err := s.call(false); err != nil {
					failed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return failed.Load()
}

func TestWhereACallEnds(t *testing.T) {
	hang, slow := step{wait: forever}, step{wait: 2200 * time.Millisecond}
	for name, c := range map[string]struct {
		home, r1, r2 step
		anyKey       bool
		served       string
		class        fault.Class
		never        string
	}{
		"home answers":                   {served: "home", never: "r1"},
		"a slow attempt is not given up": {home: slow, r1: slow, r2: slow, served: "home"},
		"home hangs":                     {home: hang, served: "r1", never: "r2"},
		"two regions fail":               {home: step{class: fault.Outage}, r1: hang, served: "r2"},
		"home refuses":                   {home: step{class: fault.Revoked}, class: fault.Revoked, never: "r1"},
		"home denies":                    {home: step{class: fault.Denied}, class: fault.Denied, never: "r1"},
		"bad data":                       {home: step{class: fault.BadData}, class: fault.BadData, never: "r1"},
		"slow home overrules a replica":  {home: slow, r1: step{class: fault.Denied}, served: "home", never: "r2"},
		"a replica refuses the key":      {home: hang, r1: step{class: fault.Revoked}, class: fault.Revoked, never: "r2"},
		"a replica refuses a blob":       {home: hang, r1: step{class: fault.BadData}, anyKey: true, class: fault.Outage, never: "r2"},
	} {
		t.Run(name, func(t *testing.T) {
			faketime.Test(t, func(t *testing.T) {
				s := newScripted(t, func(region string) step {
					if region == c.never {
						t.Errorf("asked %s", region)
					}
					return map[string]step{"home": c.home, "r1": c.r1, "r2": c.r2}[region]
				}, "r1", "r2")
				if served, err := s.call(c.anyKey); served != c.served || fault.ClassOf(err) != c.class {
					t.Errorf("got %q, %v", served, err)
				}
			})
		})
	}
}

func TestTheDeadlineReportsTheLastRealCause(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		var n atomic.Int32
		s := newScripted(t, func(string) step {
			if n.Add(1) == 1 {
				return step{class: fault.Throttled}
			}
			return step{wait: forever}
		})
		if _, err := s.call(false); fault.ClassOf(err) != fault.Throttled || !strings.Contains(s.Trouble(fault.Encrypt).Error(), "throttled in home") {
			t.Errorf("got %v", err)
		}
	})
}

func TestNoCallerStarvesUnderAQuota(t *testing.T) {
	bucket := func() func() bool { return rate.NewLimiter(200, 20).Allow }
	perSecond := func() func() bool {
		var used [1000]atomic.Int32
		return func() bool { return used[time.Now().Unix()%1000].Add(1) <= 200 }
	}
	for _, quota := range []func() func() bool{bucket, perSecond} {
		for _, callers := range []int{32, 256} {
			faketime.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				allow, random := quota(), rand.New(rand.NewPCG(faultSeed, 0))
				s := newScripted(t, func(string) step {
					mu.Lock()
					defer mu.Unlock()
					next := step{wait: time.Duration(random.Int64N(int64(10 * time.Millisecond)))}
					if !allow() {
						next.class = fault.Throttled
					}
					return next
				})
				start := time.Now()
				lost := s.load(callers, 4096/callers)
				if took := time.Since(start); lost > 4096/200 || s.attempts.Load() > 5*4096 || took > 26*time.Second {
					t.Errorf("%d callers lost %d, with %d attempts in %s", callers, lost, s.attempts.Load(), took)
				}
			})
		}
	}
}

func TestAnOutageIsNotMultiplied(t *testing.T) {
	for _, outage := range []step{{5 * time.Millisecond, fault.Outage}, {5 * time.Millisecond, fault.Throttled}, {wait: forever}} {
		faketime.Test(t, func(t *testing.T) {
			var over atomic.Bool
			s := newScripted(t, func(string) step {
				if over.Load() {
					return step{}
				}
				return outage
			})
			// Each request has its first attempt, and the budget pays for the rest.
			start := time.Now()
			s.load(1000, 10)
			if limit := 10_000 + defaultTokens/attemptCost + int64(time.Since(start)/refillEvery); s.attempts.Load() > limit {
				t.Errorf("%+v: %d attempts for 10,000 requests, want at most %d", outage, s.attempts.Load(), limit)
			}
			time.Sleep(hedgeDelay)
			over.Store(true)
			if lost := s.load(200, 1); lost != 0 {
				t.Errorf("%+v: lost %d after the outage", outage, lost)
			}
		})
	}
}

func TestABurstSurvivesTheLossOfHome(t *testing.T) {
	for _, dark := range []step{{class: fault.Outage}, {wait: forever}} {
		faketime.Test(t, func(t *testing.T) {
			s := newScripted(t, func(region string) step {
				if region == "home" {
					return dark
				}
				return step{wait: 80 * time.Millisecond}
			}, "r1")
			if lost := s.load(1000, 5); lost != 0 {
				t.Errorf("%+v: lost %d", dark, lost)
			}
		})
	}
}

func TestABriefOutageLosesNoRequest(t *testing.T) {
	for _, class := range []fault.Class{fault.Outage, fault.Throttled} {
		faketime.Test(t, func(t *testing.T) {
			over := time.Now().Add(time.Second)
			s := newScripted(t, func(string) step {
				if time.Now().Before(over) {
					return step{20 * time.Millisecond, class}
				}
				return step{wait: 20 * time.Millisecond}
			})
			if lost := s.load(500, 2); lost != 0 {
				t.Errorf("%s: lost %d", class, lost)
			}
		})
	}
}
