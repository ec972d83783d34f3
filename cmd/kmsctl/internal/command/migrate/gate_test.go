package migrate

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

const requireA = "--require-key-id=key-a"

func lease(host, renewed string) string {
	return fmt.Sprintf(`{"metadata":{"name":%q,"labels":{"kubernetes.io/hostname":%[1]q}},"spec":{"renewTime":"2026-01-01T00:%s.000000Z"}}`, host, renewed)
}

func TestFirstProvider(t *testing.T) {
	t.Parallel()
	for first, want := range map[string]string{
		kmsPrefix:             "",
		"":                    "writes secrets with identity (plaintext)",
		uncovered:             "writes secrets with identity (plaintext)",
		"k8s:enc:aescbc:v1:":  "writes secrets with aescbc;",
		"k8s:enc:kms:v1:old:": "writes secrets with kms:v1:old; KMS v1 has no key id",
		"k8s:enc:kms:v2:old:": "writes secrets with kms:v2:old",
	} {
		for _, mode := range []string{"", "unlabelled", "no create", "no delete", "no create, unlabelled"} {
			t.Run(first+mode, func(t *testing.T) {
				t.Parallel()
				f := newFakeAPI(t, 5)
				f.first, f.unlabelled = first, strings.Contains(mode, "unlabelled")
				spoiled := 0
				for _, verb := range []string{"create", "delete"} {
					if strings.Contains(mode, "no "+verb) {
						f.denied, spoiled = []string{verb}, 1
					}
				}
				r := f.report(requireA)
				if want == "" {
					wantTotal(t, r, true, cluster.Tally{Objects: 5, Rewritten: 5})
				} else {
					wantTotal(t, r, false, cluster.Tally{Objects: spoiled, Rewritten: spoiled})
					must.Contain(t, r.Error, "--require-key-id does not hold", want)
					f.wantStale(5 - spoiled)
				}
				f.change(func() {
					if f.probeStored || (f.probes == 0) != (spoiled == 1) {
						t.Errorf("%d probes, and one is left: %t", f.probes, f.probeStored)
					}
				})
			})
		}
	}
}

func TestPlaintextIsWarnedOf(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	f.first = ""
	wantWarning(t, f.report(), "stores secrets as plaintext")
}

func TestSeedUnderEarlierKeyID(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 2)
	f.seedHash = cluster.Hash("key-old")
	must.Contain(t, f.report(requireA).Error, "writes secrets with kms:v2:aws under sha256:")
	f.wantStale(2)
}

func TestDryRunGoesByCounters(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 2)
	f.first = ""
	r := f.report(requireA, "--dry-run")
	wantTotal(t, r, false, cluster.Tally{Objects: 2, Checked: 2})
	must.Contain(t, r.Error, "is idle", "A dry run writes nothing")
	must.Contain(t, fmt.Sprint(r.Unproven), f.URL)
	must.Contain(t, f.run(t.Context(), requireA, "--dry-run").stdout, "NOT PROVEN that 1 of them")

	f.change(f.encrypt)
	must.Contain(t, f.report(requireA, "--dry-run").Error, "identity (plaintext)")

	// After a reload, the counters are of a configuration that is gone.
	f.change(func() {
		f.first = kmsPrefix
		f.documents["/metrics"] += reloadMetric + `{status="success"} 2000` + "\n"
	})
	wantTotal(t, f.report(requireA, "--dry-run"), false, cluster.Tally{Objects: 2, Checked: 2})
	f.change(func() {
		if f.probes > 0 {
			t.Error("a dry run wrote")
		}
	})
	wantTotal(t, f.report(requireA), true, cluster.Tally{Objects: 2, Rewritten: 2})
}

// Where resources are counted together, the counters cannot prove a provider, but can rule it out.
func TestDryRunOnAnOlderRelease(t *testing.T) {
	t.Parallel()
	const ruledOut = "has never written with a KMS v2 provider"
	for first, why := range map[string]string{kmsPrefix: "not proven", "k8s:enc:aescbc:v1:": ruledOut, "k8s:enc:kms:v1:old:": ruledOut} {
		f := newFakeAPI(t, 1)
		f.first, f.unlabelled = first, true
		f.change(f.encrypt)
		f.documents["/metrics"] += `apiserver_request_total{code="201",resource="secrets"} 1` + "\n"
		must.Contain(t, f.report(requireA, "--dry-run").Error, why)
	}
}

func TestDryRunPassesOnProof(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	f.change(f.encrypt)
	wantTotal(t, f.report(requireA, "--dry-run"), true, cluster.Tally{Objects: 1, Checked: 1})
}

