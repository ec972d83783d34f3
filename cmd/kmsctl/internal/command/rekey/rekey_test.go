package rekey

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/rewrap"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/cli"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const password = "hunter2"

type plugin = storagetest.Plugin

// fixture is a cluster's database, with its old key and a new one elsewhere.
type fixture struct {
	*storagetest.DB
	t                    *testing.T
	ctx                  context.Context
	kms                  *kmsemu.Server
	oldKey, newKey       string
	identity, recipients string
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{DB: storagetest.NewDB(t), t: t, ctx: t.Context(), kms: storagetest.StartKMS(t)}
	f.oldKey, f.newKey = f.kms.CreateKey("eu-west-1"), f.kms.CreateKey("us-east-1")
	f.identity, f.recipients = storagetest.KeyPair(t)
	return f
}

// v2 returns a provider with a new seed, and recovery copies.
func (f *fixture) v2() storagetest.Provider {
	return plugin{Key: f.oldKey, Recipients: f.recipients}.V2(f.t)
}

// rekey runs the command, and checks its exit status, what it printed, that its
// input is unchanged, and that it made one private file or none.
func (f *fixture) rekey(code int, text string, args ...string) (out, printed string) {
	f.t.Helper()
	in, dir := f.Snapshot(), f.t.TempDir()
	out = filepath.Join(dir, "out.db")
	if !slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--to-key") }) {
		args = append(args, "--to-key", f.newKey)
	}
	printed, err := cli.Run(f.ctx, Command(), append([]string{"--snapshot", in, "--out", out}, args...)...)
	if got := terminal.ExitCode(err); got != code || !strings.Contains(printed, text) || strings.Contains(printed, password) {
		f.t.Fatalf("%q: exit status %d, want %d, %q and no value:\n%s", args, got, code, text, printed)
	}
	if !bytes.Equal(must.Get(os.ReadFile(in)), storagetest.WithChecksum(f.Bytes())) {
		f.t.Errorf("%q: the input has changed", args)
	}
	left := must.Get(os.ReadDir(dir))
	if code != 0 && len(left) > 0 || code == 0 && (len(left) != 1 || must.Get(left[0].Info()).Mode() != 0o600) {
		f.t.Errorf("%q: exit status %d, and the folder holds %v", args, code, left)
	}
	return out, printed
}

// values returns the live values of a snapshot.
func values(t *testing.T, path string) map[string][]byte {
	s := must.Get(etcd.OpenSnapshot(t.Context(), path))
	defer s.Close()
	live := map[string][]byte{}
	must.Do(t, s.Scan(t.Context(), func(r etcd.Record) error {
		live[r.Key] = r.Value
		return nil
	}))
	return live
}

// wantOpens checks that a plugin with the new key and this context reads v.
func (f *fixture) wantOpens(etcdKey string, v stored.Value, ec map[string]string) {
	f.t.Helper()
	client := must.Get(awskms.New(awskms.Options{Key: f.newKey}))
	defer client.Close()
	ring := must.Get(keyring.New(client, keyring.Options{Key: f.newKey, Context: ec}))
	dataKey := must.Get(ring.Decrypt(f.ctx, v.Ciphertext))
	if object, err := v.Open(f.ctx, etcdKey, dataKey.Plaintext); !bytes.Contains(object, []byte(password)) {
		f.t.Errorf("%s does not open: %v", etcdKey, err)
	}
}

func TestEveryStoredFormToEachFormat(t *testing.T) {
	f := newFixture(t)
	var oldBlobs [][]byte
	for namespace, p := range map[string]plugin{
		"direct":   {Key: f.oldKey, Recipients: f.recipients},
		"envelope": {Key: f.oldKey, Envelope: true, Context: map[string]string{"a": "b"}},
	} {
		for name, provider := range map[string]storagetest.Provider{"gcm": p.V1(t), "cbc": p.V1CBC(t), "seed": p.V2(t), "key": p.V2Key(t)} {
			noting := func(key string, object []byte) []byte {
				value := provider(key, object)
				oldBlobs = append(oldBlobs, stored.Parse(value).Wrapped.Blob)
				return value
			}
			f.PutSecret(noting, namespace+"/"+name, "an old revision")
			f.PutSecret(noting, namespace+"/"+name, password)
			f.Bytes() // commits, which leaves old copies in free pages
		}
	}
	f.Put("/other/secrets/a/b", f.v2()("/other/secrets/a/b", []byte(password)))
	f.Put("/registry/secrets/a/local", []byte("k8s:enc:aescbc:v1:key1:data"))
	f.Put("/registry/configmaps/a/plain", []byte("{}"))
	f.Put("compact_rev_key", []byte("7"))
	before := values(t, f.Snapshot())

	for format, keyID := range map[string]string{"direct": f.newKey + "#rekeyed", "envelope": f.newKey + "#envelope,rekeyed"} {
		out, _ := f.rekey(0, "16 values re-keyed", "--kms", "--region=eu-west-1", "--previous-encryption-context=a=b",
			"--to-format", format, "--to-encryption-context=c=d")
		data, after := must.Get(os.ReadFile(out)), values(t, out)
		if bytes.Contains(data, []byte(password)) || slices.ContainsFunc(oldBlobs, func(blob []byte) bool { return bytes.Contains(data, blob) }) {
			t.Errorf("%s: the file holds plaintext, or a blob of the old key", format)
		}
		for key, old := range before {
			was, is := stored.Parse(old), stored.Parse(after[key])
			if !was.Provider.IsKMS() || strings.HasPrefix(key, "/other/") {
				if !bytes.Equal(old, after[key]) {
					t.Errorf("%s has changed", key)
				}
				continue
			}
			if !bytes.Equal(was.Sealed, is.Sealed) || !bytes.Equal(was.RecoveryCopy, is.RecoveryCopy) ||
				is.Wrapped.Format.String() != format || is.Provider == encconfig.KMSv2 && is.KeyID != keyID {
				t.Errorf("%s: the object or its copy changed, or it has the format %v and the key id %q", key, is.Wrapped.Format, is.KeyID)
			}
			f.wantOpens(key, is, map[string]string{"c": "d"})
		}
	}
}

