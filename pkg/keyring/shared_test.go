package keyring

import (
	"bytes"
	"crypto/rand"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/faketime"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

func (f *fakeKMS) newKEK(t *testing.T, key string, ec map[string]string) []byte {
	t.Helper()
	made, err := f.Encrypt(t.Context(), key, []byte(rand.Text() + rand.Text())[:32], ciphertext.KEKContext(ec))
	if err != nil {
		t.Fatal(err)
	}
	return made.Blob
}

func sharing(key string, keks ...[]byte) Options {
	return Options{Key: key, Format: ciphertext.Envelope, KEKs: keks}
}

// wantWritesWith checks the key id and the KEK of a new ciphertext.
func (r ring) wantWritesWith(key string, kek []byte) []byte {
	r.t.Helper()
	keyID := key + "#envelope,kek=" + kekfile.Digest(kek)
	sealed := r.mustSeal()
	if sealed.KeyID != keyID || r.Health().KeyID != keyID || !bytes.Equal(r.kms.maker(r.t, sealed.Ciphertext).Blob, kek) {
		r.t.Fatalf("wrote under %s, want %s", sealed.KeyID, keyID)
	}
	return sealed.Ciphertext
}

func TestEveryNodeReadsEveryWriteInAnOutage(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		first, second := kms.newKEK(t, keyA, nil), kms.newKEK(t, keyA, nil)
		// One node has been given the new order, and one has no envelope yet.
		old, updated := start(t, kms, sharing(keyA, first, second)), start(t, kms, sharing(keyA, second, first))
		direct := start(t, kms, Options{Key: keyA, KEKs: [][]byte{first, second}})
		direct.want(OK, keyA)
		time.Sleep(2 * grace)
		if calls := kms.decryptCalls(); calls != 6 {
			t.Errorf("%d calls beside the probes, want one for each line on each node", calls)
		}

		kms.fail("", "", fault.Outage)
		time.Sleep(grace / 2)
		all := [][]byte{old.wantWritesWith(keyA, first), updated.wantWritesWith(keyA, second)}
		wantReads := func(class fault.Class) {
			for _, r := range []ring{old, updated, direct} {
				for _, data := range all {
					r.wantRead(data, class)
				}
			}
		}
		wantReads("")
		time.Sleep(grace)
		wantReads(fault.Outage)

		// They are fetched again before the next outage, with no read to ask.
		kms.mend()
		time.Sleep(interval)
		kms.fail("", "", fault.Outage)
		wantReads("")
	})
}

func TestOnlyALineUnderTheCurrentKeyAndContextWrites(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		ours := kms.newKEK(t, keyA, newContext)
		others := [][]byte{[]byte("damaged"), kms.newKEK(t, keyB, newContext), kms.newKEK(t, keyA, oldContext), kms.newKEK(t, keyAbroad, newContext)}
		opts := sharing(keyA, append(others, ours, kms.newKEK(t, keyA, newContext))...)
		opts.Context, opts.PreviousContexts, opts.PreviousKeys = newContext, []map[string]string{oldContext}, []string{keyAbroad}
		r := start(t, kms, opts)
		r.wantWritesWith(keyA, ours)
		time.Sleep(3 * interval)
		r.wantWritesWith(keyA, ours)
		if r.unopenedKEKs.Load() != 1 || r.logged("cannot open a KEK") != 1 || r.logged("another key") != 0 {
			t.Error(r.out)
		}

		opts.KEKs = others
		r = start(t, kms, opts)
		r.want(OK, keyA+"#envelope")
		if maker := kms.maker(t, r.mustSeal().Ciphertext); maker.KeyARN != keyA || r.logged("of this node alone") != 1 {
			t.Errorf("%v: %s", maker, r.out)
		}

		// A dead previous region cannot be holding a line of ours.
		kms.with(func() { kms.hung = regionOf(keyAbroad) })
		opts.KEKs = [][]byte{others[3], ours}
		r = start(t, kms, opts)
		time.Sleep(kekTimeout)
		r.wantWritesWith(keyA, ours)
	})
}

