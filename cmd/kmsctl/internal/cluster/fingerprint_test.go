package cluster

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func TestDifferences(t *testing.T) {
	t.Parallel()
	const listed = `{"metadata":{"name":"a","resourceVersion":"1"},"spec":{"n":9007199254740993}}`
	for answer, want := range map[string][]string{
		`{"kind":"A","apiVersion":"v1","spec":{ "n": 9007199254740993 },"metadata":{"resourceVersion":"2","name":"a"}}`: nil,
		`{"metadata":{"name":"a","resourceVersion":"2"},"spec":{"n":9007199254740992}}`:                                 {"spec"},
		`{"metadata":{"name":"a","resourceVersion":"2","labels":{}},"status":null}`:                                     {"metadata.labels", "spec", "status"},
	} {
		var before, after object
		if before.read(strings.NewReader(listed)) != nil || after.read(strings.NewReader(answer)) != nil {
			t.Fatalf("cannot read %s", answer)
		}
		if got := before.differences(after); !slices.Equal(got, want) {
			t.Errorf("%s differs in %q, want %q", answer, got, want)
		}
	}
}

func FuzzPage(f *testing.F) {
	f.Add([]byte(`{"kind":"List","metadata":{"continue":"c","remainingItemCount":1},"items":[{"metadata":{"name":"a","resourceVersion":"1"},"data":{}}]}`))
	f.Add([]byte(`{"items":null}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var p page
		if p.read(bytes.NewReader(data)) != nil {
			return
		}
		if err := json.NewDecoder(bytes.NewReader(data)).Decode(new(json.RawMessage)); err != nil && !strings.Contains(err.Error(), "max depth") {
			t.Errorf("accepted a list that is not whole: %v", err)
		}
		for _, o := range p.objects {
			if o.Name == "" || o.ResourceVersion == "" {
				t.Errorf("accepted %+v, which cannot be patched safely", o)
			}
		}
	})
}
