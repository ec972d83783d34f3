package stored

import (
	"bytes"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

func TestSplit(t *testing.T) {
	for etcdKey, want := range map[string]Key{
		"/registry/secrets/prod/db":                  {"secrets", "prod", "db"},
		"/registry/secrets/specs/db":                 {"secrets", "specs", "db"},
		"/registry/namespaces/prod":                  {"namespaces", "", "prod"},
		"/registry/minions/ip-10-0-0-1.ec2.internal": {"nodes", "", "ip-10-0-0-1.ec2.internal"},
		"/registry/services/specs/prod/web":          {"services", "prod", "web"},
		"/registry/services/endpoints/prod/web":      {"endpoints", "prod", "web"},
		"/registry/example.com/widgets/prod/w":       {"widgets.example.com", "prod", "w"},
		"/registry/example.com/secrets/s":            {"secrets.example.com", "", "s"},
		"/registry/clusterroles/system:node":         {"clusterroles", "", "system:node"},
		"/registry/secrets/a/b/c":                    {"secrets", "a", "b/c"},
		"/registry/secrets//a":                       {"secrets", "", "/a"},
		"/registry-two/secrets/prod/db":              {},
		"/registry/health":                           {},
		"compact_rev_key":                            {},
	} {
		for _, flag := range []string{"/registry", "registry", "/registry/", " //registry "} {
			if got, ok := NewPrefix(flag).Split(etcdKey); got != want || ok != (want != Key{}) {
				t.Errorf("%s under %q: got %v, %t, want %v", etcdKey, flag, got, ok, want)
			}
		}
	}
	if got, _ := NewPrefix("/").Split("/secrets/prod/db"); got.Name != "db" {
		t.Errorf("under /: got %v", got)
	}
}

func TestParse(t *testing.T) {
	sealed := strings.Repeat("x", minSealedSize)
	for data, want := range map[string]struct {
		provider encconfig.Kind
		name     string
		format   ciphertext.Format
		bad      bool
	}{
		"k8s\x00\n\x0c":                               {provider: encconfig.Identity},
		`{"kind":"Widget"}`:                           {provider: encconfig.Identity},
		"\xd9\xd9\xf7\xa0":                            {provider: encconfig.Identity},
		"k8s:enc:aescbc:v1:key1:data":                 {provider: encconfig.AESCBC, name: "key1"},
		"k8s:enc:aesgcm:v1:key1:data":                 {provider: encconfig.AESGCM, name: "key1"},
		"k8s:enc:secretbox:v1:key1:data":              {provider: encconfig.Secretbox, name: "key1"},
		"k8s:enc:kms:v1:aws:\x00\x021b" + sealed:      {provider: encconfig.KMSv1, name: "aws", format: ciphertext.Direct},
		"k8s:enc:kms:v1:a:b:\x00\x02\x01b" + sealed:   {provider: encconfig.KMSv1, name: "a:b", format: ciphertext.Direct},
		"k8s:enc:kms:v1:aws:\x00\x029b" + sealed:      {provider: encconfig.KMSv1, name: "aws", bad: true},
		"k8s:enc:kms:v1:vault:\x00\x02va" + sealed:    {provider: encconfig.KMSv1, name: "vault", bad: true},
		"k8s:enc:kms:v1:aws:\x00\x021b" + sealed[:16]: {provider: encconfig.KMSv1, name: "aws", bad: true},
		"k8s:enc:kms:v2:\x1b[2J:data":                 {provider: encconfig.KMSv2, bad: true},
		"k8s:enc:kms:v3:aws:data":                     {provider: encconfig.Unknown, bad: true},
		"{\x93\x11":                                   {provider: encconfig.Unknown, bad: true},
		"":                                            {provider: encconfig.Unknown, bad: true},
	} {
		v := Parse([]byte(data))
		if v.Provider != want.provider || v.Name != want.name || v.Wrapped.Format != want.format || (v.Err != nil) != want.bad {
			t.Errorf("%q: got %s %q %v %v, want %v", data, v.Provider, v.Name, v.Wrapped.Format, v.Err, want)
		}
	}
}

func samples(t testing.TB) [][]byte {
	key := storagetest.StartKMS(t).CreateKey("eu-west-1")
	var values [][]byte
	for _, p := range []storagetest.Plugin{{Key: key}, {Key: key, Envelope: true}} {
		for _, provider := range []storagetest.Provider{p.V1(t), p.V1CBC(t), p.V2(t), p.V2Key(t)} {
			values = append(values, provider("/k", []byte("{}")))
		}
	}
	return values
}

// A proof relies on this: a value that is cut short never seems to need
// another key, or none.
func TestTruncationNeverMisleads(t *testing.T) {
	for _, data := range samples(t) {
		whole := Parse(data)
		if whole.Err != nil {
			t.Fatal(whole.Err)
		}
		for n := range data {
			v := Parse(data[:n])
			if v.Err == nil && (v.Provider != whole.Provider || v.KeyID != whole.KeyID || !bytes.Equal(v.Wrapped.Blob, whole.Wrapped.Blob)) {
				t.Fatalf("%d of the %d bytes of a %s value read as %s %q", n, len(data), whole.Provider, v.Provider, v.KeyID)
			}
		}
	}
}

func FuzzValue(f *testing.F) {
	for _, data := range samples(f) {
		f.Add("/registry/example.com/widgets/a/b", data)
	}
	f.Fuzz(func(t *testing.T, etcdKey string, data []byte) {
		if key, ok := NewPrefix(DefaultPrefix).Split(etcdKey); ok && !strings.HasSuffix(etcdKey, key.Name) {
			t.Fatalf("%q has the name %q", etcdKey, key.Name)
		}
		v := Parse(data)
		if v.Provider == encconfig.Identity && IsEncrypted(data) || v.Provider.IsKMS() && v.Err == nil && len(v.Wrapped.Blob) == 0 {
			t.Fatalf("read as %s with no blob and no error", v.Provider)
		}
		if v.Provider.IsKMS() && (v.Err == nil || v.RecoveryCopy != nil) {
			// CBC's padding alone can pass by chance.
			if _, err := v.Open(t.Context(), "/k", make([]byte, 32)); err == nil && v.Provider == encconfig.KMSv2 {
				t.Fatal("opened with the wrong key")
			}
		}
	})
}