func TestIdentityAloneAndOneEncryptForEachSeed(t *testing.T) {
	f := newFixture(t)
	seeds := []storagetest.Provider{f.v2(), f.v2(), f.v2()}
	for i := range 300 {
		f.PutSecret(seeds[i%len(seeds)], fmt.Sprint("a/s", i), password)
	}
	f.kms.SetState(f.oldKey, kmsemu.Deleted)
	f.kms.SetAlias("alias/new", f.newKey)
	newIdentity, newRecipients := storagetest.KeyPair(t)
	out, printed := f.rekey(0, "", "--identity", f.identity, "--to-key=alias/new", "--to-region=us-east-1",
		"--to-recovery-recipients-file", newRecipients, "-o", "json")

	var r rewrap.Report
	must.Do(t, json.Unmarshal([]byte(printed), &r))
	if !r.Written || r.Rekeyed != 300 || !strings.HasPrefix(r.KeyID, f.newKey+"#recovery=") || !strings.HasSuffix(r.KeyID, ",rekeyed") {
		t.Errorf("got %+v", r)
	}
	if n := f.kms.Calls(kmsemu.Decrypt, "eu-west-1"); n != 0 {
		t.Errorf("%d calls for the old key", n)
	}
	// Calls would also count an attempt that a slow answer has doubled.
	distinct := map[string]bool{}
	for _, value := range values(t, out) {
		distinct[string(stored.Parse(value).Ciphertext)] = true
	}
	if n := f.kms.Calls(kmsemu.Encrypt, "us-east-1"); len(distinct) != len(seeds) || n > 4*len(seeds) {
		t.Errorf("%d ciphertexts and %d calls of Encrypt for %d seeds", len(distinct), n, len(seeds))
	}
	v := stored.Parse(values(t, out)["/registry/secrets/a/s7"])
	f.wantOpens("/registry/secrets/a/s7", v, nil)
	for identity, opens := range map[string]bool{f.identity: false, newIdentity: true} {
		if _, err := must.Get(opener.LoadIdentities([]string{identity})).DataKey(v.RecoveryCopy); (err == nil) != opens {
			t.Errorf("the copy should open: %t; got %v", opens, err)
		}
	}
}

func TestUnreadableObjects(t *testing.T) {
	f := newFixture(t)
	v2, noCopy := f.v2(), plugin{Key: f.oldKey}.V2(t)
	f.PutSecret(noCopy, "a/migrated", password)
	f.PutSecret(v2, "a/migrated", password)
	f.rekey(0, "Dropped 1 old revision: written by kms:v2 with no recovery copy", "--identity", f.identity)

	f.PutSecret(v2, "a/nocopy", "must not come back")
	f.PutSecret(noCopy, "a/nocopy", password)
	f.PutSecret(plugin{Key: f.oldKey}.V1(t), "a/v1", password)
	f.PutSecret(func(_ string, object []byte) []byte { return v2("/elsewhere", object) }, "a/moved", password)
	f.PutSecret(func(key string, object []byte) []byte { return v2(key, object)[:99] }, "a/short", password)
	f.PutSecret(func(key string, object []byte) []byte { return v2(key, object)[1:] }, "a/unknown", password)
	_, refused := f.rekey(1, "5 live objects cannot be opened", "--identity", f.identity)
	out, dropped := f.rekey(0, "5 live objects dropped", "--identity", f.identity, "--drop-unreadable")
	for _, name := range []string{"nocopy", "v1", "moved", "short", "unknown"} {
		if line := "  /registry/secrets/a/" + name + "\n"; !strings.Contains(refused, line) || !strings.Contains(dropped, line) {
			t.Errorf("%s is not listed:\n%s%s", name, refused, dropped)
		}
	}
	if live := values(t, out); len(live) != 1 || live["/registry/secrets/a/migrated"] == nil {
		t.Errorf("%d objects are live, want only the sound one", len(live))
	}
	stranger, _ := storagetest.KeyPair(t)
	f.rekey(1, "no KMS value opens", "--identity", stranger, "--drop-unreadable")
}

