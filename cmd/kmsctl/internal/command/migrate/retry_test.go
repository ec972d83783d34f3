package migrate

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// A restarting server drops connections, then answers wrongly while unready.
func TestRestart(t *testing.T) {
	t.Parallel()
	for _, code := range []int32{0, 401, 403, 404, 429, 500, 502, 503, 504} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			t.Parallel()
			f := newFakeAPI(t, 4)
			left := 3
			if code == http.StatusForbidden {
				left = 6 // as many as make a ready server believed
			}
			f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				switch {
				case f.patches != 2 || left < 0:
					return false
				case r.URL.Path == "/readyz":
					refuse(w, http.StatusInternalServerError, "starting")
				case !isPatch(r, ""):
					return false
				case left == 0:
					left--
					return false
				case code == 0:
					left--
					panic(http.ErrAbortHandler)
				default:
					left--
					refuse(w, code, "starting")
				}
				return true
			}
			got := f.run(t.Context(), "--concurrency=1")
			must.Contain(t, got.stdout, "4 rewritten, 0 not")
			must.Contain(t, got.stderr, "waiting for the API server")
			f.wantStale(0)
		})
	}
}

func TestGivesUp(t *testing.T) {
	t.Parallel()
	for code, want := range map[int32]string{503: "unavailable after 200ms", 500: "every rewrite has failed for 200ms"} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			f := newFakeAPI(t, 50)
			f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				broken := isPatch(r, "") && f.patches >= 5
				if broken {
					refuse(w, code, "broken")
				}
				return broken
			}
			r := f.report("--retry-for=200ms", "--concurrency=2", "--page-size=4")
			must.Contain(t, r.Error, want, "broken", "again is safe")
			if sum := cluster.Total(r.Resources); sum.Rewritten != 5 || sum.Failed > 4 {
				t.Errorf("got %+v, want 5 rewritten and a prompt end", sum)
			}
		})
	}
}

// A server that is not ready names an unreadable object too, and a smaller page would not help.
func TestRetryForIsWaitedOnce(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 3)
	f.unreadable = []string{"s001"}
	delete(f.documents, "/readyz")
	limits := map[string]bool{}
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/api/v1/secrets" {
			limits[r.FormValue("limit")] = true
		}
		if r.URL.Path == "/readyz" {
			http.Error(w, "[-]etcd failed", http.StatusInternalServerError)
		}
		return r.URL.Path == "/readyz"
	}
	must.Contain(t, f.report("--retry-for=200ms").Error, "unavailable after 200ms", "s001")
	f.change(func() { must.Equal(t, "page sizes tried", len(limits), 1) })
}

func TestRetryAfter(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 20)
	var told time.Time
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if !isPatch(r, "s000") {
			return false
		}
		if !told.IsZero() {
			if waited := time.Since(told); waited < time.Second {
				t.Errorf("retried after %v", waited)
			}
			return false
		}
		told = time.Now()
		w.Header().Set("Retry-After", "1")
		refuse(w, http.StatusTooManyRequests, "slow down")
		return true
	}
	wantTotal(t, f.report(), true, cluster.Tally{Objects: 20, Rewritten: 20})
}

func TestRateLimit(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 30)
	// The burst is 6, so the other 24 patches need 480 ms or more.
	if r := f.report("--qps=50"); r.Seconds < 0.45 || !r.Complete {
		t.Errorf("30 objects at 50 a second: %+v", r)
	}
}

func TestConcurrency(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 12)
	inFlight, most := 0, 0
	full := make(chan struct{})
	f.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
		if !isPatch(r, "") {
			return false
		}
		if inFlight++; inFlight > most {
			if most = inFlight; most == 3 {
				time.AfterFunc(100*time.Millisecond, func() { close(full) })
			}
		}
		f.mu.Unlock()
		select {
		case <-full:
		case <-time.After(time.Minute):
		}
		f.mu.Lock()
		inFlight--
		return false
	}
	wantTotal(t, f.report("--concurrency=3"), true, cluster.Tally{Objects: 12, Rewritten: 12})
	f.change(func() {
		if most != 3 {
			t.Errorf("at most %d patches were in flight, want 3", most)
		}
	})
}

func TestInterruptAndRunAgain(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 40)
	ctx, interrupt := context.WithCancel(t.Context())
	f.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
		if isPatch(r, "s009") {
			interrupt()
		}
		return false
	}
	got := f.run(ctx, "--concurrency=1", "--page-size=7", "--servers", f.URL)
	if !isFailure(got.err) {
		t.Fatalf("got %v, want a failure", got.err)
	}
	must.Contain(t, got.err.Error(), "interrupted")
	must.Contain(t, got.stdout, "10 rewritten, 0 not")
	wantTotal(t, f.report(), true, cluster.Tally{Objects: 40, Rewritten: 30, Unchanged: 10})
}

func TestExpiredToken(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		offers   bool
		times    int
		complete bool
		want     int
	}{
		"another is offered": {true, 1, true, 25},
		"none is offered":    {false, 2, true, 25},
		"for ever":           {false, 1000, false, 10},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFakeAPI(t, 25)
			f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				if c.offers && c.times == 0 && r.URL.Path == "/api/v1/secrets" && r.FormValue("continue") == "" {
					t.Error("the list started again")
				}
				if r.FormValue("continue") != "s009" || c.times == 0 {
					return false
				}
				c.times--
				status := metav1.Status{Code: http.StatusGone}
				if c.offers {
					status.Continue = "s009-newer"
				}
				answer(w, status)
				return true
			}
			wantTotal(t, f.report("--page-size=10"), c.complete, cluster.Tally{Objects: c.want, Rewritten: c.want})
		})
	}
}

func TestListCutShort(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 3)
	cuts := []string{`{"items":[`, `{"items":[{"metadata":{"name":"x","resourceVersion":"1"}}]`, `{"kind":"Status"}`}
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/api/v1/secrets" || len(cuts) == 0 {
			return false
		}
		fmt.Fprint(w, cuts[0])
		cuts = cuts[1:]
		return true
	}
	wantTotal(t, f.report(), true, cluster.Tally{Objects: 3, Rewritten: 3})
}

func TestListFails(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 25)
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if r.FormValue("continue") != "" {
			refuse(w, http.StatusInternalServerError, "no matching prefix found")
		}
		return r.FormValue("continue") != ""
	}
	r := f.report("--page-size=10")
	wantTotal(t, r, false, cluster.Tally{Objects: 10, Rewritten: 10})
	must.Contain(t, r.Error, "no matching prefix found", "keep its provider configured")
}