func TestAServerThatHasStoppedIsMissed(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	f.documents[leasesPath] = `{"items":[` + lease("a", "10:00") + "," + lease("b", "05:00") + `]}`
	must.Contain(t, f.report(requireA).Error, "the API server on b, which stopped at 2026-01-01T00:05:00Z", "Nothing was rewritten")
	r := f.report(requireA, "--servers", f.URL)
	wantTotal(t, r, true, cluster.Tally{Objects: 1, Rewritten: 1})
	wantWarning(t, r, "not checked: the API server on b")

	for nodes, passes := range map[string]bool{
		`{"metadata":{"name":"a.ec2.internal"}},{"metadata":{"name":"b.ec2.internal"}}`: false,
		`{"metadata":{"name":"a.ec2.internal"}}`:                                        true,
	} {
		f.change(func() { f.documents["/api/v1/nodes"] = `{"items":[` + nodes + `]}` })
		must.Equal(t, "complete with the Nodes "+nodes, f.report(requireA).Complete, passes)
	}
}

func TestAPodThatWasReplacedIsLetGo(t *testing.T) {
	t.Parallel()
	pod := func(name, created, renewed string) string {
		return strings.Replace(lease(name, renewed), `"labels"`, `"creationTimestamp":"2026-01-01T00:`+created+`Z","labels"`, 1)
	}
	stopped := pod("kube-apiserver-6d8f7b9c4-x7k2p", "01:00", "20:00")
	for created, passes := range map[string]bool{"00:00": false, "19:00": true} {
		f := newFakeAPI(t, 1)
		f.documents[leasesPath] = `{"items":[` + stopped + "," + pod("kube-apiserver-79c5bd6f8-h2j4l", created, "30:00") + `]}`
		must.Equal(t, "complete beside a pod from "+created, f.report(requireA).Complete, passes)
	}
}

func TestNoObjectAndNoProbeProvesNothing(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 0)
	f.denied = []string{"create"}
	must.Contain(t, f.report(requireA).Error, "not proven", "the right to create secrets in kube-system")
}

func TestSuffixIsNamed(t *testing.T) {
	t.Parallel()
	const key = "arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab"
	for _, c := range []struct{ has, wanted, want string }{
		{"#envelope", "", `it has "envelope"`},
		{"", "#envelope,suffix=2", `it lacks "envelope" and lacks "suffix=2"`},
		{"#suffix=pod", "#suffix=2", `it has "suffix=pod" and lacks "suffix=2"`},
		{"#recovery=0123", "", "adds the suffix recovery=...;"},
		{"#kek=annotated", "", `it has "kek=annotated"`},
	} {
		f := newFakeAPI(t, 1)
		f.documents["/metrics"] = metricsText(1, key+c.has)
		f.documents["/api/v1/namespaces/kube-system/pods"] = `{"items":[{"metadata":{"annotations":{"aws-encryption-provider/key-id":"` + key + `#kek=annotated"}},
			"spec":{"containers":[{"args":["--key=` + key + `","--recovery-recipients-file=/r","--key-id-suffix","pod"]}]}}]}`
		must.Contain(t, f.report("--require-key-id", key+c.wanted).Error, c.want)
	}
}

func TestWait(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{nil, {"--require-key-id=key-b"}} {
		t.Run(fmt.Sprint(args), func(t *testing.T) {
			t.Parallel()
			f, behind := newFakeAPI(t, 2), newFakeAPI(t, 0)
			f.documents["/metrics"], behind.documents["/metrics"] = metricsText(1, "key-b"), metricsText(2, "key-a")
			args = append(args, "--servers", f.URL+","+behind.URL)
			must.Contain(t, f.report(append(args, "--wait=1ms")...).Error, "Nothing was rewritten")
			f.wantStale(2)

			looks := 0
			behind.change(func() {
				behind.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
					if r.URL.Path == "/readyz" {
						if looks++; looks == 2 {
							behind.documents["/metrics"] = metricsText(2, "key-a", "key-b")
						}
					}
					return false
				}
			})
			wantTotal(t, f.report(append(args, "--wait=5m")...), true, cluster.Tally{Objects: 2, Rewritten: 2})
		})
	}
}

