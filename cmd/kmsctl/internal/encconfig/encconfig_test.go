package encconfig

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

const header = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"

var secret = base64.StdEncoding.EncodeToString([]byte("thirty-two bytes that are secret"))

func local(kind Kind, name string) string {
	return fmt.Sprintf("{%s: {keys: [{name: %s, secret: %s}]}}", kind, name, secret)
}

func rule(resources string, providers ...string) string {
	return fmt.Sprintf("- resources: ['%s']\n  providers: [%s]\n", strings.ReplaceAll(resources, " ", "', '"), strings.Join(providers, ", "))
}

func parse(t *testing.T, text string) Rules {
	t.Helper()
	rules, err := Parse("config.yaml", []byte(text))
	must.Do(t, err)
	return rules
}

// load gives a file to kube-apiserver's own loader.
func load(t *testing.T, text string) (encryptionconfig.StaticTransformers, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config.yaml")
	must.Do(t, os.WriteFile(file, []byte(text), 0o600))
	loaded, err := encryptionconfig.LoadEncryptionConfig(t.Context(), file, false, "test")
	if err != nil {
		return nil, err
	}
	return loaded.Transformers, nil
}

func refusals(t *testing.T, text string) []Refusal {
	t.Helper()
	documents, err := yamlfile.Parse("config.yaml", []byte(text))
	must.Do(t, err)
	found, tooLarge := Validate(documents[0], false)
	if tooLarge != nil {
		t.Fatal(tooLarge)
	}
	return found
}

// Random rules are refused, write and read as they do in kube-apiserver.
func TestAgreesWithKubeAPIServer(t *testing.T) {
	entries := []string{"secrets", "secrets.", "configmaps", "deployments.apps", "widgets.example.com", "*.", "*.apps", "*.example.com", "*.*", "*", "Secrets"}
	resources := []string{"secrets", "configmaps", "pods", "deployments.apps", "daemonsets.apps", "widgets.example.com", "gadgets.example.com", "jobs.batch"}
	pool := []string{"{identity: {}}", local(AESCBC, "a"), local(AESCBC, "b"), local(AESGCM, "a"), local(Secretbox, "c")}
	object, etcdKey := []byte("k8s\x00object"), value.DefaultContext("/registry/key")
	stored := map[string][]byte{} // by the provider that wrote it
	for _, provider := range pool {
		text := header + rule("secrets", provider)
		transformers, err := load(t, text)
		must.Do(t, err)
		stored[parse(t, text)[0].Providers[0].String()], err = transformers.TransformerForResource(Secrets).TransformToStorage(t.Context(), object, etcdKey)
		must.Do(t, err)
	}

	random := rand.New(rand.NewPCG(1, 2))
	draw := func(from []string) (some []string) {
		for range 1 + random.IntN(2) {
			some = append(some, from[random.IntN(len(from))])
		}
		return some
	}
	accepted := 0
	for range 600 {
		text := header
		for range 1 + random.IntN(3) {
			text += rule(strings.Join(draw(entries), " "), draw(pool)...)
		}
		transformers, err := load(t, text)
		if found := refusals(t, text); (len(found) > 0) != (err != nil) {
			t.Fatalf("kube-apiserver says %v, and Validate %v, of:\n%s", err, found, text)
		}
		if err != nil {
			continue
		}
		accepted++
		rules := parse(t, text)
		for _, resource := range resources {
			providers, theirs := rules.ProvidersFor(ParseResource(resource), Newest), transformers.TransformerForResource(ParseResource(resource))
			for writer, data := range stored {
				plain, stale, err := theirs.TransformFromStorage(t.Context(), data, etcdKey)
				at := slices.IndexFunc(providers, func(p Provider) bool { return p.String() == writer })
				if reads := err == nil && bytes.Equal(plain, object); reads != (at >= 0) || reads && stale != (at > 0) {
					t.Fatalf("%s under %s: kube-apiserver says stale %v and %v, and ProvidersFor %v, of:\n%s", resource, writer, stale, err, providers, text)
				}
			}
			sameRules := func(class Resource) bool {
				return slices.Equal(rules.For(class, Newest), rules.For(ParseResource(resource), Newest))
			}
			if !slices.ContainsFunc(Classes(rules), sameRules) {
				t.Fatalf("no class stands for %s in:\n%s", resource, text)
			}
		}
	}
	if accepted < 100 {
		t.Fatalf("only %d configurations were accepted", accepted)
	}
}

