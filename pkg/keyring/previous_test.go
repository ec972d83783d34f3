package keyring

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/faketime"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	keyAbroad      = "arn:aws:kms:us-east-1:444455556666:key/dddddddd-0000-0000-0000-000000000000"
	keyFarther     = "arn:aws:kms:us-west-2:444455556666:key/eeeeeeee-0000-0000-0000-000000000000"
	multiRegion    = "arn:aws:kms:eu-west-1:111122223333:key/mrk-00000000000000000000000000000000"
	replicaAbroad  = "arn:aws:kms:us-east-1:111122223333:key/mrk-00000000000000000000000000000000"
	previousKeyFix = "--previous-key"
)

var oldContext, newContext = map[string]string{"cluster": "old"}, map[string]string{"cluster": "new"}

func (r ring) readError(data []byte, storedKeyID string) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), 3*time.Second)
	defer cancel()
	_, err := r.DecryptSeed(ctx, data, storedKeyID)
	return err
}

func TestEveryPreviousKeyReadsUnderEveryContext(t *testing.T) {
	eachFormat(t, func(t *testing.T, format ciphertext.Format, mark string) {
		kms := newFakeKMS()
		var all [][]byte
		for _, key := range []string{keyA, keyAbroad, keyFarther} {
			for _, ec := range []map[string]string{nil, oldContext, newContext} {
				all = append(all, writtenWith(t, kms, Options{Key: key, Context: ec, Format: format}))
			}
		}
		r := start(t, kms, Options{
			Key: keyA, Context: newContext, Format: format, AllowedKeys: []string{keyB},
			PreviousKeys: []string{keyAbroad, keyFarther}, PreviousContexts: []map[string]string{oldContext, nil},
		})
		for _, data := range all {
			r.wantRead(data, "")
		}
		r.want(OK, keyA+mark)
		start(t, kms, Options{Key: keyA, Context: newContext}).wantRead(r.mustSeal().Ciphertext, "")
	})
}

func TestTheSearchStartsWithTheLikeliestCandidate(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		abroad, farther := written(t, kms, keyAbroad, ciphertext.Direct), written(t, kms, keyFarther, ciphertext.Direct)
		r := start(t, kms, Options{Key: keyA, PreviousKeys: []string{keyAbroad, keyFarther}})
		for i, step := range []struct {
			data   []byte
			stored string
			calls  int
		}{{farther, "", 3}, {farther, "", 2}, {abroad, keyAbroad + "#suffix=1", 2}, {farther, keyAbroad, 3}} {
			before := kms.decryptCalls()
			if err := r.readError(step.data, step.stored); err != nil || kms.decryptCalls()-before != step.calls {
				t.Errorf("step %d: %d calls, want %d: %v", i, kms.decryptCalls()-before, step.calls, err)
			}
		}
	})
}

func TestASlowKMSServesCurrentAndEarlierReadsInAnyOrder(t *testing.T) {
	for _, earlier := range []Options{{Key: keyAbroad}, {Key: keyA, Context: oldContext}} {
		faketime.Test(t, func(t *testing.T) {
			kms := newFakeKMS()
			old, current := writtenWith(t, kms, earlier), written(t, kms, keyA, ciphertext.Direct)
			opts := Options{Key: keyA, PreviousKeys: []string{keyAbroad}}
			if earlier.Context != nil {
				opts = Options{Key: keyA, PreviousContexts: []map[string]string{oldContext}}
			}
			r := start(t, kms, opts)
			const latency = 2400 * time.Millisecond
			kms.with(func() { kms.latency = latency })
			for range 3 {
				r.wantRead(old, "")
				began := time.Now()
				if r.wantRead(current, ""); time.Since(began) != latency {
					t.Errorf("after an old read, a current one took %s", time.Since(began))
				}
			}
		})
	}
}

func TestAnEarlierKeysOutageIsNotBlamedOnTheCurrentKey(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		r := start(t, newFakeKMS(), Options{Key: keyA})
		err := r.advise(&fault.Error{Class: fault.Outage, Op: fault.Decrypt, Key: keyA, Code: "KeyUnavailableException", OneKey: true}, "")
		if strings.Contains(err.Error(), keyA) {
			t.Error(err)
		}
	})
}

func TestAStoredKeyIDAddsNoCandidate(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		data := written(t, kms, keyFarther, ciphertext.Direct)
		r := start(t, kms, Options{Key: keyA, PreviousKeys: []string{keyAbroad}})
		if err := r.readError(data, keyFarther); fault.ClassOf(err) != fault.Denied {
			t.Errorf("got %v", err)
		}
	})
}

func TestADeadRegionHoldsUpOnlyItsOwnData(t *testing.T) {
	for _, dead := range []string{keyA, keyAbroad} {
		faketime.Test(t, func(t *testing.T) {
			kms := newFakeKMS()
			data := map[string][]byte{}
			for _, key := range []string{keyA, keyAbroad, keyFarther} {
				data[key] = writtenWith(t, kms, Options{Key: key, Context: oldContext})
			}
			r := start(t, kms, Options{Key: keyA, PreviousKeys: []string{keyAbroad, keyFarther}, PreviousContexts: []map[string]string{newContext, oldContext}})
			r.wantRead(data[dead], "") // so that it is tried first
			kms.with(func() { kms.hung = regionOf(dead) })
			for key, d := range data {
				r.wantRead(d, map[bool]fault.Class{true: fault.Outage}[key == dead])
			}
			r.wantRead([]byte("1damaged"), fault.Outage)
		})
	}
}

