package healthz

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
)

type fixed keyring.Health

func (f fixed) Health() keyring.Health { return keyring.Health(f) }

func TestProbeTable(t *testing.T) {
	failing := func(state keyring.State) Key { return fixed{State: state, Reason: errors.New("AWS's words")} }
	working := fixed{State: keyring.OK, CanEncrypt: true}
	for _, c := range []struct {
		keys            []Key
		healthz, readyz int
	}{
		{[]Key{failing(keyring.Starting)}, 500, 503},
		{[]Key{failing(keyring.Unreachable)}, 500, 503},
		{[]Key{working}, 200, 200},
		{[]Key{fixed{State: keyring.Replica, CanEncrypt: true}}, 200, 200},
		{[]Key{fixed{State: keyring.Outage, Reason: errors.New("down"), CanEncrypt: true}}, 200, 200},
		{[]Key{failing(keyring.Outage)}, 200, 503},
		{[]Key{failing(keyring.GraceExpired)}, 200, 503},
		{[]Key{failing(keyring.Denied)}, 500, 503},
		{[]Key{failing(keyring.Revoked)}, 500, 503},
		{[]Key{failing(keyring.Revoked), working}, 200, 503},
		{[]Key{failing(keyring.Revoked), failing(keyring.Denied)}, 500, 503},
	} {
		handler := Handler(Options{Keys: c.keys, HealthzPath: "/deep/", LivezPath: "/livez", Metrics: prometheus.NewRegistry()})
		for path, want := range map[string]int{"/livez": 200, "/deep/": c.healthz, "/deep/er": c.healthz, "/readyz": c.readyz} {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
			body := w.Body.String()
			if w.Code != want || (body == "OK") != (want == 200) || strings.Contains(body, "AWS") ||
				want != 200 && !strings.Contains(body, string(c.keys[0].Health().State)) {
				t.Errorf("%v %s: got %d %q, want %d", c.keys, path, w.Code, body, want)
			}
		}
	}
}

func TestOneStalledProberFailsLiveness(t *testing.T) {
	keys := []Key{fixed{State: keyring.OK, CanEncrypt: true}, fixed{State: keyring.Outage, Stalled: true}}
	handler := Handler(Options{Keys: keys, HealthzPath: "/healthz", LivezPath: "/livez", Metrics: prometheus.NewRegistry()})
	for _, path := range []string{"/livez", "/healthz", "/readyz"} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		if w.Code < 500 || !strings.Contains(w.Body.String(), "key 2: outage, but its prober has stopped") {
			t.Errorf("%s: got %d %q", path, w.Code, w.Body)
		}
	}
}
