package opener

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/faketime"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const (
	region   = "eu-west-1"
	password = "correct horse"
	v1       = "{kms: {name: aws, endpoint: 'unix:///s'}}"
	v2       = "{kms: {name: aws, apiVersion: v2, endpoint: 'unix:///s'}}"
	both     = "[{resources: [secrets], providers: [" + v2 + ", " + v1 + "]}]"
)

type plugin = storagetest.Plugin

func reader(t *testing.T, rules string, p Decrypter) *Opener {
	parsed := must.Get(encconfig.Parse("config", []byte("kind: EncryptionConfiguration\nresources: "+rules)))
	r := must.Get(New(parsed, encconfig.Newest, func(string) (Decrypter, error) { return p, nil }))
	t.Cleanup(r.Close)
	return r
}

func open(t *testing.T, db *storagetest.DB) *etcd.Snapshot {
	snapshot := must.Get(etcd.OpenSnapshot(t.Context(), db.Snapshot()))
	t.Cleanup(func() { snapshot.Close() })
	return snapshot
}

func survey(t *testing.T, o *Opener, source *etcd.Snapshot) (*Survey, error) {
	s := o.NewSurvey()
	must.Do(t, source.Scan(t.Context(), func(r etcd.Record) error {
		s.Visit(t.Context(), scan.Parse("/registry/", r))
		return nil
	}))
	return s, s.Finish(t.Context())
}

// causes returns a survey's failures as NAME=CAUSE.
func causes(t *testing.T, r *Opener, db *storagetest.DB) string {
	var all []string
	for _, o := range must.Get(survey(t, r, open(t, db))).Unreadable {
		if text := fmt.Sprint(o); o.Cure == "" || strings.Contains(text, password) {
			t.Errorf("no cure, or a value: %s", text)
		}
		all = append(all, fmt.Sprintf("%s=%s", o.Key[strings.LastIndex(o.Key, "/")+1:], o.Cause))
	}
	return strings.Join(all, " ")
}

// No change to one byte may be blamed on a sound object, and one that is not
// seen must be in a part that no reader depends on.
func TestEveryFlippedByte(t *testing.T) {
	kms := storagetest.StartKMS(t)
	key := kms.CreateKey(region)
	for name, write := range map[string]storagetest.Provider{"v2": plugin{Key: key}.V2(t), "v1 envelope": plugin{Key: key, Envelope: true}.V1(t)} {
		db := storagetest.NewDB(t)
		db.PutSecret(write, "a/sound", password)
		wantDamaged, wantFailure := map[string]bool{}, map[string]bool{}
		for at, more := 0, true; more; at += 7 {
			db.PutSecret(func(etcdKey string, object []byte) []byte {
				data := write(etcdKey, object)
				v := stored.Parse(data)
				within := func(part []byte) bool { start := bytes.Index(data, part); return start <= at && at < start+len(part) }
				// A KEK's own blob has no witness on KMS v1.
				wantDamaged[etcdKey] = within(v.Sealed) || within(v.Ciphertext[3:]) && (name == "v2" || !within(v.Wrapped.Blob))
				wantFailure[etcdKey] = name != "v2" || !within([]byte(v.KeyID))
				more = at+7 < len(data)-2 // the last two say how to use the data key
				data[at] ^= 4
				return data
			}, fmt.Sprint("a/", at), password)
		}
		got := map[string]Cause{}
		for _, o := range must.Get(survey(t, reader(t, both, daemon("--key="+key)), open(t, db))).Unreadable {
			got[o.Key] = o.Cause
		}
		if got["/registry/secrets/a/sound"] != "" {
			t.Errorf("%s: the sound object fails", name)
		}
		for etcdKey := range wantFailure {
			if wantDamaged[etcdKey] && got[etcdKey] != Damaged || wantFailure[etcdKey] && got[etcdKey] == "" {
				t.Errorf("%s: %s has the cause %q", name, etcdKey, got[etcdKey])
			}
		}
	}
}

