package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RewriteVerbs are what a rewrite asks of a resource, and of its user.
var RewriteVerbs = []string{"list", "get", "patch"}

// A Resource is one kind of object, in a version that the server serves.
type Resource struct {
	group, version, name string
	namespaced           bool
	rewritable           bool
	aliases              []string // kind, singular and short names, in lower case
}

// String names the resource as an EncryptionConfiguration does.
func (r Resource) String() string { return strings.TrimSuffix(r.name+"."+r.group, ".") }

// path is the URL path of the objects in a namespace, or in all for "".
func (r Resource) path(namespace string) string {
	if namespace == "" {
		return groupPath(r.group, r.version) + "/" + r.name
	}
	return groupPath(r.group, r.version) + "/namespaces/" + url.PathEscape(namespace) + "/" + r.name
}

func groupPath(group, version string) string {
	if group == "" {
		return "/api/" + version
	}
	return "/apis/" + group + "/" + version
}

// A catalog knows which resources the server has.
type catalog struct {
	api    *api
	groups []metav1.APIGroup // the core group first
	warn   func(string)
}

func loadCatalog(ctx context.Context, a *api, warn func(string)) (*catalog, error) {
	var list metav1.APIGroupList
	if err := a.call(ctx, get("/apis", &list)); err != nil {
		return nil, fmt.Errorf("connect to %s: %w; check the address and credentials in the kubeconfig", a.base, err)
	}
	core := metav1.APIGroup{Versions: []metav1.GroupVersionForDiscovery{{Version: "v1"}}}
	return &catalog{api: a, groups: append([]metav1.APIGroup{core}, list.Groups...), warn: warn}, nil
}

// in lists the resources of a group, each in the most preferred version that
// has it. Every version is asked: custom resources of one group need share none.
func (c *catalog) in(ctx context.Context, group string) ([]Resource, error) {
	i := slices.IndexFunc(c.groups, func(g metav1.APIGroup) bool { return g.Name == group })
	if i < 0 {
		return nil, nil
	}
	var found []Resource
	for _, v := range c.groups[i].Versions {
		var list metav1.APIResourceList
		r := get(groupPath(group, v.Version), &list)
		err := c.api.once(ctx, r)
		// A 503 from a ready server is an aggregated API whose backend is down,
		// which may last for months.
		if _, down := refused(err, http.StatusServiceUnavailable); err != nil && (!down || group == "" || !c.api.readiness(ctx).serving()) {
			err = c.api.call(ctx, r)
		}
		if err != nil {
			return nil, fmt.Errorf("discover the resources of %s: %w", r.path, err)
		}
		for _, r := range list.APIResources {
			if strings.Contains(r.Name, "/") || slices.ContainsFunc(found, func(f Resource) bool { return f.name == r.Name }) {
				continue
			}
			found = append(found, Resource{
				group: group, version: v.Version, name: r.Name, namespaced: r.Namespaced,
				rewritable: !slices.ContainsFunc(RewriteVerbs, func(verb string) bool { return !slices.Contains(r.Verbs, verb) }),
				aliases:    append(r.ShortNames, r.SingularName, strings.ToLower(r.Kind)),
			})
		}
	}
	return found, nil
}

// everywhere lists the resources of every group that is served.
func (c *catalog) everywhere(ctx context.Context) ([]Resource, error) {
	var all []Resource
	for _, g := range c.groups {
		found, err := c.in(ctx, g.Name)
		if _, down := refused(err, http.StatusServiceUnavailable); down {
			c.warn(fmt.Sprintf("skipped the API group %s, which does not answer; that is harmless if another server stores its objects", g.Name))
		} else if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// resolve turns the names of --resources into resources, without repeats.
func (c *catalog) resolve(ctx context.Context, names []string, namespace string) ([]Resource, error) {
	var all []Resource
	for _, name := range names {
		found, err := c.match(ctx, strings.ToLower(name))
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("--resources: the cluster has no resource %q; write it as RESOURCE or RESOURCE.GROUP, as 'kubectl api-resources -o name' does", name)
		}
		if found = slices.DeleteFunc(found, func(r Resource) bool { return !r.rewritable }); len(found) == 0 {
			return nil, fmt.Errorf("--resources: %q cannot be listed and patched, so it is not stored in etcd; leave it out", name)
		}
		if found = slices.DeleteFunc(found, func(r Resource) bool { return namespace != "" && !r.namespaced }); len(found) == 0 {
			return nil, fmt.Errorf("--resources: %q has no namespaces; leave out --namespace", name)
		}
		for _, r := range found {
			if !slices.ContainsFunc(all, func(o Resource) bool { return o.String() == r.String() }) {
				all = append(all, r)
			}
		}
	}
	return all, nil
}

func (c *catalog) match(ctx context.Context, spec string) ([]Resource, error) {
	name, group, qualified := strings.Cut(spec, ".")
	switch {
	case spec == "*.*":
		return c.everywhere(ctx)
	case spec == "*":
		return nil, errors.New(`--resources: "*" is ambiguous; write "*." for the core group or "*.*" for every group`)
	case name == "":
		return nil, nil
	}
	found, err := c.in(ctx, group)
	if err != nil || name == "*" {
		return found, err
	}
	if found = named(found, name); len(found) > 0 || qualified {
		return found, nil
	}
	if found, err = c.everywhere(ctx); err != nil {
		return nil, err
	}
	if found = named(found, name); len(found) > 1 {
		return nil, fmt.Errorf("--resources: %q could be any of %v; write the one you mean", spec, found)
	}
	return found, nil
}

func named(list []Resource, name string) []Resource {
	return slices.DeleteFunc(list, func(r Resource) bool { return r.name != name && !slices.Contains(r.aliases, name) })
}
