package encconfig

import (
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
)

// builtInGroups gives the API group of each built-in resource.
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

// BuiltIn returns the built-in resource of a name such as deployments, and whether there is one.
func BuiltIn(name string) (Resource, bool) {
	group, known := builtInGroups()[name]
	return Resource{Group: group, Resource: name}, known
}
