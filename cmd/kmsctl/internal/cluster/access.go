package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
)

// CheckRewriteAccess refuses a user who would be forbidden object after object.
// A server that will not say is left to answer the real requests.
func (c *Cluster) CheckRewriteAccess(ctx context.Context, resources []Resource, namespace string) error {
	for _, res := range resources {
		var missing []string
		for _, verb := range RewriteVerbs {
			if allowed, err := c.may(ctx, verb, res, namespace, ""); err == nil && !allowed {
				missing = append(missing, verb)
			}
		}
		if len(missing) > 0 {
			return fmt.Errorf("this user may not %s %s; grant list, get and patch on them, or use an administrator's kubeconfig", strings.Join(missing, " or "), res)
		}
	}
	return nil
}

// may asks the server whether this user may do something. It stores nothing.
func (c *Cluster) may(ctx context.Context, verb string, res Resource, namespace, name string) (bool, error) {
	var review authorizationv1.SelfSubjectAccessReview
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Group: res.group, Resource: res.name, Name: name}
	body, err := json.Marshal(review)
	if err != nil {
		return false, err
	}
	r := get("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review)
	r.method, r.body = http.MethodPost, string(body)
	err = c.api.once(ctx, r)
	return review.Status.Allowed, err
}