func TestFailuresOfKMSAreNeverDamage(t *testing.T) {
	kms := storagetest.StartKMS(t)
	key, elsewhere := kms.CreateKey(region), kms.CreateKey("us-east-1")
	db, pairs := storagetest.NewDB(t), map[string]string{"a": "b"}
	db.PutSecret(plugin{Key: key, Context: pairs}.V1CBC(t), "a/1", password)
	db.PutSecret(plugin{Key: key, Context: pairs, Envelope: true}.V2(t), "a/2", password)
	// An object that opens must not make damage of the others.
	db.PutSecret(plugin{Key: key}.V2Key(t), "a/3", password)
	for flags, want := range map[string]string{
		"--key=" + key + " --encryption-context=a=b": "3=wrong-context",
		"--key=" + key: "1=wrong-context 2=wrong-context",
		"--key=" + key + " --previous-encryption-context=a=b": "",
		"--key=" + elsewhere: "1=refused 2=refused 3=refused",
		"--key=" + elsewhere + " --previous-encryption-context=a=b --previous-key=" + key: "",
	} {
		if got := causes(t, reader(t, both, daemon(strings.Fields(flags)...)), db); got != want {
			t.Errorf("%s: got %q, want %q", flags, got, want)
		}
	}
	kms.SetState(key, kmsemu.Disabled)
	if got := causes(t, reader(t, both, daemon("--key="+key, "--previous-encryption-context=a=b")), db); got != "1=refused 2=refused 3=refused" {
		t.Errorf("a disabled key: %s", got)
	}
}

type answering func(context.Context) ([]byte, error)

func (a answering) Decrypt(ctx context.Context, _ stored.Value) ([]byte, error) { return a(ctx) }
func (answering) Close() error                                                  { return nil }

func TestPluginsThatFail(t *testing.T) {
	key := storagetest.StartKMS(t).CreateKey(region)
	db, write := storagetest.NewDB(t), plugin{Key: key, Envelope: true}.V1(t)
	for i := range 100 {
		db.PutSecret(write, fmt.Sprint("a/", i), password)
	}
	source := open(t, db)

	upstream := answering(func(context.Context) ([]byte, error) {
		return nil, status.Error(codes.Unknown, "bad signature. The Canonical String was TOKEN")
	})
	groups := Groups(must.Get(survey(t, reader(t, both, upstream), source)).Unreadable)
	if len(groups) != 1 || groups[0].Cause != PluginError || groups[0].Answer != "bad signature." || len(groups[0].Keys) != 100 {
		t.Errorf("got %+v", groups)
	}

	faketime.Test(t, func(t *testing.T) {
		hanging := answering(func(ctx context.Context) ([]byte, error) {
			<-ctx.Done()
			return nil, status.FromContextError(ctx.Err()).Err()
		})
		began := time.Now()
		groups := Groups(must.Get(survey(t, reader(t, both, hanging), source)).Unreadable)
		if took := time.Since(began); len(groups) != 1 || groups[0].Cause != Outage || len(groups[0].Keys) != 100 || took != CallTime {
			t.Errorf("after %s: %+v", took, groups)
		}
	})
}