func TestOldReleases(t *testing.T) {
	for _, c := range []struct {
		entry, resource string
		covers          []int // of the releases 1.24 to 1.27
	}{
		{"secrets", "secrets", []int{24, 25, 26, 27}},
		{"*.", "secrets", []int{24, 25, 27}},
		{"*.apps", "deployments.apps", []int{24, 25, 27}},
		{"*.apps", "secrets", nil},
		{"*.*", "secrets", []int{27}},
		{"widgets.example.com", "widgets.example.com", []int{26, 27}},
		{"*.example.com", "widgets.example.com", []int{27}},
		{"leases.coordination.k8s.io", "leases.coordination.k8s.io", []int{24, 25, 26, 27}},
	} {
		for minor := 24; minor <= 27; minor++ {
			got := Covers([]string{c.entry}, ParseResource(c.resource), releases.Release(minor))
			must.Equal(t, fmt.Sprintf("%s covers %s in 1.%d", c.entry, c.resource, minor), got, slices.Contains(c.covers, minor))
		}
	}
	// Releases that accept a name after its wildcard prefer the name.
	rules := parse(t, header+rule("*.", local(AESCBC, "a"))+rule("secrets", local(AESCBC, "b")))
	must.Equal(t, "the writer", rules.ProvidersFor(Secrets, releases.Release(24))[0].Name, "b")
}

func TestKMSProviders(t *testing.T) {
	rules := parse(t, header+rule("secrets", "{kms: {apiVersion: v2, name: new, endpoint: 'unix:///@kms'}}", "{kms: {name: old, endpoint: 'unix:///run//kms.sock'}}", "{identity: {}}"))
	var got []string
	for _, p := range rules.KMS() {
		socket, err := p.Socket()
		must.Do(t, err)
		got = append(got, fmt.Sprint(p.Kind, " ", p.Name, " ", socket))
	}
	must.Equal(t, "providers", strings.Join(got, ", "), "kms:v2 new @kms, kms:v1 old /run/kms.sock")
}

func TestRefusesWhatKubeAPIServerDoes(t *testing.T) {
	for _, provider := range []string{
		"{identity: null}",
		"{identity: {}, aescbc: {keys: [{name: a, secret: " + secret + "}]}}",
		"{aescbc: {keys: [{name: a, secret: '" + secret[4:] + "'}]}}",
		"{kms: {apiVersion: v3, name: a, endpoint: 'unix:///a'}}",
		"{kms: {apiVersion: v2, name: a, endpoint: 'unix:///a', cachesize: 5}}",
		"{kms: {apiVersion: v2, name: 'a:b', endpoint: 'unix:///a'}}",
	} {
		text := header + rule("secrets", provider)
		_, err := load(t, text)
		found := refusals(t, text)
		if err == nil || len(found) == 0 {
			t.Errorf("%s: kube-apiserver says %v, and Validate %v", provider, err, found)
		}
		rules := parse(t, text)
		if shown := fmt.Sprintf("%+v %+v %#v", found, rules, rules); strings.Contains(shown, secret[4:]) {
			t.Errorf("the key shows in %s", shown)
		}
	}
}

func TestMayCoverAsksOfEveryGroup(t *testing.T) {
	for entries, want := range map[string]bool{
		"widgets.example.com": true, "widgets": true, "secrets *.example.com": true, "*.": true, "*.*": true,
		"secrets gadgets.example.com": false, "example.widgets": false,
	} {
		if got := (Rules{{Resources: strings.Fields(entries)}}).MayCover("widgets"); got != want {
			t.Errorf("%s: got %t", entries, got)
		}
	}
}
