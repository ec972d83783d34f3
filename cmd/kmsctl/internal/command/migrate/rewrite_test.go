package migrate

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestRewritesOnlyWhatIsStale(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 25)
	f.write("current", "value of current")

	got := f.run(t.Context(), "--page-size=10")
	if got.err != nil {
		t.Fatal(got.err)
	}
	must.Contain(t, got.stdout, "25 rewritten, 1 not rewritten", "1 unchanged", "KMS v1", "kmsctl inspect")
	must.Contain(t, got.stderr, "writes secrets with kms:v2:aws\n")
	f.wantStale(0)
	wantTotal(t, f.report(), true, cluster.Tally{Objects: 26, Unchanged: 26})
}

func TestDryRunStoresNothing(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 5)
	wantTotal(t, f.report("--dry-run"), true, cluster.Tally{Objects: 5, Checked: 5})
	must.Contain(t, f.run(t.Context(), "--dry-run").stdout, "nothing was written. 5 of 5")
	f.wantStale(5)
}

func TestOtherWriters(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		times int
		do    func(*fakeAPI)
		want  cluster.Tally
		value string
	}{
		"write":                 {1, func(f *fakeAPI) { f.write("s000", "theirs") }, cluster.Tally{Objects: 1, Concurrent: 1}, "theirs"},
		"write under old key":   {3, func(f *fakeAPI) { f.write("s000", "theirs").stale = true }, cluster.Tally{Objects: 1, Rewritten: 1}, "theirs"},
		"writes that never end": {1000, func(f *fakeAPI) { f.write("s000", "theirs") }, cluster.Tally{Objects: 1, Concurrent: 1}, "theirs"},
		"deletion":              {1, func(f *fakeAPI) { delete(f.secrets, "s000") }, cluster.Tally{Objects: 1, Deleted: 1}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFakeAPI(t, 1)
			f.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
				if isPatch(r, "") && c.times > 0 {
					c.times--
					c.do(f)
				}
				return false
			}
			wantTotal(t, f.report(), true, c.want)
			f.wantStale(0)
			if c.value != "" && f.value("s000") != c.value {
				t.Errorf("the other write was lost: %q", f.value("s000"))
			}
		})
	}
}

func TestDeletedAfterConflict(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if isPatch(r, "") {
			delete(f.secrets, "s000")
			refuse(w, http.StatusConflict, "modified")
		}
		return isPatch(r, "")
	}
	wantTotal(t, f.report(), true, cluster.Tally{Objects: 1, Deleted: 1})
}

func TestLostAnswer(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	f.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
		if isPatch(r, "") && f.patches == 0 {
			r.SetPathValue("name", path.Base(r.URL.Path))
			f.object(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		return false
	}
	wantTotal(t, f.report("--servers", f.URL), true, cluster.Tally{Objects: 1, Concurrent: 1})
	f.wantStale(0)
}

// None of these may pass for a deletion, or for an object that is current.
func TestOneObjectFails(t *testing.T) {
	t.Parallel()
	for want, status := range map[string]metav1.Status{
		"403 Forbidden: denied\\n\\x1b[2J": {Code: 403, Message: "denied\n\x1b[2J"},
		"422":                              {Code: 422},
		"500":                              {Code: 500},
		"409":                              {Code: 409},
		"302":                              {Code: 302},
		"404 Not Found: resource":          {Code: 404, Message: "resource", Details: &metav1.StatusDetails{}},
		"404 Not Found: namespace":         {Code: 404, Message: "namespace", Details: &metav1.StatusDetails{Kind: "namespaces", Name: "s001"}},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			f := newFakeAPI(t, 3)
			f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				if isPatch(r, "s001") {
					w.Header().Set("Location", r.URL.Path)
					answer(w, status)
				}
				return isPatch(r, "s001")
			}
			r := f.report()
			wantTotal(t, r, false, cluster.Tally{Objects: 3, Rewritten: 2, Failed: 1})
			must.Contain(t, fmt.Sprint(r.Failures), "secrets default s001 "+want)
			f.wantStale(1)
		})
	}
}