func TestAnOutageDropsNothing(t *testing.T) {
	f := newFixture(t)
	f.PutSecret(plugin{Key: f.oldKey}.V2(t), "a/s", "an old revision")
	f.PutSecret(f.v2(), "a/s", password)
	// This outage is final, so the test does not wait for retries.
	f.kms.Inject(kmsemu.Fault{Region: "eu-west-1", Code: "ValidationException"})
	f.rekey(2, "nothing was written", "--identity", f.identity, "--kms", "--drop-unreadable", "--previous-key", f.kms.CreateKey("ap-south-1"))
}

func TestNothingIsKeptThatDoesNotReadBack(t *testing.T) {
	f := newFixture(t)
	f.PutSecret(f.v2(), "a/s", password)
	// The old key is asked after the new one has been probed, and before the read-back.
	asked, answer := f.kms.Calls(kmsemu.Decrypt, "eu-west-1"), make(chan struct{})
	f.kms.Inject(kmsemu.Fault{Region: "eu-west-1", Until: answer})
	go func() {
		defer close(answer)
		for f.kms.Calls(kmsemu.Decrypt, "eu-west-1") == asked && f.ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		f.kms.Inject(kmsemu.Fault{Region: "us-east-1", Action: kmsemu.Decrypt, Code: "AccessDeniedException"})
	}()
	f.rekey(2, "the output does not read back", "--kms")
}

func TestRefusals(t *testing.T) {
	f := newFixture(t)
	f.PutSecret(storagetest.Identity, "a/plain", password)
	f.rekey(1, "holds no KMS value", "--kms")
	f.rekey(2, "give --identity")

	f.PutSecret(f.v2(), "a/s", password)
	disabled, existing := f.kms.CreateKey("us-east-1"), must.TempFile(t, "mine")
	f.kms.SetState(disabled, kmsemu.Disabled)
	for args, want := range map[string]string{
		"--to-key=":                                          "--to-key: no key is given",
		"--to-key=${NEW_KEY}":                                "--to-key: \"${NEW_KEY}\" is an unfilled placeholder",
		"--to-key=alias/a,alias/b":                           "give one",
		"--to-key=" + disabled:                               "the key is disabled",
		"--kms-qps=0":                                        "at least 1",
		"--to-format=zip":                                    "--to-format: ",
		"--to-role-external-id=abc":                          "--to-role-external-id: ",
		"--to-format=direct --to-format=direct":              "more than once",
		"--to-recovery-recipients-file=":                     "is empty",
		"--to-recovery-recipients-file=" + f.identity:        "holds a private key",
		"--to-encryption-context=k8s-kms-plugin/purpose=kek": "reserved",
		"--out=" + existing:                                  "already exists",
		"--out=" + existing + "/x":                           "not a directory",
		"--out=x.db.gz":                                      "not compressed",
		"--etcd-prefix=/none":                                "no Kubernetes object",
		"--snapshot=" + existing:                             "not an etcd snapshot",
	} {
		f.rekey(2, want, append(strings.Fields(args), "--identity", f.identity)...)
	}
	if text := must.Get(os.ReadFile(existing)); string(text) != "mine" {
		t.Errorf("the existing file holds %q", text)
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	f.ctx = ctx
	f.rekey(2, "interrupted; nothing was written", "--identity", f.identity)
}

func TestAnotherProgramsKeysUnderThePrefixStay(t *testing.T) {
	f := newFixture(t)
	f.PutSecret(f.v2(), "a/s", password)
	f.Put("/registry/bootstrap/foreign", []byte("token"))
	out, _ := f.rekey(0, "0 live objects dropped", "--identity", f.identity, "--drop-unreadable")
	if got := values(t, out)["/registry/bootstrap/foreign"]; string(got) != "token" {
		t.Errorf("the key holds %q", got)
	}
}

func TestAMembersDatabaseNeverBecomesProof(t *testing.T) {
	f := newFixture(t)
	f.PutSecret(plugin{Key: f.oldKey}.V2(t), "a/s", "a revision whose dropping leaves a gap")
	f.PutSecret(f.v2(), "a/s", password)
	doubt := func(path string) error {
		s := must.Get(etcd.OpenSnapshot(t.Context(), path))
		defer s.Close()
		return s.Vouch(t.Context())
	}
	sound, printed := f.rekey(0, "", "--identity", f.identity)
	if err := doubt(sound); err != nil || strings.Contains(printed, "no proof") {
		t.Errorf("a snapshot's copy is doubted: %v\n%s", err, printed)
	}
	once, _ := f.rekey(0, "This is no proof", "--identity", f.identity, "--snapshot", must.TempFile(t, f.Bytes()))
	twice, _ := f.rekey(0, `"noProof"`, "--identity", f.identity, "--snapshot", once, "-o", "json")
	for _, path := range []string{once, twice, must.TempFile(t, storagetest.Gzip(t, must.Get(os.ReadFile(twice))))} {
		must.Contain(t, fmt.Sprint(doubt(path)), "re-keyed from a file with no checksum")
		f.wantOpens("/registry/secrets/a/s", stored.Parse(values(t, path)["/registry/secrets/a/s"]), nil)
	}
}
