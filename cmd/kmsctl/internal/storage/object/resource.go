package object

import (
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
)

// builtInGroups gives the API group of each built-in resource, which its etcd keys leave out.
var builtInGroups = sync.OnceValue(func() map[string]string {
	groups := map[string]string{"podsecuritypolicies": "policy"}
	for kind := range clientscheme.Scheme.AllKnownTypes() {
		// These two only serve what is stored under another group.
		if kind.Group != "extensions" && kind.Group != "events.k8s.io" {
			resource, _ := meta.UnsafeGuessKindToResource(kind)
			groups[resource.Resource] = kind.Group
		}
	}
	return groups
})

// ResourceOf completes a resource's name, as stored.Key has it, with its API
// group. It reports false for a name that is neither built in nor has a group.
func ResourceOf(name string) (schema.GroupResource, bool) {
	if strings.Contains(name, ".") {
		return schema.ParseGroupResource(name), true
	}
	group, known := builtInGroups()[name]
	return schema.GroupResource{Group: group, Resource: name}, known
}
