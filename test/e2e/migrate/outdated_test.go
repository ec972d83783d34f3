//go:build e2e

package migrate_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

const (
	outdatedEvents  = "/apis/events.k8s.io/v1/namespaces/outdated/events"
	outdatedGadgets = "/apis/example.com/v1/namespaces/outdated/gadgets"
	outdatedPods    = "/api/v1/namespaces/outdated/pods"
)

func gadgetVersion(name, mapType string) string {
	return fmt.Sprintf(`{"name":%q,"served":true,"storage":%t,"schema":{"openAPIV3Schema":{"type":"object","properties":{
		"spec":{"type":"object","x-kubernetes-map-type":%q,"properties":{"a":{"type":"string"}}}}}}}`, name, name == "v1", mapType)
}

// createOutdatedObjects makes objects that kube-apiserver itself changes on any
// update. It needs a server without the DefaultTolerationSeconds plugin.
func createOutdatedObjects(t *testing.T, api *rig.APIServer) {
	must.Do(t, api.CreateNamespace("outdated"))
	send(t, api, "POST", "/api/v1/namespaces/outdated/serviceaccounts", `{"metadata":{"name":"default"}}`)
	kubectl(t, api, "", "run", "intolerant", "--namespace=outdated", "--image=a")

	// The scheduler and kube-apiserver write Events through this group.
	send(t, api, "POST", outdatedEvents, `{"metadata":{"name":"a"},"eventTime":"2026-01-02T03:04:05.678901Z","type":"Normal",
		"reportingController":"a","reportingInstance":"a","action":"a","reason":"a","note":"kept","regarding":{"namespace":"outdated"}}`)

	const definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	send(t, api, "POST", definitions, `{"metadata":{"name":"gadgets.example.com"},"spec":{"group":"example.com","scope":"Namespaced",
		"names":{"plural":"gadgets","kind":"Gadget"},"versions":[`+gadgetVersion("v1", "granular")+","+gadgetVersion("v1beta1", "granular")+`]}}`)
	for name, version := range map[string]string{"version-removed": "v1beta1", "schema-changed": "v1"} {
		rig.Eventually(t, "gadgets to be served", func() error {
			gadget := fmt.Sprintf(`{"apiVersion":"example.com/%s","kind":"Gadget","metadata":{"name":%q},"spec":{"a":"kept"}}`, version, name)
			_, err := api.Do(http.MethodPost, strings.Replace(outdatedGadgets, "v1", version, 1), []byte(gadget))
			return err
		})
	}
	send(t, api, "PATCH", definitions+"/gadgets.example.com", `{"spec":{"versions":[`+gadgetVersion("v1", "atomic")+`]}}`)
}

// readContent returns an object without what the server keeps for itself.
func readContent(t *testing.T, api *rig.APIServer, path string) string {
	var object, metadata map[string]json.RawMessage
	rig.Eventually(t, path, func() error {
		answer, err := api.Do(http.MethodGet, path, nil)
		if err != nil {
			return err
		}
		return json.Unmarshal(answer, &object)
	})
	must.Do(t, json.Unmarshal(object["metadata"], &metadata))
	delete(object, "metadata")
	delete(metadata, "managedFields")
	delete(metadata, "resourceVersion")
	return fmt.Sprintf("%s %s", object, metadata)
}

func wantManagedFieldsRevised(t *testing.T, api *rig.APIServer) {
	before := map[string]string{}
	for _, path := range []string{outdatedEvents + "/a", outdatedGadgets + "/version-removed", outdatedGadgets + "/schema-changed"} {
		before[path] = readContent(t, api, path)
	}
	for resource, n := range map[string]int{"events": 1, "gadgets.example.com": 2} {
		m := migrate(t, 0, api.Kubeconfig, "--namespace=outdated", "--resources="+resource)
		m.want(t, counts{Objects: n, Rewritten: n})
		if n == 2 && api.Version == rig.NewestKubernetes {
			n = 1 // it keeps the record of a version that was removed
		}
		must.Contain(t, strings.Join(m.Warnings, "\n"), fmt.Sprintf("%s: the API server revised metadata.managedFields on %d of them", resource, n))
	}
	for path, want := range before {
		if got := readContent(t, api, path); got != want {
			t.Errorf("%s changed from\n%s\nto\n%s", path, want, got)
		}
	}
}

// wantPodLeftAlone needs a server whose DefaultTolerationSeconds plugin is on.
func wantPodLeftAlone(t *testing.T, api *rig.APIServer) {
	args := []string{"--namespace=outdated", "--resources=pods"}
	before := send(t, api, "GET", outdatedPods+"/intolerant", "")
	m := migrate(t, 1, api.Kubeconfig, args...)
	m.want(t, counts{Objects: 1, Failed: 1})
	if after := send(t, api, "GET", outdatedPods+"/intolerant", ""); after != before {
		t.Fatalf("the Pod changed to %s", after)
	}
	must.Contain(t, m.Failures[0].Error, "left alone")
	migrate(t, 0, api.Kubeconfig, append(args, "--allow-admission-changes")...).want(t, counts{Objects: 1, Rewritten: 1})
}
