package stored

import (
	"fmt"
	"path"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// DefaultPrefix is the default of kube-apiserver's --etcd-prefix.
const DefaultPrefix = "/registry"

// Prefix is an --etcd-prefix with a slash at each end.
type Prefix string

// NewPrefix reads an --etcd-prefix as kube-apiserver does.
func NewPrefix(flag string) Prefix {
	return Prefix(strings.TrimSuffix(path.Join("/", strings.TrimSpace(flag)), "/") + "/")
}

// Key is an object's place in the API.
type Key struct {
	// Resource is a plural such as "secrets". That of a custom resource ends
	// with its group, as in "widgets.example.com".
	Resource  string
	Namespace string // empty for an object of the whole cluster
	Name      string
}

// renamed holds the built-in resources that are not stored under their names.
var renamed = map[string]string{
	"controllers":        "replicationcontrollers",
	"ingress":            "ingresses",
	"minions":            "nodes",
	"podsecuritypolicy":  "podsecuritypolicies",
	"services/endpoints": "endpoints",
	"services/specs":     "services",
}

// Split reads an etcd key, and reports whether it is an object's under p. The
// parts are not validated: a key that kube-apiserver did not write may leave
// them empty, or a slash in Name.
func (p Prefix) Split(etcdKey string) (Key, bool) {
	rest, inside := strings.CutPrefix(etcdKey, string(p))
	resource, rest, named := strings.Cut(rest, "/")
	if !inside || !named {
		return Key{}, false
	}
	if second, tail, ok := strings.Cut(rest, "/"); ok {
		if strings.Contains(resource, ".") {
			resource, rest = second+"."+resource, tail
		} else if renamed[resource+"/"+second] != "" {
			resource, rest = resource+"/"+second, tail
		}
	}
	if name := renamed[resource]; name != "" {
		resource = name
	}
	if namespace, name, ok := strings.Cut(rest, "/"); ok && namespace != "" {
		return Key{resource, namespace, name}, true
	}
	return Key{Resource: resource, Name: rest}, true
}

// Join is the inverse of Split.
func (p Prefix) Join(key Key) string {
	folder := key.Resource
	if resource, group, custom := strings.Cut(folder, "."); custom {
		folder = group + "/" + resource
	}
	for stored, resource := range renamed {
		if resource == key.Resource {
			folder = stored
		}
	}
	return path.Join(string(p), folder, key.Namespace, key.Name)
}

// Internal reports whether the key is kube-apiserver's own bookkeeping, which
// the API does not serve.
func (k Key) Internal() bool {
	return k.Resource == "masterleases" || k.Resource == "peerserverleases" || k.Resource == "ranges"
}

// GuessPrefix returns the prefix of a cluster if etcdKey is that of its
// namespace "default", which every cluster has.
func GuessPrefix(etcdKey string) (Prefix, bool) {
	prefix, ok := strings.CutSuffix(etcdKey, "/namespaces/default")
	if !ok {
		return "", false
	}
	return NewPrefix(prefix), true
}

// ErrEmpty explains that nothing is stored under p. others are the prefixes
// that GuessPrefix found.
func (p Prefix) ErrEmpty(others []Prefix) error {
	advice := "check that this is the cluster's etcd, and that --etcd-prefix is the same as kube-apiserver's"
	if len(others) > 0 {
		advice = "try --etcd-prefix " + terminal.Printable(path.Clean(string(others[0])))
	}
	return fmt.Errorf("there is no Kubernetes object under %s; %s", terminal.Printable(string(p)), advice)
}
