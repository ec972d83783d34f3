package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"k8s.io/client-go/rest"
)

// requestTimeout is a little over kube-apiserver's own limit of a minute.
const requestTimeout = 70 * time.Second

// A client makes single requests to one address. client-go supplies TLS and
// credentials; its REST layer is not used, since that retries by its own rules.
//
// HTTP/1.1 is a little faster, but HTTP/2 keeps to one connection, so that
// behind a load balancer /readyz is asked of the server that gave an error.
type client struct {
	base string
	http *http.Client
}

func newClient(config *rest.Config) (*client, error) {
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("server address: %w", err)
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("credentials in the kubeconfig: %w", err)
	}
	return &client{
		base: strings.TrimRight(base.String(), "/"),
		http: &http.Client{
			Transport: transport,
			Timeout:   requestTimeout,
			// A redirect would turn a PATCH into a GET, whose answer looks like
			// that for an object that needed no rewrite.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

type request struct {
	method string // GET when empty
	path   string
	body   string
	read   func(io.Reader) error // given the body of a successful answer
}

// get returns a request that decodes its answer into v.
func get[T any](path string, v *T) request {
	return request{path: path, read: func(r io.Reader) error { return json.NewDecoder(r).Decode(v) }}
}

// once sends r one time. An answer other than success is a *refusal.
func (c *client) once(ctx context.Context, r request) error {
	req, err := http.NewRequestWithContext(ctx, r.method, c.base+r.path, strings.NewReader(r.body))
	if err != nil {
		return err
	}
	req.Header.Set("Accept", "application/json, */*")
	switch r.method {
	case http.MethodPatch:
		req.Header.Set("Content-Type", "application/merge-patch+json")
	case http.MethodPost:
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode < http.StatusOK || resp.StatusCode > http.StatusAccepted {
		return readRefusal(resp)
	}
	if r.read != nil {
		if err := r.read(resp.Body); err != nil {
			return fmt.Errorf("read the answer of %s: %w", c.base, err)
		}
	}
	_, _ = io.Copy(io.Discard, resp.Body) // only so that the connection is kept
	return nil
}
