package keyring

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/faketime"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

func TestTheKEKCannotBeReadBack(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		r := start(t, kms, Options{Key: keyA, Format: ciphertext.Envelope, CacheSize: 10, Context: map[string]string{"a": "b"}})
		data := r.mustSeal().Ciphertext
		r.wantRead(data, "")
		r.wantRead(ciphertext.FromBlob(kms.maker(t, data).Blob), fault.BadData)
	})
}

func TestADirectBlobIsNoKEK(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		r := start(t, newFakeKMS(), Options{Key: keyA, CacheSize: 10})
		data := r.mustSeal().Ciphertext
		r.wantRead(data, "")
		known, _ := ciphertext.KEKFrom(seed)
		forged, _ := known.Seal(data[1:], seed)
		r.wantRead(forged, fault.BadData)
	})
}

func TestNoAlteredByteDecrypts(t *testing.T) {
	eachFormat(t, func(t *testing.T, format ciphertext.Format, mark string) {
		r := start(t, newFakeKMS(), Options{Key: keyA, Format: format, CacheSize: 10})
		data := r.mustSeal().Ciphertext
		r.wantRead(data, "")
		for i := range data {
			for _, mask := range []byte{1, 3, 0x80} { // 3 turns one format into the other
				altered := slices.Clone(data)
				altered[i] ^= mask
				r.wantRead(altered, fault.BadData)
			}
		}
		r.want(OK, keyA+mark)
	})
}

func TestIdenticalReadsShareACallAndTakeOverFromAHastyOne(t *testing.T) {
	eachFormat(t, func(t *testing.T, format ciphertext.Format, _ string) {
		kms := newFakeKMS()
		data := written(t, kms, keyA, format)
		r := start(t, kms, Options{Key: keyA})
		kms.with(func() { kms.latency = 2 * time.Second })

		hasty, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		var wg sync.WaitGroup
		wg.Go(func() {
			if _, err := r.Decrypt(hasty, data); fault.ClassOf(err) != fault.Outage {
				t.Errorf("the hasty one got %v", err)
			}
		})
		synctest.Wait()
		for range 200 {
			wg.Go(func() { r.wantRead(data, "") })
		}
		wg.Wait()
		r.wantRead(data, "")
		// Only the KEK is kept for the last read.
		if got, want := kms.decryptCalls(), map[ciphertext.Format]int{ciphertext.Direct: 3, ciphertext.Envelope: 2}[format]; got != want {
			t.Errorf("%d calls, want %d", got, want)
		}
	})
}

func TestALateReaderOutlivesAHungCall(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		r := start(t, kms, Options{Key: keyA})
		data := r.mustSeal().Ciphertext
		kms.with(func() { kms.latency = time.Hour })
		go r.wantRead(data, fault.Outage)
		time.Sleep(2 * time.Second)
		kms.with(func() { kms.latency = 0 })
		r.wantRead(data, "")
	})
}

func TestARefusalDropsOnlyThatKeysMaterial(t *testing.T) {
	for _, revoked := range []string{keyA, keyB} {
		eachFormat(t, func(t *testing.T, format ciphertext.Format, _ string) {
			kms := newFakeKMS()
			data := map[string][]byte{keyA: written(t, kms, keyA, format), keyB: written(t, kms, keyB, format), keyC: written(t, kms, keyC, format)}
			r := start(t, kms, Options{Key: keyA, Format: format, CacheSize: 10})
			for _, d := range data {
				r.wantRead(d, "")
			}
			kms.fail("", revoked, fault.Revoked)
			time.Sleep(interval)
			if working := r.Health().State == OK; working != (revoked != keyA) {
				t.Errorf("with %s revoked: %+v", revoked, r.Health())
			}

			kms.fail("", "", fault.Outage) // so that only memory can answer
			for key, d := range data {
				r.wantRead(d, map[bool]fault.Class{true: fault.Outage}[key == revoked])
			}
			time.Sleep(grace)
			r.wantRead(data[keyC], fault.Outage)
		})
	}
}

func TestALeaseRunsFromTheUnwrapThatBeganIt(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		data := written(t, kms, keyA, ciphertext.Direct)
		r := start(t, kms, Options{Key: keyA, CacheSize: 10})
		const sinceProbe = interval / 2
		time.Sleep(sinceProbe)
		r.wantRead(data, "")
		kms.fail("", "", fault.Outage)

		time.Sleep(grace - sinceProbe)
		r.want(GraceExpired, keyA)
		time.Sleep(sinceProbe - time.Nanosecond)
		r.wantRead(data, "")
		time.Sleep(time.Nanosecond)
		r.wantRead(data, fault.Outage)
	})
}