func TestManyFailuresAreCut(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 25)
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if isPatch(r, "") {
			refuse(w, http.StatusBadRequest, "no")
		}
		return isPatch(r, "")
	}
	must.Contain(t, f.run(t.Context()).stdout, "25 failed:", ": 400 Bad Request: no\n", "and 5 more")
}

func TestAdmissionChanges(t *testing.T) {
	t.Parallel()
	const (
		group = "/apis/admissionregistration.k8s.io/v1"
		rule  = `[{"operations":["UPDATE"],"apiGroups":[""],"resources":["secrets"]}]`
	)
	mutating := func(t *testing.T, resource, item string) *fakeAPI {
		f := newFakeAPI(t, 3)
		f.documents["/apis"] = `{"groups":[{"name":"admissionregistration.k8s.io","versions":[{"version":"v1"}]}]}`
		f.documents[group] = `{"resources":[{"name":"` + resource + `"}]}`
		if item != "" {
			f.documents[group+"/"+resource] = `{"items":[` + item + `]}`
		}
		f.admit = func(s *fakeSecret) {
			if s.Metadata.Name != "s002" {
				s.Value = "changed"
			}
		}
		return f
	}
	for name, c := range map[string][2]string{
		"webhook":    {"mutatingwebhookconfigurations", `{"webhooks":[{"rules":` + rule + `}]}`},
		"policy":     {"mutatingadmissionpolicies", `{"spec":{"matchConstraints":{"resourceRules":` + rule + `}}}`},
		"unreadable": {"mutatingwebhookconfigurations", ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := mutating(t, c[0], c[1])
			r := f.report("--servers", f.URL)
			wantTotal(t, r, false, cluster.Tally{Objects: 3, Rewritten: 1, Failed: 2})
			must.Contain(t, fmt.Sprint(r.Failures), "admission would change its value", "--allow-admission-changes")
			f.wantStale(2)
			wantTotal(t, f.report("--dry-run"), false, cluster.Tally{Objects: 3, Checked: 1, Failed: 2})
			wantTotal(t, f.report("--allow-admission-changes"), true, cluster.Tally{Objects: 3, Rewritten: 2, Unchanged: 1})
		})
	}
	for name, arrange := range map[string]func(*fakeAPI) []string{
		"from a file": func(f *fakeAPI) []string {
			f.documents["/metrics"] += `apiserver_manifest_admission_config_controller_last_config_info{plugin="MutatingAdmissionPolicy"} 1` + "\n"
			return []string{"--servers", f.URL}
		},
		"a server is unread": func(f *fakeAPI) []string {
			delete(f.documents, "/metrics")
			return []string{"--servers", f.URL}
		},
		"there may be more servers": func(*fakeAPI) []string { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			f := mutating(t, "mutatingwebhookconfigurations", "{}")
			wantTotal(t, f.report(arrange(f)...), false, cluster.Tally{Objects: 3, Rewritten: 1, Failed: 2})
			f.wantStale(2)
		})
	}
	t.Run("hidden", func(t *testing.T) {
		f := mutating(t, "mutatingwebhookconfigurations", "{}")
		r := f.report("--concurrency=1", "--servers", f.URL)
		wantTotal(t, r, false, cluster.Tally{Objects: 3, Rewritten: 1, Failed: 2})
		must.Contain(t, fmt.Sprint(r.Failures), "s000 rewritten, but the API server changed its value", "s001 left alone")
		f.wantStale(1)
	})
}

func TestManagedFieldsAreTheServersOwn(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 3)
	for _, name := range []string{"s001", "s002"} {
		f.secrets[name].Metadata.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "old", APIVersion: "gone/v1"}}
	}
	f.admit = func(s *fakeSecret) { s.Metadata.ManagedFields = nil }

	r := f.report("--dry-run", "--concurrency=1")
	wantTotal(t, r, true, cluster.Tally{Objects: 3, Checked: 3})
	wantWarning(t, r, "secrets: the API server would revise metadata.managedFields on 2 of them, such as default/s001")
	r = f.report("--concurrency=1")
	wantTotal(t, r, true, cluster.Tally{Objects: 3, Rewritten: 3})
	wantWarning(t, r, "secrets: the API server revised metadata.managedFields on 2 of them, such as default/s001")
	f.wantStale(0)
	wantWarning(t, f.report(), "")
}
