package cluster

import (
	"context"
	"fmt"
	"slices"
)

// A Server is what one kube-apiserver says of its encryption. Its JSON names are a promise.
type Server struct {
	Address      string   `json:"address"`
	Ready        bool     `json:"ready"`
	FailedChecks []string `json:"failedChecks,omitempty"` // of /readyz
	// Providers are those that its metrics show, in no order that matters.
	Providers []ProviderName `json:"providers"`
	// KeyIDHashes has the latest key id of each KMS v2 provider, by its name.
	KeyIDHashes map[string]string `json:"keyIDHashes"`
	// ConfigHash is the hash of the encryption configuration, from Kubernetes 1.34.
	ConfigHash string   `json:"configHash,omitempty"`
	Writers    []Writer `json:"writers"`

	client    *client
	readiness readiness
	metrics   metrics
	hostname  string // from its lease
}

func (s *Server) scrape(ctx context.Context) (metrics, error) {
	var m metrics
	if err := s.client.once(ctx, request{path: "/metrics", read: m.read}); err != nil {
		return m, fmt.Errorf("%s/metrics: %w", s.Address, err)
	}
	return m, nil
}

func (s *Server) setMetrics(m metrics) {
	s.metrics, s.ConfigHash, s.KeyIDHashes, s.Providers = m, m.configHash, map[string]string{}, []ProviderName{}
	for name, use := range m.reported {
		s.KeyIDHashes[name] = use.hash
		s.Providers = append(s.Providers, ProviderName("kms:v2:"+name))
	}
	for t := range m.transforms {
		if _, v2 := t.provider.v2Name(); !v2 && !slices.Contains(s.Providers, t.provider) {
			s.Providers = append(s.Providers, t.provider)
		}
	}
	slices.Sort(s.Providers)
}

func (s *Server) writer(resource string) Writer {
	for _, w := range s.Writers {
		if w.Resource == resource {
			return w
		}
	}
	return Writer{Resource: resource, Evidence: NoEvidence}
}

func (s *Server) setWriter(w Writer) {
	for i, old := range s.Writers {
		if old.Resource == w.Resource {
			w.used = old.used
			s.Writers[i] = w
		}
	}
}

// observeWriter scrapes the server after n requests that made its first provider work,
// and keeps what they show. If they show nothing, the writer stays unproven.
func (s *Server) observeWriter(ctx context.Context, before metrics, direction string, res Resource, n int, evidence Evidence) {
	after, err := s.scrape(ctx)
	if err != nil || !after.sameProcess(s.metrics) || after.reloaded != s.metrics.reloaded {
		return
	}
	if w, ok := after.writerByRise(before, direction, res.String(), n, evidence); ok {
		s.setWriter(w)
	}
	s.setMetrics(after)
}

// Unready says why the server is not known to be ready, or is empty.
func (s *Server) Unready() string {
	switch {
	case s.Ready:
		return ""
	case s.readiness.hidden:
		return s.Address + " does not show this user whether it is ready; allow get on /readyz"
	case s.readiness.lacksOnlyCaches():
		return s.Address + " is not ready, since it cannot fill its caches; if that lasts, it cannot decrypt some object, which 'kmsctl doctor' on its node will name. " + unsafeDeletion
	case len(s.FailedChecks) > 0:
		return fmt.Sprintf("%s is not ready: it fails the checks %s of /readyz", s.Address, FirstFew(s.FailedChecks))
	}
	return s.Address + " is not ready; see its /readyz?verbose"
}
