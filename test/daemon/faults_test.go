package daemon_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

// The tests in this file load the machine, so they are not parallel with the
// crowd of others.

func TestFaultsUnderLoad(t *testing.T) {
	for name, tc := range map[string]struct {
		fault         kmsemu.Fault
		metric, label string // that show the fault was met
	}{
		"1 call in 50 hangs":        {kmsemu.Fault{OneIn: 50, Hang: true}, "kms_extra_attempts_total", "reason=slow"},
		"1 call in 10 answers 500":  {kmsemu.Fault{OneIn: 10, Code: "KMSInternalException"}, "kms_extra_attempts_total", "reason=retry"},
		"1 call in 10 is throttled": {kmsemu.Fault{OneIn: 10, Code: "ThrottlingException"}, "kms_requests_total", "class=throttled"},
	} {
		parallel(t, name, func(t *testing.T) {
			d := start(t)
			d.kms.Inject(tc.fault)
			d.wantNoLoss(32, 1000)
			d.wantAnswers(answers{200, 200, "ok", d.Key})
			if d.metric(tc.metric, tc.label) == 0 {
				t.Errorf("%s has no %s", tc.metric, tc.label)
			}
		})
	}
	parallel(t, "the home region goes dark", func(t *testing.T) {
		d := prepareWithReplicas(t).run()
		before := d.v2().write()
		d.kms.Inject(kmsemu.Fault{Region: home, Hang: true})
		d.wantNoLoss(32, 96)
		d.v2().read(before)
		must.Equal(t, "Encrypt's key id", d.v2().write().keyID, d.Key)
		d.wantAnswers(answers{200, 200, "ok", d.Key})
	})
}

func TestSlowAndAbsentKMS(t *testing.T) {
	parallel(t, "the first attempt is answered after the third has begun", func(t *testing.T) {
		d := start(t, probeOnce)
		released := make(chan struct{})
		result := d.callInFlight(kmsemu.Fault{Until: released})
		d.kms.Inject(kmsemu.Fault{Hang: true})
		want := d.kms.Calls(kmsemu.Decrypt, "") + 2
		await(t, "two more attempts", func() bool { return d.kms.Calls(kmsemu.Decrypt, "") >= want })
		close(released)
		must.Do(t, <-result)
	})

	// With probeOnce, only the faster pace of a failing key can bring recovery.
	parallel(t, "KMS stops answering", func(t *testing.T) {
		d := start(t, probeOnce)
		mend := d.kms.Inject(kmsemu.Fault{Hang: true})
		d.v2().wantNoWrite(codes.Unavailable, "did not answer")
		await(t, "the outage to be noticed", func() bool {
			noticed := d.state() == "outage"
			for _, path := range []string{"/healthz", "/livez"} {
				if status, body := d.Probe(path); status != http.StatusOK {
					t.Fatalf("%s answered %d %s", path, status, body)
				}
			}
			return noticed
		})
		mend()
		d.wantRecovery()
	})

	parallel(t, "KMS starts late", func(t *testing.T) {
		d := prepare(t, probeOnce)
		d.kms.Close()
		d.Start()
		d.awaitState("unreachable")
		must.Do(t, d.kms.Resume())
		d.wantRecovery()
	})

	parallel(t, "a key is enabled again", func(t *testing.T) {
		d := prepare(t, probeOnce)
		d.kms.SetState(d.Key, kmsemu.Disabled)
		d.Start()
		d.awaitState("revoked")
		d.kms.SetState(d.Key, kmsemu.Enabled)
		d.wantRecovery()
	})
}

func (d daemon) wantRecovery() {
	d.t.Helper()
	d.awaitState("ok")
	d.wantNoLoss(2, 2)
}

func TestCrowdsShareCalls(t *testing.T) {
	t.Run("200 reads of one ciphertext", func(t *testing.T) {
		d := start(t, probeOnce, "--cache-size=10")
		s := d.writeBlob(d.Key, nil)
		release := d.hold(kmsemu.Fault{})
		before := d.metric("kms_requests_total", "operation=decrypt", "class=ok")
		failures := make(chan []error)
		go func() {
			failures <- inCrowd(200, 200, func(i int) error { return d.apis()[i%2].within(patience).decrypt(s) })
		}()
		await(t, "the crowd to gather", func() bool { return d.metric("cache_lookups_total", "result=miss") == 200 })
		release()
		must.Do(t, errors.Join(<-failures...))
		// Attempts that only repeated the slow one may have been answered too.
		answered := d.metric("kms_requests_total", "operation=decrypt", "class=ok") - before
		if merged, extra := d.metric("merged_decrypts_total"), d.metric("kms_extra_attempts_total"); answered > 1+extra || merged < 100 {
			t.Errorf("%v calls were answered, with %v extra attempts and %v merged reads", answered, extra, merged)
		}
	})

	t.Run("500 probes at start", func(t *testing.T) {
		d := prepare(t, probeOnce)
		d.kms.Inject(kmsemu.Fault{Delay: 100 * time.Millisecond})
		d.Start()
		inCrowd(50, 500, func(i int) error {
			if i%4 == 3 {
				_, err := d.Status()
				return err
			}
			d.Probe([]string{"/healthz", "/livez", "/readyz"}[i%4])
			return nil
		})
		d.WaitReady()
		extra := int(d.metric("kms_extra_attempts_total", "reason=slow"))
		must.Equal(t, "calls to KMS", d.kms.Calls(kmsemu.KMS, "")-extra, 2)
	})
}

func TestTotalOutageIsBounded(t *testing.T) {
	const callers, requests = 400, 6000
	for name, fault := range map[string]kmsemu.Fault{
		"no answers": {Hang: true},
		"500s":       {Code: "KMSInternalException"},
	} {
		parallel(t, name, func(t *testing.T) {
			d := start(t)
			resting := d.Metrics().Sum("go_goroutines")
			mend := d.kms.Inject(fault)
			began := time.Now()
			calls := d.callsDuring(func() {
				failures := inCrowd(callers, requests, func(i int) error {
					a := d.v2().within(200 * time.Millisecond)
					if i%4 == 0 {
						return a.roundTrip()
					}
					return a.decrypt(sealed{ciphertext: fmt.Appendf(nil, "1\x01%0183d", i)})
				})
				must.Equal(t, "failures", len(failures), requests)
			})
			took, metrics := time.Since(began), d.Metrics()
			goroutines, memory := metrics.Sum("go_goroutines"), metrics.Sum("process_resident_memory_bytes")/(1<<20)
			t.Logf("%d requests in %v: %d calls, %.0f goroutines, %.0f MiB", requests, took, calls, goroutines, memory)
			// These are ceilings that growth with the requests would break, not targets.
			if calls > requests+300+int(20*took.Seconds()) || goroutines > 4000 || memory > 128 {
				t.Error("want about one call for each request, 4000 goroutines and 128 MiB at most")
			}

			mend()
			rig.Eventually(t, "a round trip", d.v2().roundTrip)
			await(t, "the goroutines to end", func() bool { return d.Metrics().Sum("go_goroutines") < resting+300 })
		})
	}
}
