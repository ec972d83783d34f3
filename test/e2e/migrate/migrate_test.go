//go:build e2e

package migrate_test

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// A scene is a namespace of 20 plaintext Secrets, s-0 and onwards, on a server
// that now encrypts.
type scene struct {
	api       *rig.APIServer
	namespace string
	secrets   rig.Secrets
}

func (s scene) flag() string { return "--namespace=" + s.namespace }

func (s scene) wantMigrated() {
	s.api.WantSecrets(s.secrets)
	s.api.Etcd.WantEncrypted(s.api.Providers[0].Prefix(), s.secrets)
}

func TestMigrate(t *testing.T) { rig.EachCurrentRelease(t, testMigrate) }

func testMigrate(t *testing.T, version string) {
	kms := rig.StartKMS(t)
	p := rig.KMSv2("aws", rig.StartPlugin(t, rig.PluginOptions{Key: kms.CreateKey(region), Endpoint: kms.URL()}).Socket)
	api := rig.StartAPIServer(t, rig.APIServerOptions{
		Version:   version,
		Resources: []string{"*.*"},
		Users:     []rig.User{{Name: "operator"}},
		Args:      []string{"--authorization-mode=RBAC", "--disable-admission-plugins=DefaultTolerationSeconds"},
	})
	cases := []struct {
		namespace string
		run       func(*testing.T, scene)
	}{
		{"other-writers", otherWriters},
		{"interruption", interruption},
		{"least-privilege", leastPrivilege},
		{"webhook", mutatingWebhook},
		{"restart", restartThenExpiry},
	}
	scenes := map[string]scene{}
	for _, c := range cases {
		must.Do(t, api.CreateNamespace(c.namespace))
		scenes[c.namespace] = scene{api, c.namespace, api.Fill(c.namespace+"/s", 20)}
	}
	createOddObjects(t, api)
	createOtherKinds(t, api)
	createOutdatedObjects(t, api)
	before := readOddObjects(t, api)
	api.Providers, api.Args = []rig.Provider{p, rig.Identity()}, api.Args[:1]
	api.Restart()

	// The rig fails the test that started a program, so these are not subtests.
	wantContentKept(t, api, p, before)
	for _, c := range cases {
		t.Log(c.namespace)
		c.run(t, scenes[c.namespace])
	}
	wantManagedFieldsRevised(t, api)
	wantPodLeftAlone(t, api)
	wantEverythingMoved(t, api, p)
}

func otherWriters(t *testing.T, s scene) {
	written, deleted, replaced := s.namespace+"/s-1", s.namespace+"/s-2", s.namespace+"/s-3"
	var done sync.Map
	kubeconfig := intercept(t, s.api, func(r *http.Request) {
		name := s.namespace + "/" + path.Base(r.URL.Path)
		if _, again := done.LoadOrStore(name, true); again {
			return
		}
		var err error
		switch name {
		case written:
			err = s.api.UpdateSecret(name, "written meanwhile")
		case deleted:
			err = s.api.DeleteSecret(name)
		case replaced:
			err = errors.Join(s.api.DeleteSecret(name), s.api.CreateSecret(name, "created again"))
		}
		if err != nil {
			t.Error(err)
		}
	}, nil)
	migrate(t, 0, kubeconfig, s.flag()).want(t, counts{Objects: 20, Rewritten: 17, Concurrent: 2, Deleted: 1})

	s.secrets[written], s.secrets[replaced] = "written meanwhile", "created again"
	delete(s.secrets, deleted)
	s.wantMigrated()
	if _, err := s.api.GetSecret(deleted); rig.StatusCode(err) != http.StatusNotFound {
		t.Errorf("the deleted Secret is back: %v", err)
	}
}

// pauseAt starts kmsctl migrate, one object at a time, and returns when its nth
// patch is about to reach the server. resume lets it go on.
func pauseAt(t *testing.T, s scene, n int32, after func(*http.Response), args ...string) (run *rig.Process, resume func()) {
	var patches atomic.Int32
	proceed := make(chan struct{})
	kubeconfig := intercept(t, s.api, func(r *http.Request) {
		if r.Method == http.MethodPatch && !r.URL.Query().Has("dryRun") && patches.Add(1) >= n {
			<-proceed
		}
	}, after)
	resume = sync.OnceFunc(func() { close(proceed) })
	t.Cleanup(resume)
	run = rig.StartProcess(t, kmsctl(t, append([]string{"migrate", "--kubeconfig", kubeconfig, s.flag(), "--concurrency=1"}, args...)...))
	run.Await("the patch to pause at", func() error {
		if patches.Load() < n {
			return fmt.Errorf("%d patches so far", patches.Load())
		}
		return nil
	})
	return run, resume
}