func TestServerThatGoesUnseen(t *testing.T) {
	t.Parallel()
	const twoEndpoints = `{"ports":[{"port":%s}],"endpoints":[{"addresses":["127.0.0.1"]},{"addresses":["127.0.0.1"]}]}`
	port := func(f *fakeAPI) string { return f.URL[strings.LastIndex(f.URL, ":")+1:] }
	for name, c := range map[string]struct {
		arrange func(f, other *fakeAPI) []string
		want    string
	}{
		"left out of --servers": {func(f, other *fakeAPI) []string {
			f.documents[endpointsPath] = fmt.Sprintf(twoEndpoints, port(other))
			return []string{"--servers", f.URL}
		}, "only 1 of 2"},
		"known only by its lease": {func(f, _ *fakeAPI) []string {
			f.documents[leasesPath] = `{"items":[` + lease("a", "10:00") + "," + lease("b", "09:55") + "," + lease("stopped", "05:00") + `]}`
			return nil
		}, "only 1 of 2"},
		"the one that takes the rewrites": {func(f, other *fakeAPI) []string {
			f.first = ""
			return []string{"--servers", other.URL}
		}, "identity"},
		"unreadable behind a load balancer": {func(f, _ *fakeAPI) []string {
			scrapes := 0
			f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				if r.URL.Path == "/metrics" {
					if scrapes++; scrapes == 2 {
						refuse(w, http.StatusForbidden, "no")
						return true
					}
				}
				return false
			}
			return nil
		}, "could not read every API server"},
		"drops out of the list": {func(f, other *fakeAPI) []string {
			f.documents[endpointsPath] = fmt.Sprintf(twoEndpoints, port(other))
			f.admit = func(*fakeSecret) { delete(f.documents, endpointsPath) }
			return nil
		}, "only 1 of 2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, other := newFakeAPI(t, 1), newFakeAPI(t, 0)
			other.documents["/metrics"] = metricsText(2, "key-a")
			must.Contain(t, f.report(append(c.arrange(f, other), requireA)...).Error, "--require-key-id does not hold", c.want)
		})
	}
}

func TestProviderChangesDuringRun(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 3000)
	f.admit = func(*fakeSecret) { f.first = "" }
	r := f.report(requireA, "--qps=20", "--concurrency=1")
	must.Contain(t, r.Error, "changed during the run", "identity (plaintext)")
}

// One object that cannot be decrypted keeps every restarted server in this state.
func TestProviderChangesOnAServerWithoutCaches(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 600)
	f.admit = func(*fakeSecret) { f.first = "" }
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/readyz" {
			http.Error(w, "[-]informer-sync failed: reason withheld", http.StatusInternalServerError)
		}
		return r.URL.Path == "/readyz"
	}
	r := f.report(requireA, "--qps=20", "--concurrency=1")
	must.Contain(t, r.Error, "changed during the run", "identity (plaintext)")
}

func TestRoom(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 100)
	f.etcdSize = 1000 << 10
	for _, args := range [][]string{{"--dry-run"}, nil} {
		r := f.report(append(args, "--etcd-quota=1MiB")...)
		must.Contain(t, r.Error, "etcd holds 1000 KiB of a quota of 1.0 MiB", "defragment", "Nothing was rewritten")
	}
	f.wantStale(100)
	must.Contain(t, f.run(t.Context(), "--dry-run").stdout, "of a quota of 2.0 GiB")
	wantTotal(t, f.report("--etcd-quota", " '2 Mi'"), true, cluster.Tally{Objects: 100, Rewritten: 100})

	f.change(func() { f.etcdSize = 3 << 30 })
	wantWarning(t, f.report(), "give --etcd-quota")
}

func TestStopsWhenEtcdIsFull(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 20)
	refused := 0
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		full := isPatch(r, "") && f.patches == 3
		if full {
			refused++
			refuse(w, http.StatusInternalServerError, "etcdserver: mvcc: database space exceeded")
		}
		return full
	}
	must.Contain(t, f.report("--concurrency=1").Error, "out of space", "etcdctl defrag", "alarm disarm")
	f.change(func() {
		if refused != 1 {
			t.Errorf("%d writes were sent to a full etcd", refused)
		}
	})
}

// Such objects keep a restarted server unready for good.
func TestUndecryptableObjects(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"--page-size=1"}, {requireA}, {"-n", "default", "--page-size=7"}} {
		f := newFakeAPI(t, 30)
		f.unreadable = []string{"s000", "s013", "s014", "s029"}
		f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/readyz" {
				http.Error(w, "[+]ping ok\n[-]informer-sync failed: reason withheld", http.StatusInternalServerError)
			}
			return r.URL.Path == "/readyz"
		}
		r := f.report(args...)
		wantTotal(t, r, false, cluster.Tally{Objects: 30, Rewritten: 26, Failed: 4})
		must.Contain(t, fmt.Sprint(r.Failures), "default s013 the API server cannot decrypt it", "no matching prefix")
	}
}

func TestRefusalIsNotAnOutage(t *testing.T) {
	t.Parallel()
	for _, code := range []int32{422, 429, 500, 503} {
		f := newFakeAPI(t, 6)
		f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			denied := isPatch(r, "") && !isPatch(r, "s005")
			if denied {
				time.Sleep(2 * time.Millisecond) // longer than --retry-for
				refuse(w, code, `admission webhook "policy.example.com" denied the request: no`)
			}
			return denied
		}
		r := f.report("--concurrency=1", "--retry-for=1ms")
		wantTotal(t, r, false, cluster.Tally{Objects: 6, Rewritten: 1, Failed: 5})
	}
}
