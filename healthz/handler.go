// Package healthz answers HTTP probes and serves the metrics. The port is
// open to the network, so bodies carry the names of states and nothing of
// AWS's, and no request ever reaches KMS.
package healthz

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
)

const maxScrapes = 8

// Key is what the probes need of a keyring.Keyring.
type Key interface {
	Health() keyring.Health
}

// Options configure Handler.
type Options struct {
	Keys        []Key
	HealthzPath string
	LivezPath   string
	Metrics     prometheus.Gatherer
}

// Handler serves the two given paths, /readyz and /metrics. A given path that
// ends in a slash also serves all below it.
func Handler(opts Options) http.Handler {
	metrics := promhttp.HandlerFor(opts.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, DisableCompression: true})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		below := func(path string) bool { return strings.HasSuffix(path, "/") && strings.HasPrefix(r.URL.Path, path) }
		switch path := r.URL.Path; {
		case path == opts.LivezPath:
			alive(w, opts.Keys)
		case path == opts.HealthzPath:
			healthy(w, opts.Keys)
		case path == "/readyz":
			ready(w, opts.Keys)
		case path == "/metrics":
			metrics.ServeHTTP(w, r)
		case below(opts.LivezPath):
			alive(w, opts.Keys)
		case below(opts.HealthzPath):
			healthy(w, opts.Keys)
		default:
			http.NotFound(w, r)
		}
	})
}

// alive fails only if a key's prober has stopped, which a restart cures.
func alive(w http.ResponseWriter, keys []Key) {
	if states, passing := listStates(keys, isProbed); passing < len(keys) {
		http.Error(w, states, http.StatusInternalServerError)
		return
	}
	ok(w)
}

func isProbed(h keyring.Health) bool { return !h.Stalled }

// healthy fails if alive does or no key works, but never in an outage that began after
// start: manifests use it for liveness, and a restart would lose the caches.
func healthy(w http.ResponseWriter, keys []Key) {
	states, passing := listStates(keys, func(h keyring.Health) bool {
		return h.Reason == nil || h.State == keyring.Outage || h.State == keyring.GraceExpired
	})
	if _, probed := listStates(keys, isProbed); passing == 0 || probed < len(keys) {
		http.Error(w, states, http.StatusInternalServerError)
		return
	}
	ok(w)
}

// ready fails if any key cannot encrypt.
func ready(w http.ResponseWriter, keys []Key) {
	states, passing := listStates(keys, func(h keyring.Health) bool { return h.CanEncrypt })
	if passing == 0 || passing < len(keys) {
		http.Error(w, states, http.StatusServiceUnavailable)
		return
	}
	ok(w)
}

// listStates returns one line for each key, and counts those that pass.
func listStates(keys []Key, passes func(keyring.Health) bool) (states string, passing int) {
	lines := make([]string, len(keys))
	for i, key := range keys {
		h := key.Health()
		lines[i] = fmt.Sprintf("key %d: %s", i+1, h.State)
		if h.Stalled {
			lines[i] += ", but its prober has stopped"
		}
		if passes(h) {
			passing++
		}
	}
	return strings.Join(lines, "\n"), passing
}

func ok(w http.ResponseWriter) { _, _ = io.WriteString(w, "OK") }
