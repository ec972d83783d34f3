package cluster

import (
	"context"
	"encoding/json"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

// These methods wait through a restart of the API server, for up to
// Options.RetryFor. A path starts at the root, as in /api/v1/nodes, and may have
// a query. The functions of k8s.io/apimachinery/pkg/api/errors understand their errors.

// Get reads an object or a list.
func (c *Cluster) Get(ctx context.Context, path string, into runtime.Object) error {
	return c.api.call(ctx, get(path, &into))
}

// Create adds an object to the collection at path, and replaces it by what was
// stored. If an answer is lost, the retry fails with AlreadyExists.
func (c *Cluster) Create(ctx context.Context, path string, object runtime.Object) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	r := get(path, &object)
	r.method, r.body = http.MethodPost, string(body)
	return c.api.call(ctx, r)
}

// Patch applies a JSON merge patch.
func (c *Cluster) Patch(ctx context.Context, path string, patch []byte) error {
	return c.api.call(ctx, request{method: http.MethodPatch, path: path, body: string(patch)})
}

// Delete deletes an object. One that is already gone is no error.
func (c *Cluster) Delete(ctx context.Context, path string) error {
	err := c.api.call(ctx, request{method: http.MethodDelete, path: path})
	if _, gone := refused(err, http.StatusNotFound); gone {
		return nil
	}
	return err
}

// RESTConfig returns the address and credentials, for streams such as exec and attach.
func (c *Cluster) RESTConfig() *rest.Config { return rest.CopyConfig(c.config) }