func TestAPurgeWinsAgainstAnUnwrapInFlight(t *testing.T) {
	eachFormat(t, func(t *testing.T, format ciphertext.Format, _ string) {
		kms := newFakeKMS()
		data := written(t, kms, keyA, format)
		r := start(t, kms, Options{Key: keyA, CacheSize: 10})
		time.Sleep(wakeGap)
		kms.with(func() { kms.latency = 2 * time.Second })
		var wg sync.WaitGroup
		wg.Go(func() { r.wantRead(data, "") }) // KMS allowed this one

		kms.fail("", "", fault.Revoked)
		kms.with(func() { kms.latency = 0 })
		r.nudge()
		synctest.Wait()
		r.wantRead(data, fault.Revoked) // it does not join the earlier call

		kms.fail("", "", fault.Outage) // so that no later probe purges again
		wg.Wait()
		r.wantRead(data, fault.Outage)
	})
}

func TestAReplicaDoesNotOverruleAnEarlierKeysRefusal(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		data := written(t, kms, keyB, ciphertext.Envelope)
		r := start(t, kms, Options{Key: keyA})
		r.wantRead(data, "")
		kms.fail("", keyB, fault.Revoked)
		time.Sleep(interval)

		kms.mend()
		kms.with(func() { kms.replica = true })
		r.wantRead(data, fault.Outage)
		kms.with(func() { kms.replica = false })
		r.wantRead(data, "")
	})
}

func TestAFloodStaysWithinEachBound(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		envelope := written(t, kms, keyA, ciphertext.Envelope)
		r := start(t, kms, Options{Key: keyA, CacheSize: 100})
		r.wantRead(envelope, "")
		for range 2 * maxKEKs {
			r.wantRead(r.mustSeal().Ciphertext, "")
		}
		before := kms.decryptCalls()
		if r.wantRead(envelope, ""); kms.decryptCalls() != before {
			t.Error("direct reads evicted a KEK")
		}

		for range maxKEKs + 100 {
			r.wantRead(written(t, kms, keyA, ciphertext.Envelope), "")
		}
		for i := range 2 * maxLeases {
			r.wantRead(written(t, kms, fmt.Sprintf("%s%03d", keyB[:len(keyB)-3], i), ciphertext.Direct), "")
		}
		got := []int{r.store.count(r.direct), r.store.count(r.keks), len(r.store.samples())}
		if want := []int{100, maxKEKs, maxLeases}; !slices.Equal(got, want) {
			t.Errorf("results, KEKs and leases: got %v, want %v", got, want)
		}
	})
}

func TestACallerCannotChangeTheCache(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		r := start(t, newFakeKMS(), Options{Key: keyA, CacheSize: 1})
		data := r.mustSeal().Ciphertext
		for range 2 {
			opened, _ := r.Decrypt(t.Context(), data)
			clear(opened.Plaintext)
		}
		if opened, err := r.Decrypt(t.Context(), data); err != nil || opened.Plaintext[0] != 't' {
			t.Errorf("got %q, %v", opened.Plaintext, err)
		}
	})
}

func TestARefusalOutlastsAnAliasMove(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		r := start(t, kms, Options{Key: alias})
		data := r.mustSeal().Ciphertext
		kms.fail("", keyA, fault.Revoked)
		time.Sleep(interval)
		kms.point(keyB)
		time.Sleep(interval)
		r.want(OK, keyB)
		kms.mend()
		kms.with(func() { kms.replica = true })
		r.wantRead(data, fault.Outage)

		kms.point(keyA)
		time.Sleep(holdTarget + interval)
		r.wantRead(data, "")
	})
}

func TestADirectProbeDoesNotVouchForAKEK(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		data := written(t, kms, keyA, ciphertext.Envelope)
		r := start(t, kms, Options{Key: keyA})
		r.wantRead(data, "")
		kms.fail("unwrap", "", fault.Denied)
		time.Sleep(interval)
		r.wantRead(data, fault.Denied)
		r.want(OK, keyA)
	})
}

func TestARequestEndsBeforeItsCallerGivesUp(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		kms.fail("", "", fault.Outage)
		kms.with(func() { kms.latency = 24 * time.Hour })
		r := start(t, kms, Options{Key: keyA})
		for given, want := range map[time.Duration]time.Duration{3 * time.Second: 2900 * time.Millisecond, time.Hour: maxWait} {
			ctx, cancel := context.WithTimeout(t.Context(), given)
			began := time.Now()
			if _, err := r.Decrypt(ctx, []byte("1blob")); time.Since(began) != want || fault.ClassOf(err) != fault.Outage {
				t.Errorf("given %s, it took %s and said %v", given, time.Since(began), err)
			}
			cancel()
		}
	})
}

func TestAWriteWaitsForOneFreshProbeAndNoLonger(t *testing.T) {
	for local, limit := range map[bool]time.Duration{false: wakeGap, true: localInterval} {
		faketime.Test(t, func(t *testing.T) {
			kms := newFakeKMS()
			kms.local = local
			kms.fail("", "", fault.Outage)
			r := start(t, kms, Options{Key: keyA})
			for _, want := range []fault.Class{fault.Outage, fault.Outage, ""} {
				if want == "" {
					kms.mend()
				}
				began := time.Now()
				if _, err := r.Encrypt(t.Context(), seed); fault.ClassOf(err) != want || time.Since(began) > limit {
					t.Errorf("with a local cause %t, it took %s and said %v", local, time.Since(began), err)
				}
			}
		})
	}
}