func TestDataIsBadOnlyIfEveryCandidateSaysSo(t *testing.T) {
	for _, class := range precedence {
		faketime.Test(t, func(t *testing.T) {
			kms := newFakeKMS()
			r := start(t, kms, Options{Key: keyA, PreviousKeys: []string{keyAbroad, keyFarther}})
			farther := written(t, kms, keyFarther, ciphertext.Direct)
			kms.fail("", keyAbroad, class)
			r.wantRead([]byte("1damaged"), class)
			r.wantRead(farther, "")
		})
	}
}

func TestAPreviousKeyIsOnLease(t *testing.T) {
	eachFormat(t, func(t *testing.T, format ciphertext.Format, mark string) {
		kms := newFakeKMS()
		data := writtenWith(t, kms, Options{Key: keyAbroad, Context: oldContext, Format: format})
		r := start(t, kms, Options{Key: keyA, Format: format, CacheSize: 1, PreviousKeys: []string{keyAbroad}, PreviousContexts: []map[string]string{oldContext}})
		r.wantRead(data, "")
		time.Sleep(2 * grace)
		kms.fail("", "", fault.Outage)
		r.wantRead(data, "")

		kms.mend()
		kms.fail("", keyAbroad, fault.Revoked)
		time.Sleep(interval)
		r.wantRead(data, fault.Revoked)
		r.want(OK, keyA+mark)
	})
}

func TestAReplicaIsNoWayRoundARefusal(t *testing.T) {
	if _, err := New(newFakeKMS(), Options{Key: multiRegion, PreviousKeys: []string{replicaAbroad}}); err == nil {
		t.Error("a replica of the key was accepted")
	}
	eachFormat(t, func(t *testing.T, format ciphertext.Format, _ string) {
		kms := newFakeKMS()
		data := written(t, kms, replicaAbroad, format)
		opts := Options{Key: alias, CacheSize: 1, PreviousKeys: []string{replicaAbroad}}
		r := start(t, kms, opts)
		r.wantRead(data, "")

		kms.point(multiRegion)
		time.Sleep(interval)
		kms.fail("", multiRegion, fault.Denied)
		r.wantRead(data, fault.Denied)
		if r.logged("is a replica of the current key") != 1 {
			t.Error(r.out)
		}
		// A plugin that starts now is never told what the alias names.
		start(t, kms, opts).wantRead(data, fault.Outage)

		kms.point(keyB)
		time.Sleep(interval)
		r.want(OK, keyB)
		r.wantRead(data, fault.Denied)
	})
}

func TestAPreviousContextCannotHandOutAKEK(t *testing.T) {
	purpose := ciphertext.KEKContext(nil)
	for _, opts := range []Options{{Key: keyA, Context: purpose}, {Key: keyA, PreviousContexts: []map[string]string{purpose}}} {
		if _, err := New(newFakeKMS(), opts); err == nil {
			t.Errorf("the purpose pair was accepted in %+v", opts)
		}
	}
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		data := writtenWith(t, kms, Options{Key: keyA, Context: oldContext, Format: ciphertext.Envelope})
		r := start(t, kms, Options{Key: keyA, CacheSize: 1, PreviousContexts: []map[string]string{oldContext}})
		r.wantRead(data, "")
		r.wantRead(ciphertext.FromBlob(kms.maker(t, data).Blob), fault.BadData)
	})
}

func TestAFailedDecryptNamesTheStoredKeyAndTheCure(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		abroad := written(t, kms, keyAbroad, ciphertext.Direct)
		otherContext := writtenWith(t, kms, Options{Key: keyB, Context: oldContext})
		r := start(t, kms, Options{Key: keyA})
		const contextFix = "--previous-encryption-context"
		for _, tc := range []struct {
			data      []byte
			stored    string
			want, not []string
		}{
			{abroad, keyAbroad + "#suffix=1", []string{"decrypt with " + keyAbroad + "#suffix=1", previousKeyFix + "=" + keyAbroad}, []string{"grant"}},
			{abroad, "", []string{previousKeyFix, contextFix}, nil},
			{otherContext, keyB, []string{"decrypt with " + keyB, contextFix}, []string{previousKeyFix}},
			{otherContext, "", []string{contextFix}, []string{previousKeyFix}},
			{otherContext, "\x1b[2J\n" + strings.Repeat("x", 1000), []string{`\x1b[2J\n`}, []string{"\x1b", strings.Repeat("x", 400)}},
		} {
			message := fmt.Sprint(r.readError(tc.data, tc.stored))
			for _, text := range tc.want {
				if !strings.Contains(message, text) {
					t.Errorf("%q lacks %q", message, text)
				}
			}
			for _, text := range append(tc.not, keyA) {
				if strings.Contains(message, text) {
					t.Errorf("%q has %q", message, text)
				}
			}
		}
	})
}

func TestOneContextsSuccessDoesNotClearAnothersRefusal(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		data := writtenWith(t, kms, Options{Key: keyA, Context: oldContext})
		r := start(t, kms, Options{Key: keyA, CacheSize: 1, PreviousContexts: []map[string]string{oldContext}})
		r.wantRead(data, "")
		kms.fail("blob", string(data[1:]), fault.Denied)
		time.Sleep(3 * interval)

		kms.mend()
		kms.with(func() { kms.replica = true })
		r.wantRead(data, fault.Outage)
		kms.with(func() { kms.replica = false })
		r.wantRead(data, "")
	})
}
