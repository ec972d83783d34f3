package awskms

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	"golang.org/x/time/rate"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/faketime"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	faultSeed = 1
	// codeHang stands for an answer that never comes.
	codeHang = "hang"
)

// answers gives the AWS error code, if any, that one attempt of a request meets.
type answers func(request, attempt int) (code string)

// aShare fails the same attempts whoever makes them.
func aShare(percent int, code string) answers {
	return func(request, attempt int) string {
		if rand.New(rand.NewPCG(faultSeed+uint64(attempt)<<32, uint64(request))).IntN(100) < percent {
			return code
		}
		return ""
	}
}

func aQuota(perSecond int) answers {
	quota := rate.NewLimiter(rate.Limit(perSecond), perSecond)
	return func(int, int) string {
		if !quota.Allow() {
			return "ThrottlingException"
		}
		return ""
	}
}

// anOldKey fails every attempt of every other request.
func anOldKey(code string) answers {
	return func(request, _ int) string { return []string{code, ""}[request%2] }
}

// A sender serves a request, given the function that makes one attempt.
type sender func(ctx context.Context, try func(context.Context) error) error

func (s *scripted) in(lane laneID) sender {
	return func(ctx context.Context, try func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, 2900*time.Millisecond)
		defer cancel()
		op := &operation{name: fault.Decrypt, anyKey: lane.kind == reads, lane: lane}
		op.try = func(ctx context.Context, _ *region) (Result, *fault.Error) {
			if err := try(ctx); err != nil {
				return Result{}, classify(op.name, err)
			}
			return Result{}, nil
		}
		_, err := s.request(ctx, op)
		return err
	}
}

// sdkDefaults retries as the SDK does when it is left alone, with no bound on
// the requests at KMS.
func sdkDefaults() sender {
	retryer := retry.NewStandard(func(o *retry.StandardOptions) {
		o.Retryables = []retry.IsErrorRetryable{retry.RetryableErrorCode{Codes: map[string]struct{}{
			"ThrottlingException": {}, "KMSInternalException": {}, "KeyUnavailableException": {},
		}}}
	})
	return func(ctx context.Context, try func(context.Context) error) error {
		refund := func(error) error { return nil }
		for attempt := 1; ; attempt++ {
			reward, _ := retryer.GetAttemptToken(ctx)
			err := try(ctx)
			_, _ = refund(err), reward(err)
			if err == nil || !retryer.IsErrorRetryable(err) || attempt == retryer.MaxAttempts() {
				return err
			}
			delay, _ := retryer.RetryDelay(attempt, err)
			var empty error
			if refund, empty = retryer.GetRetryToken(ctx, err); empty != nil {
				return err
			}
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				return err
			}
		}
	}
}

// traffic is requests at a steady rate to a KMS that answers after delay.
type traffic struct {
	delay     time.Duration
	perSecond int
}

const trafficSeconds = 6

func (tr traffic) requests() int { return trafficSeconds * tr.perSecond }

// offer returns how many requests succeed within kube-apiserver's three
// seconds, and how long the slowest of those took.
func (tr traffic) offer(send sender, kms answers) (good int, slowest time.Duration) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	for request := range tr.requests() {
		time.Sleep(time.Second / time.Duration(tr.perSecond))
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
			defer cancel()
			start := time.Now()
			var attempts atomic.Int32
			if send(ctx, func(ctx context.Context) error { return tr.answer(ctx, kms(request, int(attempts.Add(1)))) }) == nil {
				mu.Lock()
				defer mu.Unlock()
				good, slowest = good+1, max(slowest, time.Since(start))
			}
		})
	}
	wg.Wait()
	return good, slowest
}

func (tr traffic) answer(ctx context.Context, code string) error {
	var due <-chan time.Time
	if code != codeHang {
		due = time.After(tr.delay)
	}
	select {
	case <-due:
	case <-ctx.Done():
		return ctx.Err()
	}
	if code != "" {
		return &smithy.GenericAPIError{Code: code}
	}
	return nil
}

