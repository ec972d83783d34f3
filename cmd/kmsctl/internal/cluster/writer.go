package cluster

import (
	"slices"
	"strings"
)

// A ProviderName is an entry of an EncryptionConfiguration, named as in the prefix
// of the values that it stores: "kms:v2:NAME", "kms:v1:NAME", "aescbc",
// "aesgcm", "secretbox" or "identity". The metrics name no local key.
type ProviderName string

// Identity stores plaintext, as a server does with a resource that its
// configuration does not list.
const Identity ProviderName = "identity"

func providerOfPrefix(prefix string) (ProviderName, bool) {
	if prefix == "" || prefix == string(Identity) {
		return Identity, true
	}
	// A local provider also counts each use under the bare name of its key.
	name, ok := strings.CutPrefix(strings.TrimSuffix(prefix, ":"), "k8s:enc:")
	if !strings.HasPrefix(name, "kms:") {
		name = strings.TrimSuffix(name, ":v1")
	}
	return ProviderName(name), ok
}

// v2Name returns the name of a KMS v2 provider.
func (p ProviderName) v2Name() (string, bool) { return strings.CutPrefix(string(p), "kms:v2:") }

// Evidence is how it is known what a server writes with.
type Evidence string

// The kinds of evidence. The first three prove what the server writes with now.
const (
	ByProbe    Evidence = "probe"    // it encrypted a throw-away object
	ByRewrite  Evidence = "rewrite"  // it rewrote an object, or found it current
	ByCounters Evidence = "counters" // it has written with nothing else under its present configuration
	// ByEarlierWrite is a write under a configuration or key id that may have
	// changed since, or of a resource that the server does not name.
	ByEarlierWrite Evidence = "earlier-write"
	NoEvidence     Evidence = "none"
)

// A Writer is what one server stores one resource with.
type Writer struct {
	Resource  string       `json:"resource"`
	Provider  ProviderName `json:"provider,omitempty"`
	KeyIDHash string       `json:"keyIDHash,omitempty"` // for KMS v2
	Evidence  Evidence     `json:"evidence"`

	// isFirst says that Provider is still the first, even if the key id has moved.
	isFirst bool
	// used are the providers that have stored the resource since the survey before.
	used []ProviderName
	// obstacle is why a throw-away object gave no proof.
	obstacle string
}

// Proven reports whether the server is known to write like this now.
func (w Writer) Proven() bool { return w.Evidence != ByEarlierWrite && w.Evidence != NoEvidence }

// writerByCounters reads what a server writes a resource with from its metrics
// alone. earlier is the same process in an earlier survey, or nil.
//
// Only a restart, which empties the counters, or a reload changes the first provider.
func (m metrics) writerByCounters(resource string, earlier *Server) Writer {
	w := Writer{Resource: resource, Evidence: NoEvidence}
	var before Writer
	unreloaded := earlier != nil && earlier.metrics.reloaded == m.reloaded
	if earlier != nil && m.byResource() {
		w.used = m.providersUsed(earlier.metrics, toStorage, resource, 1)
	}
	if unreloaded {
		before = earlier.writer(resource)
	}
	switch {
	case unreloaded && len(w.used) == 1:
		w.Provider, w.isFirst = w.used[0], true
	case before.isFirst && len(w.used) == 0:
		if name, _ := before.Provider.v2Name(); before.Proven() && before.KeyIDHash == m.reported[name].hash {
			before.used = nil
			return before
		}
		w.Provider, w.isFirst = before.Provider, true
	default:
		if w.Provider, w.isFirst = m.lastWriter(resource); w.Provider == "" {
			return w
		}
	}
	name, v2 := w.Provider.v2Name()
	if v2 {
		w.KeyIDHash = m.written[name].hash
	}
	if w.Evidence = ByEarlierWrite; w.isFirst && (!v2 || w.KeyIDHash == m.reported[name].hash) {
		w.Evidence = ByCounters
	}
	return w
}

// lastWriter returns the provider that last stored a resource, as far as one
// scrape tells, and whether it must still be the first.
func (m metrics) lastWriter(resource string) (p ProviderName, isFirst bool) {
	ever := m.providersUsed(metrics{}, toStorage, resource, 1)
	// Only KMS v2 says when it last wrote.
	sinceReload := slices.DeleteFunc(slices.Clone(ever), func(p ProviderName) bool {
		name, v2 := p.v2Name()
		return v2 && m.written[name].at < m.reloaded
	})
	switch {
	case m.created[resource] && (len(ever) == 0 || slices.Equal(ever, []ProviderName{Identity})):
		return Identity, m.reloaded == 0
	case len(ever) == 1:
		return ever[0], m.byResource() && m.reloaded == 0
	case len(sinceReload) == 1 && len(ever) == m.reloads+1:
		// Each configuration has written with a provider of its own, so the last one has too.
		return sinceReload[0], m.byResource()
	}
	for _, p := range sinceReload {
		if _, v2 := p.v2Name(); v2 && m.reloaded > 0 {
			return p, false
		}
	}
	return "", false
}

// possibleWriters returns providers of which one must be the first for a resource,
// or nil if it may be any. That tells something even where resources are counted together.
func (m metrics) possibleWriters(resource string) []ProviderName {
	if !m.created[resource] || m.reloaded > 0 {
		return nil
	}
	return append(m.providersUsed(metrics{}, toStorage, resource, 1), Identity)
}

// writerByRise reads what a server writes a resource with from the rise of its
// counters across n requests, each of which made its first provider work in
// the given direction. It fails if other traffic hides the answer.
func (m metrics) writerByRise(before metrics, direction, resource string, n int, evidence Evidence) (Writer, bool) {
	used := m.providersUsed(before, direction, resource, n)
	if len(used) > 1 {
		return Writer{}, false
	}
	w := Writer{Resource: resource, Provider: Identity, Evidence: evidence, isFirst: true}
	if len(used) == 1 {
		w.Provider = used[0]
	}
	if name, v2 := w.Provider.v2Name(); v2 && direction == toStorage {
		w.KeyIDHash = m.written[name].hash
	} else if v2 {
		w.KeyIDHash = m.reported[name].hash
	}
	return w, true
}
