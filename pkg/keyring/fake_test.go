package keyring

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/priority"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/faketime"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	keyA  = "arn:aws:kms:eu-west-1:111122223333:key/aaaaaaaa-0000-0000-0000-000000000000"
	keyB  = "arn:aws:kms:eu-west-1:111122223333:key/bbbbbbbb-0000-0000-0000-000000000000"
	keyC  = "arn:aws:kms:eu-west-1:111122223333:key/cccccccc-0000-0000-0000-000000000000"
	alias = "alias/k8s"

	interval = 30 * time.Second
	grace    = time.Hour
)

var seed = []byte("thirty-two bytes of a v2 seed...")

// fakeKMS runs on synctest's clock, which a real socket cannot. A blob is a
// random handle that decrypts only under its own context. test/daemon runs
// the same rules against the emulator.
type fakeKMS struct {
	key string // what Probe encrypts with

	mu       sync.Mutex
	blobs    map[string]stored
	targets  []string // of the alias, answered in turn
	turn     int
	material string
	failures map[[2]string]fault.Class // by operation (or "pin", "unwrap", "blob") and key; "" is any
	replica  bool
	full     bool // the queue of requests is
	oneKey   bool // the failures are of one key alone
	local    bool // they are found on this machine
	panics   bool
	hung     string        // a region whose Decrypt never answers
	latency  time.Duration // between Decrypt's verdict and its answer
	probes   int
	decrypts int // not counting probes
}

type stored struct {
	awskms.Result
	context map[string]string
}

func newFakeKMS() *fakeKMS {
	return &fakeKMS{blobs: map[string]stored{}, targets: []string{keyA}, material: "m1", failures: map[[2]string]fault.Class{}}
}

// with changes or reads the fake, once everything else has come to rest.
func (f *fakeKMS) with(change func()) {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fakeKMS) fail(op, key string, class fault.Class) {
	f.with(func() { f.failures[[2]string{op, key}] = class })
}
func (f *fakeKMS) mend()                     { f.with(func() { clear(f.failures) }) }
func (f *fakeKMS) point(targets ...string)   { f.with(func() { f.targets = targets }) }
func (f *fakeKMS) decryptCalls() (calls int) { f.with(func() { calls = f.decrypts }); return }
func (f *fakeKMS) probeCalls() (calls int)   { f.with(func() { calls = f.probes }); return }

// maker returns the key and material that a ciphertext is really under.
func (f *fakeKMS) maker(t *testing.T, data []byte) awskms.Result {
	t.Helper()
	msg, err := ciphertext.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.blobs[string(msg.Blob)].Result
}

func (f *fakeKMS) verdict(op, key string) error {
	for _, match := range [][2]string{{"", ""}, {op, ""}, {"", key}, {op, key}} {
		if class := f.failures[match]; class != "" {
			return &fault.Error{Class: class, Op: op, Code: "Injected", Cause: string(class) + " for " + op, Fix: "mend it", OneKey: f.oneKey, Local: f.local}
		}
	}
	return nil
}

func (f *fakeKMS) Encrypt(_ context.Context, key string, plaintext []byte, ec map[string]string) (awskms.Result, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if key == alias {
		f.turn++
		key = f.targets[f.turn%len(f.targets)]
	} else if err := f.verdict("pin", key); err != nil {
		return awskms.Result{}, err
	}
	if err := f.verdict(fault.Encrypt, key); err != nil {
		return awskms.Result{}, err
	}
	blob := []byte("\x01" + rand.Text())
	f.blobs[string(blob)] = stored{awskms.Result{Blob: blob, Plaintext: plaintext, KeyARN: key, MaterialID: f.material}, ec}
	return awskms.Result{Blob: blob, KeyARN: key, Replica: f.replica}, nil
}

func (f *fakeKMS) open(blob []byte, ec map[string]string) (awskms.Result, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.panics {
		panic("key material")
	}
	s, ok := f.blobs[string(blob)]
	if err := f.verdict(fault.Decrypt, s.KeyARN); err != nil {
		return awskms.Result{}, err
	}
	if ec[ciphertext.PurposeKey] != "" {
		if err := f.verdict("unwrap", s.KeyARN); err != nil {
			return awskms.Result{}, err
		}
	}
	if !ok || !maps.Equal(ec, s.context) {
		return awskms.Result{}, &fault.Error{Class: fault.BadData, Op: fault.Decrypt, Cause: "invalid ciphertext"}
	}
	s.Replica = f.replica
	return s.Result, nil
}

func regionOf(arn string) string {
	name, _ := keyname.Parse(arn)
	return name.Region
}

// openIn is open as KMS in one region does it, for the key named or for any.
func (f *fakeKMS) openIn(ctx context.Context, key string, blob []byte, ec map[string]string) (awskms.Result, error) {
	f.mu.Lock()
	region, maker := regionOf(cmp.Or(key, keyA)), f.blobs[string(blob)].KeyARN
	hung, err := f.hung == region, f.verdict("blob", string(blob))
	if err == nil && key != "" {
		err = f.verdict(fault.Decrypt, key)
	}
	f.mu.Unlock()
	switch {
	case hung:
		sleep(ctx, 5*time.Second, nil)
		return awskms.Result{}, f.Trouble(fault.Decrypt)
	case err != nil:
		return awskms.Result{}, err
	case maker != "" && regionOf(maker) != region:
		return awskms.Result{}, &fault.Error{Class: fault.Denied, Op: fault.Decrypt, Key: keyA, Cause: "access denied", Fix: "grant it"}
	case key != "" && key != maker:
		return awskms.Result{}, &fault.Error{Class: fault.BadData, Op: fault.Decrypt, Key: key, Cause: "incorrect key"}
	}
	return f.open(blob, ec)
}