func TestNoFaultLeavesUsWorseThanTheSDKsDefaults(t *testing.T) {
	faults := map[string]func(traffic) answers{
		"none":                   func(traffic) answers { return aShare(0, "") },
		"a quota of half":        func(tr traffic) answers { return aQuota(tr.perSecond / 2) },
		"an old key unavailable": func(traffic) answers { return anOldKey("KeyUnavailableException") },
		"an old key failing":     func(traffic) answers { return anOldKey("KMSInternalException") },
	}
	for _, percent := range []int{10, 25, 75} {
		for _, code := range []string{"ThrottlingException", "KMSInternalException"} {
			faults[fmt.Sprintf("%d%% %s", percent, code)] = func(traffic) answers { return aShare(percent, code) }
		}
	}
	for _, percent := range []int{10, 25} {
		faults[fmt.Sprintf("%d%% hung", percent)] = func(traffic) answers { return aShare(percent, codeHang) }
	}
	const ms = time.Millisecond
	for name, kms := range faults {
		for _, tr := range []traffic{{5 * ms, 400}, {100 * ms, 100}, {500 * ms, 800}, {time.Second, 40}, {time.Second, 400}, {1400 * ms, 280}, {2 * time.Second, 200}} {
			faketime.Test(t, func(t *testing.T) {
				process := new(admission)
				ours, _ := tr.offer(newScriptedIn(t, process, nil).in(laneID{kind: reads}), kms(tr))
				theirs, _ := tr.offer(sdkDefaults(), kms(tr))
				report := t.Logf
				if ours*100 < theirs*98 {
					report = t.Errorf
				}
				report("%s, %s, %d a second: %d of %d, against %d", name, tr.delay, tr.perSecond, ours, tr.requests(), theirs)
				wantEmpty(t, process)
			})
		}
	}
}

func TestAnEarlierKeysTroubleIsItsOwn(t *testing.T) {
	previous := laneID{earlierReads, "a previous key"}
	for _, c := range []struct {
		lane      laneID
		code      string
		perSecond int
		// readsRetry is false where KMS does not show that the trouble is another
		// key's, so that current reads share its budget.
		readsRetry bool
	}{
		{laneID{kind: reads}, "KeyUnavailableException", 100, true},
		{laneID{kind: reads}, "KeyUnavailableException", 1000, true},
		{laneID{kind: reads}, "KMSInternalException", 1000, false},
		{laneID{kind: reads}, "ThrottlingException", 100, false},
		{laneID{kind: reads}, codeHang, 100, false},
		{previous, codeHang, 70, true},
		{previous, codeHang, 1000, true},
		{previous, "KMSInternalException", 1000, true},
		{previous, "ThrottlingException", 1000, true},
	} {
		faketime.Test(t, func(t *testing.T) {
			process := new(admission)
			s := newScriptedIn(t, process, nil)
			const delay = 20 * time.Millisecond
			var wg sync.WaitGroup
			wg.Go(func() { traffic{delay, c.perSecond}.offer(s.in(c.lane), aShare(100, c.code)) })
			for kind, retries := range map[laneKind]bool{writes: true, reads: c.readsRetry} {
				wg.Go(func() {
					// Every tenth request fails once.
					limit, kms := delay, aShare(0, "")
					if retries {
						limit, kms = 2*delay+minPause, func(request, attempt int) string {
							return map[bool]string{true: "KMSInternalException"}[request%10 == 0 && attempt == 1]
						}
					}
					current := traffic{delay, 50}
					if good, slowest := current.offer(s.in(laneID{kind: kind}), kms); good != current.requests() || slowest > limit {
						t.Errorf("beside %+v, lane %d served %d of %d, within %s", c, kind, good, current.requests(), slowest)
					}
				})
			}
			wg.Wait()
			wantEmpty(t, process)
		})
	}
}

// No probe goes through the lane of an earlier context, so its own failures
// must not keep it from the home region.
func TestEarlierReadsReturnToTheHomeRegion(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		s := newScripted(t, nil, "r1")
		for _, atHome := range []fault.Class{fault.Outage, fault.Revoked} {
			op := &operation{anyKey: true, lane: laneID{kind: earlierReads}, try: func(_ context.Context, r *region) (Result, *fault.Error) {
				if r.replica() {
					return Result{}, nil
				}
				return Result{}, &fault.Error{Class: atHome}
			}}
			for range 2 * failingAfter {
				if _, err := s.request(within(t, time.Second), op); (err == nil) != (atHome == fault.Outage) {
					t.Fatalf("with home's answer %s, got %v", atHome, err)
				}
			}
		}
	})
}