func interruption(t *testing.T, s scene) {
	run, _ := pauseAt(t, s, 8, nil)
	run.Signal(os.Interrupt)
	if code := run.Wait(); code != 1 {
		t.Fatalf("exit status %d after an interruption, want 1", code)
	}
	must.Contain(t, run.Log(), "7 rewritten, 0 not rewritten")
	must.Contain(t, run.Log(), "interrupted")
	s.api.WantSecrets(s.secrets)

	migrate(t, 0, s.api.Kubeconfig, s.flag()).want(t, counts{Objects: 20, Rewritten: 13, Unchanged: 7})
	s.wantMigrated()
}

// restartThenExpiry kills the server in mid-run, and compacts etcd while it is
// down, so that the list's token has expired when it is back.
func restartThenExpiry(t *testing.T, s scene) {
	var expired atomic.Bool
	run, resume := pauseAt(t, s, 3, func(r *http.Response) {
		if r.StatusCode == http.StatusGone {
			expired.Store(true)
		}
	}, "--page-size=3")
	s.api.Kill()
	resume()
	run.WaitLog("waiting for the API server")
	compact(t, s.api.Etcd)
	s.api.Start()

	if code := run.Wait(); code != 0 || !expired.Load() {
		t.Fatalf("exit status %d; a token expired: %t", code, expired.Load())
	}
	must.Contain(t, run.Log(), "20 rewritten, 0 not rewritten")
	s.wantMigrated()
}

// leastPrivilege runs with the role that docs/by-hand.md gives.
func leastPrivilege(t *testing.T, s scene) {
	kubeconfig := s.api.KubeconfigFor("operator")
	run := kmsctl(t, "migrate", "--kubeconfig", kubeconfig, s.flag(), "--servers", s.api.URL)
	must.Contain(t, wantExit(t, run.Run(t), 2).Stderr, "may not list or get or patch secrets")

	_, role, _ := strings.Cut(must.ReadFile(t, rig.Root(t), "docs", "by-hand.md"), "```yaml\n")
	role, _, _ = strings.Cut(role, "```")
	kubectl(t, s.api, role, "create", "-f", "-")
	kubectl(t, s.api, "", "create", "clusterrolebinding", "kmsctl-migrate", "--clusterrole=kmsctl-migrate", "--user=operator")
	rig.Eventually(t, "the role to take effect", func() error {
		if result := kmsctl(t, "migrate", "--kubeconfig", kubeconfig, s.flag(), "--dry-run").Run(t); result.Code != 0 {
			return errors.New(result.Stderr)
		}
		return nil
	})
	result := wantExit(t, run.Run(t), 0)
	if strings.Contains(result.Stderr, "could not") {
		t.Errorf("the role lacks something:\n%s", result.Stderr)
	}
	s.wantMigrated()
}

// mutatingWebhook has a webhook that labels the Secret s-1 on any update.
func mutatingWebhook(t *testing.T, s scene) {
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Request struct{ UID, Name string } }
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			t.Error(err)
		}
		patch := "[]"
		if review.Request.Name == "s-1" {
			patch = `[{"op":"add","path":"/metadata/labels","value":{"touched":"yes"}}]`
		}
		fmt.Fprintf(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":%q,"allowed":true,"patchType":"JSONPatch","patch":%q}}`,
			review.Request.UID, base64.StdEncoding.EncodeToString([]byte(patch)))
	}))
	t.Cleanup(webhook.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: webhook.Certificate().Raw})
	const configurations = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
	send(t, s.api, "POST", configurations, fmt.Sprintf(`{"metadata":{"name":"touch"},"webhooks":[{
		"name":"touch.example.com","sideEffects":"None","admissionReviewVersions":["v1"],"timeoutSeconds":30,
		"clientConfig":{"url":%q,"caBundle":%q},
		"rules":[{"operations":["UPDATE"],"apiGroups":[""],"apiVersions":["v1"],"resources":["secrets"]}]}]}`,
		webhook.URL, base64.StdEncoding.EncodeToString(ca)))
	touched := "/api/v1/namespaces/" + s.namespace + "/secrets/s-1"
	rig.Eventually(t, "the webhook to take effect", func() error {
		if answer := send(t, s.api, "PATCH", touched+"?dryRun=All", "{}"); !strings.Contains(answer, "touched") {
			return errors.New(answer)
		}
		return nil
	})

	before := send(t, s.api, "GET", touched, "")
	m := migrate(t, 1, s.api.Kubeconfig, s.flag())
	m.want(t, counts{Objects: 20, Rewritten: 19, Failed: 1})
	must.Contain(t, m.Failures[0].Error, "admission would change its metadata.labels")
	if after := send(t, s.api, "GET", touched, ""); after != before {
		t.Errorf("the Secret changed to %s", after)
	}

	migrate(t, 0, s.api.Kubeconfig, s.flag(), "--allow-admission-changes").want(t, counts{Objects: 20, Rewritten: 1, Unchanged: 19})
	s.wantMigrated()
	send(t, s.api, "DELETE", configurations+"/touch", "")
}