func (f *fakeKMS) Decrypt(ctx context.Context, blob []byte, ec map[string]string) (awskms.Result, error) {
	return f.DecryptWith(ctx, "", blob, ec)
}

func (f *fakeKMS) DecryptWith(ctx context.Context, key string, blob []byte, ec map[string]string) (awskms.Result, error) {
	f.mu.Lock()
	f.decrypts++
	latency, full := f.latency, f.full
	f.mu.Unlock()
	if full && !priority.IsProbe(ctx) {
		return awskms.Result{}, &fault.Error{Class: fault.Overloaded, Op: fault.Decrypt, Cause: "too many requests"}
	}
	res, err := f.openIn(ctx, key, blob, ec)
	if latency > 0 && !sleep(ctx, latency, nil) {
		return awskms.Result{}, f.Trouble(fault.Decrypt)
	}
	return res, err
}

func (f *fakeKMS) Probe(ctx context.Context, ec map[string]string) (awskms.Result, error) {
	f.mu.Lock()
	f.probes++
	key := f.key
	f.mu.Unlock()
	made, err := f.Encrypt(ctx, key, []byte(rand.Text() + rand.Text())[:32], ec)
	if err != nil {
		return made, err
	}
	read, err := f.open(made.Blob, ec)
	read.KeyARN = made.KeyARN
	return read, err
}

func (f *fakeKMS) Recheck(ctx context.Context, blob []byte, ec map[string]string) error {
	return f.RecheckWith(ctx, "", blob, ec)
}

func (f *fakeKMS) RecheckWith(ctx context.Context, key string, blob []byte, ec map[string]string) error {
	_, err := f.openIn(ctx, key, blob, ec)
	return err
}

func (*fakeKMS) Trouble(op string) error {
	return &fault.Error{Class: fault.Outage, Op: op, Cause: "no answer"}
}

// ring is a running Keyring under test.
type ring struct {
	*Keyring
	t   *testing.T
	kms *fakeKMS
	out *bytes.Buffer
}

// start runs a Keyring until its first probe is over.
func start(t *testing.T, kms *fakeKMS, opts Options) ring {
	t.Helper()
	out := new(bytes.Buffer)
	opts.OutageGrace, opts.Logger = grace, slog.New(slog.NewTextHandler(out, nil))
	kms.with(func() { kms.key = opts.Key })
	k, err := New(kms, opts)
	if err != nil {
		t.Fatal(err)
	}
	go k.Run(t.Context())
	synctest.Wait()
	return ring{k, t, kms, out}
}

// written returns data that an earlier plugin wrote under key.
func written(t *testing.T, kms *fakeKMS, key string, format ciphertext.Format) []byte {
	t.Helper()
	return writtenWith(t, kms, Options{Key: key, Format: format})
}

func writtenWith(t *testing.T, kms *fakeKMS, opts Options) []byte {
	t.Helper()
	var running string
	kms.with(func() { running, kms.key = kms.key, opts.Key })
	defer kms.with(func() { kms.key = running })
	k, err := New(kms, opts)
	if err != nil {
		t.Fatal(err)
	}
	k.probe(t.Context(), true)
	return ring{Keyring: k, t: t}.mustSeal().Ciphertext
}

func (r ring) seal() (Sealed, error) {
	ctx, cancel := context.WithTimeout(r.t.Context(), 3*time.Second)
	defer cancel()
	return r.EncryptSeed(ctx, seed)
}

func (r ring) mustSeal() Sealed {
	r.t.Helper()
	sealed, err := r.seal()
	if err != nil {
		r.t.Fatal(err)
	}
	return sealed
}

// wantRead decrypts data, and expects the seed or an error of class.
func (r ring) wantRead(data []byte, class fault.Class) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 3*time.Second)
	defer cancel()
	opened, err := r.Decrypt(ctx, data)
	if fault.ClassOf(err) != class || (err == nil) != bytes.Equal(opened.Plaintext, seed) || err != nil && opened.Plaintext != nil {
		r.t.Errorf("decrypt: got %q and %v, want class %q", opened.Plaintext, err, class)
	}
}

func (r ring) want(state State, keyID string) {
	r.t.Helper()
	synctest.Wait()
	if h := r.Health(); h.State != state || h.KeyID != keyID {
		r.t.Fatalf("got %+v, want %s with key id %q", h, state, keyID)
	}
}

// nextProbe waits until one more probe has run.
func (r ring) nextProbe() {
	for before := r.kms.probeCalls(); r.kms.probeCalls() == before; {
		time.Sleep(100 * time.Millisecond)
	}
}

func (r ring) logged(text string) int {
	synctest.Wait()
	return strings.Count(r.out.String(), text)
}

// eachFormat runs test once for each format, on a fake clock. mark is what
// the format adds to a key id.
func eachFormat(t *testing.T, test func(t *testing.T, format ciphertext.Format, mark string)) {
	for format, mark := range map[ciphertext.Format]string{ciphertext.Direct: "", ciphertext.Envelope: "#envelope"} {
		t.Run(fmt.Sprint(format), func(t *testing.T) {
			faketime.Test(t, func(t *testing.T) { test(t, format, mark) })
		})
	}
}