func TestRulesApplyAsInKubeAPIServer(t *testing.T) {
	secret := [32]byte{1}
	box := "{secretbox: {keys: [{name: 'a:b', secret: " + base64.StdEncoding.EncodeToString(secret[:]) + "}]}}"
	object := []byte(`{"apiVersion": "v1", "kind": "Any"}`)
	sealed := append([]byte("k8s:enc:secretbox:v1:a:b:"), must.Get(secretbox.NewSecretboxTransformer(secret).TransformToStorage(t.Context(), object, value.DefaultContext("")))...)
	db := storagetest.NewDB(t)
	for _, key := range []string{"deployments/a/deployment", "example.com/widgets/widget", "minions/node"} {
		db.Put("/registry/"+key, sealed)
	}
	db.Put("/registry/events/a/event", object)
	db.Put("/registry/masterleases/lease", object)
	db.Put("/registry/bootstrap/foreign", []byte("token"))
	db.Put("/other/secrets/a/outside", []byte("k8s:enc:aescbc:v1:other:x"))
	rule := func(resources, provider string) string {
		return "{resources: [" + resources + "], providers: [" + provider + "]}"
	}
	for want, rules := range map[string][]string{
		"":                       {rule("events", "{identity: {}}"), rule("'*.*'", box)},
		"event=unknown-provider": {rule("'*.apps', '*.', widgets.example.com", box)},
		"deployment=unknown-provider widget=unknown-provider": {rule("deployments, widgets, nodes", box)},
		"widget=unknown-provider":                             {rule("nodes, deployments.apps", "{identity: {}}"), rule("nodes, deployments.apps", box)},
		"deployment=unknown-provider event=unknown-provider":  {rule("deployments.apps", "{identity: {}}"), rule("'*.*'", box)},
	} {
		if got := causes(t, reader(t, "["+strings.Join(rules, ",")+"]", nil), db); got != want {
			t.Errorf("%s: got %q, want %q", rules, got, want)
		}
	}

	db.Put("/registry/secrets/a/later", []byte("k8s:enc:kms:v3:aws:x"))
	db.Put("/registry/secrets/a/short", []byte("k8s\x00\x0a\x7f"))
	if got := causes(t, reader(t, "["+rule("events, secrets", "{identity: {}}")+","+rule("'*.*'", box)+"]", nil), db); got != "later=unknown-provider short=damaged" {
		t.Errorf("got %q", got)
	}
}

func TestAnotherEncryptionIsNoDamagedCopy(t *testing.T) {
	write := plugin{Key: storagetest.StartKMS(t).CreateKey(region)}.V2(t)
	sound, again := write("/k", []byte("{}")), write("/k", []byte("{}"))
	flipped := bytes.Clone(sound)
	flipped[len(flipped)/2] ^= 1
	if !IsDamagedCopy(flipped, sound) || IsDamagedCopy(sound, sound) || IsDamagedCopy(again, sound) || IsDamagedCopy(sound[1:], sound) {
		t.Error("only the value with a flipped bit is a damaged copy")
	}
}

func TestAnotherProgramsJSONIsNoDamage(t *testing.T) {
	db := storagetest.NewDB(t)
	db.Put("/registry/bootstrap/foreign", []byte(`{"token": 1}`))
	db.Put("/registry/secrets/a/kindless", []byte(`{"token": 1}`))
	db.Put("/registry/laterthings/short", []byte("k8s\x00\x0a\x7f"))
	if got := causes(t, reader(t, "[{resources: [secrets], providers: [{identity: {}}]}]", nil), db); got != "short=damaged kindless=damaged" {
		t.Errorf("got %q", got)
	}
}

func TestTheEtcdForEventsProvesNothing(t *testing.T) {
	db := storagetest.NewDB(t)
	db.Put("/registry/events/a/event", []byte(`{"apiVersion": "v1", "kind": "Event"}`))
	db.Put("/registry/leases/a/lease", []byte(`{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}`))
	if survey, err := survey(t, reader(t, both, answering(nil)), open(t, db)); err == nil || !strings.Contains(err.Error(), "main etcd") {
		t.Errorf("got %+v: %v", survey, err)
	}
}

// Were it damage, repair would put every newer write back to the backup's day.
func TestALaterKindOfDataKeyIsNoDamage(t *testing.T) {
	key := storagetest.StartKMS(t).CreateKey(region)
	db, write := storagetest.NewDB(t), plugin{Key: key}.V2(t)
	db.PutSecret(func(etcdKey string, object []byte) []byte {
		data := write(etcdKey, object)
		data[len(data)-1] = 2 // the last field is the kind, and 1 is a seed
		return data
	}, "a/later", password)
	must.Equal(t, "causes", causes(t, reader(t, both, daemon("--key="+key)), db), "later=unknown-provider")
}

func TestAMissingLocalSecretIsNamed(t *testing.T) {
	r := reader(t, "[{resources: [secrets], providers: [{aescbc: {keys: [{name: key1}]}}]}]", nil)
	failure := r.Check(t.Context(), scan.Parse("/registry/", etcd.Record{Key: "/registry/secrets/a/b", Value: []byte("k8s:enc:aescbc:v1:key1:data")}))
	must.Contain(t, fmt.Sprint(failure), string(WrongLocalKey), `the aescbc key "key1" cannot have 0 bytes`)
}
