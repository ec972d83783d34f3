package node

import (
	"encoding/json"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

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
			rule := plan.Rule{Resources: []string{entry}, Providers: []plan.Provider{{Kind: plan.KMSv2}}, Affected: true}
			counted := tallyOf(plan.Stage{Prove: true, Rules: []plan.Rule{rule}})
			counted.count(etcd.Record{Key: c.key, Value: c.value})
			if len(counted.verdict(nil).Obstacles) > 0 {
				got = append(got, entry)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: it stops a stage with the rules %q, want %q", name, got, c.want)
		}
	}
}

func tallyOf(stage plan.Stage) *tally {
	return &tally{Store: &locate.Store{Prefix: stored.NewPrefix(stored.DefaultPrefix)},
		request: Request{Plan: &plan.Plan{Stages: []plan.Stage{stage}}}, misfits: map[string][]string{}}
}

func TestAnEncryptedResourceThatHasNoRuleStopsAStage(t *testing.T) {
	for _, c := range []struct {
		key   string
		cause opener.Cause
		want  int
	}{
		{"/registry/configmaps/a/b", opener.UnknownProvider, 1},
		{"/registry/configmaps/a/b", opener.Damaged, 0},
		{"/registry/tenant/secrets/a/b", opener.UnknownProvider, 0},
	} {
		found := tallyOf(plan.Stage{}).verdict([]opener.Unreadable{{Key: c.key, Failure: opener.Failure{Cause: c.cause}}})
		if len(found.Obstacles) != c.want {
			t.Errorf("%+v: got %q", c, found.Obstacles)
		}
	}
}
