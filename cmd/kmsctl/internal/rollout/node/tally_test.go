package node

import (
	"encoding/json"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// tallyOf returns a tally for a configuration of one rule, of which the plan says nothing.
func tallyOf(entry string, kinds ...encconfig.Kind) *tally {
	rule := encconfig.Rule{Resources: []string{entry}}
	for _, kind := range kinds {
		rule.Providers = append(rule.Providers, encconfig.Provider{Kind: kind})
	}
	return newTally(Request{Plan: &plan.Plan{Stages: []plan.Stage{{}}}}, encconfig.Rules{rule}, stored.NewPrefix(stored.DefaultPrefix))
}

// The etcd key of a built-in resource lacks its group, which kmsctl cannot add for a later release's.
func TestAProofCoversResourcesThatItDoesNotKnow(t *testing.T) {
	header := runtime.TypeMeta{APIVersion: "future.k8s.io/v1", Kind: "Gadget"}
	fields := map[string]string{"apiVersion": header.APIVersion, "kind": header.Kind}
	protobuf := append([]byte("k8s\x00"), must.Get((&runtime.Unknown{TypeMeta: header}).Marshal())...)
	const gadget, widget = "/registry/gadgets/default/one", "/registry/example.com/widgets/default/one"
	covering := []string{"*.*", "*.future.k8s.io", "gadgets.future.k8s.io"}
	for name, c := range map[string]struct {
		key   string
		value []byte
		want  []string
	}{
		"encrypted":              {gadget, []byte("k8s:enc:aescbc:v1:old:..."), append(covering, "*.example.com")},
		"protobuf":               {gadget, protobuf, covering},
		"JSON":                   {gadget, must.Get(json.Marshal(fields)), covering},
		"CBOR":                   {gadget, append([]byte("\xd9\xd9\xf7"), must.Get(cbor.Marshal(fields))...), covering},
		"a custom resource":      {widget, []byte(`{"apiVersion": "example.com/v1", "kind": "Widget"}`), []string{"*.*", "*.example.com", "widgets.example.com"}},
		"another program's JSON": {gadget, []byte(`{"kind": "lock"}`), nil},
		"another program's text": {gadget, []byte("text"), nil},
	} {
		var got []string
		for _, entry := range append(covering, "*.example.com", "widgets.example.com", "secrets") {
			counted := tallyOf(entry, encconfig.KMSv2)
			counted.count(scan.Parse(counted.prefix, etcd.Record{Key: c.key, Value: c.value}))
			var unreadable []opener.Unreadable
			if stored.IsEncrypted(c.value) {
				unreadable = []opener.Unreadable{{Key: c.key, Failure: opener.Failure{Cause: opener.UnknownProvider}}}
			}
			if len(counted.verdict(unreadable).Obstacles) > 0 {
				got = append(got, entry)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: it stops a stage with the rules %q, want %q", name, got, c.want)
		}
	}
}

func TestAStaleObjectOfAnUnknownResourceStopsAStage(t *testing.T) {
	counted := tallyOf("*.*", encconfig.KMSv2, encconfig.AESCBC)
	counted.request.Rewritten = &Rewritten{}
	counted.request.Plan.Stages[0].Rules = []plan.RuleSummary{{Resources: []string{"*.*"}, Affected: true, Providers: []plan.ProviderSummary{{Kind: encconfig.KMSv2}}}}
	counted.count(scan.Parse(counted.prefix, etcd.Record{Key: "/registry/gadgets/default/one", Value: []byte("k8s:enc:aescbc:v1:old:...")}))
	must.Equal(t, "stale", counted.verdict(nil).Stale, true)
}

func TestWhatDoesNotOpenStopsAStage(t *testing.T) {
	for _, c := range []struct {
		key   string
		cause opener.Cause
		want  int
	}{
		{"/registry/secrets/a/b", opener.Refused, 1},
		{"/registry/configmaps/a/b", opener.UnknownProvider, 1},
		{"/registry/configmaps/a/b", opener.Damaged, 0},
		{"/registry/tenant/secrets/a/b", opener.UnknownProvider, 0},
	} {
		found := tallyOf("secrets", encconfig.KMSv2).verdict([]opener.Unreadable{{Key: c.key, Failure: opener.Failure{Cause: c.cause}}})
		if len(found.Obstacles) != c.want {
			t.Errorf("%+v: got %q", c, found.Obstacles)
		}
	}
}

func TestWhatMustBeRewritten(t *testing.T) {
	rule := plan.RuleSummary{Resources: []string{"secrets"}, Affected: true, Providers: []plan.ProviderSummary{{Kind: encconfig.KMSv2, Name: "new", KeyID: "key#envelope"}, {Kind: encconfig.Identity}}}
	v2 := func(keyID string) stored.Value {
		return stored.Value{Provider: encconfig.KMSv2, Name: "new", KeyID: keyID, Wrapped: ciphertext.Message{Format: ciphertext.Envelope}}
	}
	plaintext, v1 := stored.Value{Provider: encconfig.Identity}, stored.Value{Provider: encconfig.KMSv1, Name: "new"}
	for name, c := range map[string]struct {
		upstream  bool
		rewritten *Rewritten
		value     stored.Value
		want      string
	}{
		"plaintext, while it is read":     {false, nil, plaintext, ""},
		"plaintext, after a rewrite":      {false, &Rewritten{}, plaintext, "in plaintext"},
		"another provider":                {false, &Rewritten{}, v1, `under the kms:v1 provider "new"`},
		"the planned key id":              {false, &Rewritten{}, v2("key#envelope,material=1"), ""},
		"another key id":                  {false, &Rewritten{}, v2("key"), "under the key id key"},
		"other material than is reported": {false, &Rewritten{KeyID: "key#envelope,material=2"}, v2("key#envelope"), "under the key id key#envelope"},
		"an envelope, for upstream":       {true, nil, v2("key#envelope"), "in the envelope format, which the upstream plugin cannot read"},
	} {
		counted := tallyOf("secrets", encconfig.KMSv2, encconfig.Identity)
		counted.request.Plan.Stages[0] = plan.Stage{Plugin: plan.PluginComponent{Upstream: c.upstream}, Rules: []plan.RuleSummary{rule}}
		counted.request.Rewritten = c.rewritten
		if got := counted.misfit(encconfig.Secrets, c.value); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
