package cluster

import (
	"fmt"
	"maps"
	"strings"
	"testing"
)

func reported(provider, hash string, at int) string {
	return fmt.Sprintf("%s{key_id_hash=%q,provider_name=%q} %d\n", statusMetric, hash, provider, at)
}

func written(hash string, at int) string {
	return fmt.Sprintf("%s{key_id_hash=%q,provider_name=\"aws\",transformation_type=\"to_storage\"} %d\n", keyUseMetric, hash, at)
}

func stored(resource, prefix string) string {
	return fmt.Sprintf("%s{resource=%q,transformation_type=\"to_storage\",transformer_prefix=%q} 1\n", transformMetric, resource, prefix)
}

func serverWith(text string) (*Server, error) {
	var m metrics
	err := m.read(strings.NewReader(text))
	s := &Server{}
	s.setMetrics(m)
	return s, err
}

func TestRemovedProviderIsForgotten(t *testing.T) {
	t.Parallel()
	s, err := serverWith(reported("aws", "a", 1000) + reported("removed", "x", 500))
	if want := map[string]string{"aws": "a"}; err != nil || !maps.Equal(s.KeyIDHashes, want) {
		t.Errorf("got %v, %v; want %v", s.KeyIDHashes, err, want)
	}
}

func TestWriterByCounters(t *testing.T) {
	t.Parallel()
	const kms, prefix = "kms:v2:aws", "k8s:enc:kms:v2:aws:"
	reload := reloadMetric + `{status="success"} 900` + "\n" + reloadsMetric + `{status="success"} 1` + "\n"
	created := requestMetric + `{code="201",resource="secrets",verb="POST"} 1` + "\n"
	for name, c := range map[string]struct {
		text     string
		provider ProviderName
		evidence Evidence
	}{
		"idle":                       {"", "", NoEvidence},
		"wrote":                      {stored("secrets", prefix) + written("a", 800), kms, ByCounters},
		"wrote another resource":     {stored("configmaps", prefix) + written("a", 800), "", NoEvidence},
		"wrote under an earlier id":  {stored("secrets", prefix) + written("old", 800), kms, ByEarlierWrite},
		"does not name the resource": {stored("", prefix) + written("a", 800), kms, ByEarlierWrite},
		"local key":                  {stored("secrets", "k8s:enc:aescbc:v1:") + stored("secrets", "key1:"), "aescbc", ByCounters},
		"identity":                   {stored("secrets", ""), Identity, ByCounters},
		"resource not listed":        {created + stored("configmaps", prefix), Identity, ByCounters},
		"reloaded, then idle":        {reload + stored("secrets", ""), Identity, ByEarlierWrite},
		"reloaded to KMS":            {reload + stored("secrets", "") + stored("secrets", prefix) + written("a", 950), kms, ByEarlierWrite},
		"reloaded from KMS":          {reload + stored("secrets", "") + stored("secrets", prefix) + written("a", 800), Identity, ByCounters},
		"reloaded there and back":    {strings.Replace(reload, "} 1", "} 2", 1) + stored("secrets", "") + stored("secrets", prefix) + written("a", 800), "", NoEvidence},
		"old release, all plaintext": {created + stored("", ""), Identity, ByCounters},
	} {
		s, err := serverWith(reported("aws", "a", 1000) + c.text)
		if w := s.metrics.writerByCounters("secrets", nil); err != nil || w.Provider != c.provider || w.Evidence != c.evidence {
			t.Errorf("%s: got %+v, %v; want %s by %s", name, w, err, c.provider, c.evidence)
		}
	}
}

func FuzzMetrics(f *testing.F) {
	f.Add(reported("aws", "a", 1) + written("b", 1) + stored("secrets", "k8s:enc:kms:v2:aws:") + configMetric + `{hash="h"} 1`)
	f.Fuzz(func(t *testing.T, text string) {
		server, _ := serverWith(text)
		server.Writers = []Writer{server.metrics.writerByCounters("secrets", nil)}
		var s Survey
		if shown := fmt.Sprint(s.DescribeKeyIDs(server), s.DescribeWriters(server)); strings.ContainsAny(shown, "\n\x1b") {
			t.Errorf("%q holds control characters", shown)
		}
	})
}