func TestALineThatDoesNotOpenStopsNoWrites(t *testing.T) {
	for name, c := range map[string]struct {
		class  fault.Class
		oneKey bool
		probes int // until the first write
	}{
		"its key is disabled":    {fault.Revoked, false, 1},
		"its key is denied":      {fault.Denied, false, 1},
		"its key is unavailable": {fault.Outage, true, 1},
		"KMS fails for it":       {fault.Outage, false, 2},
		"KMS throttles it":       {fault.Throttled, false, 2},
	} {
		t.Run(name, func(t *testing.T) {
			faketime.Test(t, func(t *testing.T) {
				kms := newFakeKMS()
				underB, underA := kms.newKEK(t, keyB, nil), kms.newKEK(t, keyA, nil)
				kms.oneKey = c.oneKey
				kms.fail("", keyB, c.class)
				opts := sharing(keyA, underB, underA)
				opts.KEKLines = []int{3, 7}
				r := start(t, kms, opts)
				r.wantWritesWith(keyA, underA)
				if probes := kms.probeCalls(); probes != c.probes {
					t.Errorf("it wrote after %d probes, want %d", probes, c.probes)
				}

				// Neither a restart nor the key's return changes the key id.
				start(t, kms, opts).wantWritesWith(keyA, underA)
				alone := start(t, kms, sharing(keyA, underB))
				alone.mustSeal()
				kms.mend()
				time.Sleep(3 * interval)
				r.wantWritesWith(keyA, underA)
				alone.want(OK, keyA+"#envelope")
				if r.logged(`cannot open a KEK of --kek-file" line=3`) != 1 || r.logged(`not the first of --kek-file" line=7`) != 1 {
					t.Error(r.out)
				}
			})
		})
	}
}

func TestAPassingFailureOfTheFirstLineDoesNotChangeTheKeyID(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		first, second := kms.newKEK(t, keyA, nil), kms.newKEK(t, keyA, nil)
		kms.fail("blob", string(first), fault.Outage)
		r := start(t, kms, sharing(keyA, first, second))
		r.want(Unreachable, keyA+"#envelope,kek="+kekfile.Digest(first))
		kms.mend()
		r.wantWritesWith(keyA, first)
	})
}

// Grants spread unevenly, so a line that was denied is asked again.
func TestTheFirstLineWritesOnceItOpens(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		first, second := kms.newKEK(t, keyA, nil), kms.newKEK(t, keyA, nil)
		kms.fail("blob", string(first), fault.Denied)
		r := start(t, kms, sharing(keyA, first, second))
		r.wantWritesWith(keyA, second)
		kms.mend()
		time.Sleep(interval)
		r.wantWritesWith(keyA, first)
	})
}

func TestASharedKEKIsRevokedAndNeverRenewed(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		kek := kms.newKEK(t, keyA, nil)
		opts := sharing(keyA, kek)
		opts.HealthInterval = time.Hour
		r := start(t, kms, opts)
		time.Sleep(2 * kekLifetime)
		data := r.wantWritesWith(keyA, kek)

		kms.fail("", keyA, fault.Revoked)
		time.Sleep(time.Hour)
		r.wantRead(data, fault.Revoked)
		if _, err := r.seal(); fault.ClassOf(err) != fault.Revoked {
			t.Errorf("got %v", err)
		}
		kms.mend()
		time.Sleep(failingInterval)
		r.wantWritesWith(keyA, kek)
	})
}

func TestAMovedAliasTakesItsOwnLineIfThereIsOne(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		underA, underB := kms.newKEK(t, keyA, nil), kms.newKEK(t, keyB, nil)
		r := start(t, kms, sharing(alias, underB, underA))
		r.wantWritesWith(keyA, underA)
		kms.point(keyB)
		time.Sleep(2 * interval)
		r.wantWritesWith(keyB, underB)
		kms.point(keyC)
		time.Sleep(holdTarget + interval)
		r.want(OK, keyC+"#envelope")
	})
}

func TestTheKeyIDNamesTheMaterialOfTheSharedKEK(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		opts := sharing(keyA, kms.newKEK(t, keyA, nil))
		opts.TrackKeyMaterial = true
		r := start(t, kms, opts)
		kms.with(func() { kms.material = "m2" })
		time.Sleep(3 * interval)
		for _, r := range []ring{r, start(t, kms, opts)} {
			r.want(OK, keyA+"#envelope,kek="+kekfile.Digest(opts.KEKs[0])+",material=m1")
		}
	})
}

func TestAnUndecidedLineDoesNotHideARevocation(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		underA, underB := kms.newKEK(t, keyA, nil), kms.newKEK(t, keyB, nil)
		kms.fail("blob", string(underB), fault.Denied)
		r := start(t, kms, sharing(alias, underA, underB))
		data := r.wantWritesWith(keyA, underA)
		kms.point(keyB)
		kms.fail("blob", string(underB), fault.Outage)
		kms.fail("", keyA, fault.Revoked)
		r.nextProbe()
		r.wantRead(data, fault.Revoked)
		if sealed, err := r.seal(); err == nil && kms.maker(t, sealed.Ciphertext).KeyARN == keyA {
			t.Error("it still writes under the revoked key")
		}
	})
}

func TestSharedKEKsOpenUnderOverload(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		kms := newFakeKMS()
		kek := kms.newKEK(t, keyA, nil)
		kms.full = true
		start(t, kms, sharing(keyA, kek)).wantWritesWith(keyA, kek)
	})
}
