//go:build e2e

package migrate_test

import (
	"bytes"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

const widgetDefinition = `{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition",
"metadata":{"name":"widgets.example.com"},
"spec":{"group":"example.com","scope":"Namespaced","names":{"plural":"widgets","kind":"Widget"},
 "versions":[{"name":"v1","served":true,"storage":true,"subresources":{"status":{}},
  "schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}}]}}`

const (
	oddSecrets = "/api/v1/namespaces/odd/secrets"
	oddWidgets = "/apis/example.com/v1/namespaces/odd/widgets"
)

func send(t *testing.T, api *rig.APIServer, method, path, body string) string {
	t.Helper()
	answer, err := api.Do(method, path, []byte(body))
	must.Do(t, err)
	return string(answer)
}

func kubectl(t *testing.T, api *rig.APIServer, stdin string, args ...string) {
	t.Helper()
	command := api.Kubectl(args...)
	command.Stdin = stdin
	command.Output(t)
}

// createOddObjects makes four Secrets and four Widgets that a careless rewrite
// would change or fail on.
func createOddObjects(t *testing.T, api *rig.APIServer) {
	must.Do(t, api.CreateNamespace("odd"))
	send(t, api, "POST", oddSecrets, `{"metadata":{"name":"immutable"},"immutable":true,"data":{"binary":"AP8KDQ==","empty":""}}`)
	send(t, api, "POST", oddSecrets, `{"metadata":{"name":"terminating","finalizers":["example.com/hold"]}}`)
	send(t, api, "DELETE", oddSecrets+"/terminating", "")
	send(t, api, "POST", oddSecrets, `{"metadata":{"name":"large"},"stringData":{"a":"`+strings.Repeat("x", 1000000)+`"}}`)
	kubectl(t, api, `{"apiVersion":"v1","kind":"Secret","stringData":{"a":"b"},
		"metadata":{"name":"applied","namespace":"odd","annotations":{"note":"<é> & \u2028"}}}`, "apply", "--validate=false", "-f", "-")
	send(t, api, "PATCH", oddSecrets+"/applied?fieldManager=second", `{"metadata":{"labels":{"a":"b"}}}`)

	send(t, api, "POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", widgetDefinition)
	rig.Eventually(t, "widgets to be served", func() error {
		_, err := api.Do(http.MethodGet, oddWidgets, nil)
		return err
	})
	widget := func(name, fields string) string {
		return `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"` + name + `","namespace":"odd"},` + fields + `}`
	}
	send(t, api, "POST", oddWidgets, widget("numbers", `"spec":{"max":9223372036854775807,"odd":9007199254740993,"small":1e-300,"tenth":0.1}`))
	send(t, api, "POST", oddWidgets, widget("unknown", `"future":{"null":null,"list":[null,{},[]],"empty":""}`))
	send(t, api, "POST", oddWidgets, widget("status", `"spec":{}`))
	send(t, api, "PATCH", oddWidgets+"/status/status", `{"status":{"ready":true}}`)
	kubectl(t, api, widget("applied", `"spec":{"a":1}`), "apply", "--server-side", "--validate=false", "-f", "-")
}

var resourceVersion = regexp.MustCompile(`"resourceVersion":"\d+"`)

// readOddObjects returns them as text, all but their resource versions.
func readOddObjects(t *testing.T, api *rig.APIServer) string {
	var text []byte
	for _, path := range []string{oddSecrets, oddWidgets} {
		rig.Eventually(t, path, func() error {
			list, err := api.Do(http.MethodGet, path, nil)
			if err == nil {
				text = append(text, resourceVersion.ReplaceAll(list, nil)...)
			}
			return err
		})
	}
	return string(text)
}

func wantStored(t *testing.T, etcd *rig.Etcd, prefix string, want map[string][]byte) {
	t.Helper()
	if len(want) == 0 || !maps.EqualFunc(etcd.List(prefix), want, bytes.Equal) {
		t.Fatalf("the %d values under %s are not as they were", len(want), prefix)
	}
}

// wantContentKept migrates the odd objects, which read as before, to p.
func wantContentKept(t *testing.T, api *rig.APIServer, p rig.Provider, before string) {
	args := []string{"--namespace=odd", "--resources=secrets,widgets.example.com"}
	prefixes := []string{"/registry/secrets/odd/", "/registry/example.com/widgets/odd/"}
	wantNoWrite := func(want counts, more ...string) {
		t.Helper()
		secrets, widgets := api.Etcd.List(prefixes[0]), api.Etcd.List(prefixes[1])
		migrate(t, 0, api.Kubeconfig, append(more, args...)...).want(t, want)
		wantStored(t, api.Etcd, prefixes[0], secrets)
		wantStored(t, api.Etcd, prefixes[1], widgets)
	}
	readOddObjects(t, api) // waits until both are served
	wantNoWrite(counts{Objects: 4, Checked: 4}, "--dry-run")
	m, encrypted := migrate(t, 0, api.Kubeconfig, args...), 2
	if api.Version < "1.26" {
		encrypted = 1 // custom resources are encrypted from 1.26
	}
	m.Resources = m.Resources[:encrypted]
	m.want(t, counts{Objects: 4, Rewritten: 4})
	wantNoWrite(counts{Objects: 4, Unchanged: 4})

	for _, prefix := range prefixes[:encrypted] {
		for key, value := range api.Etcd.List(prefix) {
			if !bytes.HasPrefix(value, []byte(p.Prefix())) {
				t.Errorf("%s is stored as %.30q", key, value)
			}
		}
	}
	after := readOddObjects(t, api)
	for _, text := range []string{"9223372036854775807", "9007199254740993", `"null":null`, "managedFields", "last-applied-configuration", "deletionTimestamp"} {
		must.Contain(t, after, text)
	}
	if after != before {
		short := strings.NewReplacer("eHh4", "")
		t.Errorf("the objects changed from\n%s\nto\n%s", short.Replace(before), short.Replace(after))
	}
}

// createOtherKinds makes objects with defaults, allocations or a time to live.
func createOtherKinds(t *testing.T, api *rig.APIServer) {
	const pod = `{"tolerations":[{"operator":"Exists"}],"containers":[{"name":"a","image":"a","resources":{"limits":{"cpu":"0.5"}}}]}`
	kubectl(t, api, `{"apiVersion":"v1","kind":"ServiceAccount","metadata":{"name":"default"}}
{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"},"spec":`+pod+`}
{"apiVersion":"v1","kind":"Service","metadata":{"name":"a"},"spec":{"type":"NodePort","ports":[{"port":80}]}}
{"apiVersion":"v1","kind":"Event","metadata":{"name":"a"},"involvedObject":{"namespace":"odd"}}
{"apiVersion":"v1","kind":"Node","metadata":{"name":"a"}}
{"apiVersion":"v1","kind":"PersistentVolumeClaim","metadata":{"name":"a"},"spec":{"accessModes":["ReadWriteOnce"],"resources":{"requests":{"storage":"1Gi"}}}}
{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"a"},"spec":{"selector":{"matchLabels":{"a":"b"}},"template":{"metadata":{"labels":{"a":"b"}},"spec":`+pod+`}}}`,
		"create", "--namespace=odd", "--validate=false", "-f", "-")
}

// wantEverythingMoved migrates every resource, which a server that encrypts
// them all must accept without changing any.
func wantEverythingMoved(t *testing.T, api *rig.APIServer, p rig.Provider) {
	migrate(t, 0, api.Kubeconfig, "--resources=*.*")
	for key, value := range api.Etcd.List("/registry/") {
		// The allocators' bitmaps and the servers' addresses are not objects of the API.
		internal := strings.HasPrefix(key, "/registry/ranges/") || strings.HasPrefix(key, "/registry/peerserverleases/")
		if !bytes.HasPrefix(value, []byte(p.Prefix())) && !internal {
			t.Errorf("%s is stored as %.30q", key, value)
		}
	}
}

func TestMigrateOnOlderReleases(t *testing.T) {
	rig.NeedFull(t)
	t.Parallel()
	for _, version := range []string{"1.17.5", "1.22.4"} {
		t.Run(version, func(t *testing.T) {
			kms := rig.StartKMS(t)
			p := rig.KMSv1("aws", rig.StartPlugin(t, rig.PluginOptions{Key: kms.CreateKey(region), Endpoint: kms.URL()}).Socket)
			api := rig.StartAPIServer(t, rig.APIServerOptions{Version: version})
			createOddObjects(t, api)
			before := readOddObjects(t, api)
			api.Providers = []rig.Provider{p, rig.Identity()}
			api.Restart()
			wantContentKept(t, api, p, before)
		})
	}
}
