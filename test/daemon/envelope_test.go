package daemon_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

func TestEnvelopeLayout(t *testing.T) {
	t.Parallel()
	d := start(t, envelope, "--encryption-context=cluster=prod")
	first, second := d.v1().write(), d.v2().write()
	if first.ciphertext[0] != '2' || len(first.ciphertext) != 1+2+184+32+12+32+16 {
		t.Fatalf("the envelope of 32 bytes is %x", first.ciphertext)
	}
	kek := d.openBlob(first.blob(), map[string]string{"cluster": "prod", purpose: "kek"}).Plaintext
	must.Equal(t, "the KEK's size", len(kek), 32)
	if !bytes.Equal(first.blob(), second.blob()) {
		t.Error("v1 and v2 use different KEKs")
	}
	if salt := func(s sealed) []byte { return s.ciphertext[187:][:32] }; bytes.Equal(salt(first), salt(second)) {
		t.Error("two messages have one salt")
	}

	// A restart makes a new KEK, and reading under the old does not bring it back.
	d.run().v2().read(first)
	if bytes.Equal(d.v2().write().blob(), first.blob()) {
		t.Error("a KEK from a ciphertext was used for writing")
	}
}

func TestEveryDaemonReadsBothFormats(t *testing.T) {
	t.Parallel()
	direct := start(t)
	enveloping := direct.sibling(envelope)
	written := []sealed{direct.v1().write(), direct.v2().write(), enveloping.v1().write(), enveloping.v2().write()}
	for _, a := range append(direct.apis(), enveloping.apis()...) {
		a.read(written...)
	}
}

func TestEnvelopeKeepsKMSOffTheRequestPath(t *testing.T) {
	t.Parallel()
	d := start(t, envelope, probeOnce)
	var written []sealed
	must.Equal(t, "calls to write and read", d.callsDuring(func() {
		written = d.v1().writeMany(200)
		d.v1().read(written...)
	}), 0)

	calls := d.callsDuring(func() {
		d.run()
		if errs := inCrowd(10, len(written), func(i int) error { return d.v1().within(patience).decrypt(written[i]) }); len(errs) > 0 {
			t.Error(errs[0])
		}
	})
	if calls > 10 {
		t.Errorf("a restart and %d reads made %d calls to KMS, want at most 10", len(written), calls)
	}
	must.Equal(t, "cached KEKs", d.metric("cache_entries", "cache=kek"), 2)
}

func TestNoAlteredEnvelopeIsAccepted(t *testing.T) {
	t.Parallel()
	a := start(t, envelope).v2().within(patience)
	s := a.write()
	for i := range s.ciphertext {
		altered := s
		altered.ciphertext = slices.Clone(s.ciphertext)
		altered.ciphertext[i] ^= 1
		a.wantNoRead(altered, codes.InvalidArgument)
	}
	a.read(s)
}

func TestDecryptDoesNotHandOutTheKEK(t *testing.T) {
	t.Parallel()
	d := start(t, envelope, "--cache-size=10")
	s := d.v2().write()
	d.v2().read(s)
	kek := d.openAtKMS(s).Plaintext
	for _, a := range d.apis() {
		a.wantNoRead(sealed{plaintext: kek, ciphertext: append([]byte{'1'}, s.blob()...)}, codes.InvalidArgument)
		a.wantNoRead(sealed{plaintext: kek, ciphertext: s.blob()}, codes.InvalidArgument)
	}
}

func TestEnvelopeWritesNothingItCannotRead(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]kmsemu.Fault{
		"a role that may only encrypt":      {Action: kmsemu.Decrypt, Code: kmsemu.AccessDenied},
		"a policy that forbids the purpose": {ContextKey: purpose, Code: kmsemu.AccessDenied},
	} {
		parallel(t, name, func(t *testing.T) {
			d := prepare(t, envelope, probeOften)
			allow := d.kms.Inject(fault)
			d.Start()
			for _, a := range d.apis() {
				a.wantNoWrite(codes.PermissionDenied)
			}
			d.awaitState("denied")
			allow()
			d.awaitState("ok")
			d.wantWorking()
		})
	}
}

func TestEnvelopeInFIPSOnlyMode(t *testing.T) {
	t.Parallel()
	d := prepare(t, envelope, "--cache-size=10")
	// Signing is an HMAC, whose key this mode wants as long as a real one.
	d.Env = append(d.Env, "GODEBUG=fips140=only", "AWS_SECRET_ACCESS_KEY="+strings.Repeat("s", 40))
	d.run().wantWorking()
	ordinary := d.sibling(envelope)
	ordinary.v2().read(d.v2().write())
	d.v2().read(ordinary.v2().write(), d.writeBlob(d.Key, nil))
}

func TestAKEKOfAnUnavailableKeyIsPassedOverAndNamed(t *testing.T) {
	t.Parallel()
	for _, code := range []string{"KeyUnavailableException", "DisabledException", "KMSInternalException"} {
		parallel(t, code, func(t *testing.T) {
			d := prepare(t, envelope)
			earlier := d.kms.CreateKey(home)
			first, second := d.writeBlob(earlier, kekContext).blob(), d.writeBlob(d.Key, kekContext).blob()
			file := filepath.Join(t.TempDir(), "keks.txt")
			must.Do(t, os.WriteFile(file, []byte("# the old key\n"+kekfile.Line(first)+"\n\n"+kekfile.Line(second)+"\n"), 0o600))
			d.Args = append(d.Args, "--kek-file="+file)
			d.kms.Inject(kmsemu.Fault{Key: earlier, Code: code})
			d.Start()
			for range 2 {
				must.Equal(t, "key id", d.v2().within(patience).write().keyID, d.Key+"#envelope,kek="+kekfile.Digest(second))
				d.awaitLogged("cannot open a KEK", `"line":2`, code)
				d.awaitLogged("not the first", `"line":4`)
				d.Restart()
			}
		})
	}
}
