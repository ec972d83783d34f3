package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Started returns the server's process_start_time_seconds, by which its node knows it.
func (s *Server) Started() float64 { return s.metrics.started }

// Reloaded returns when, by its own clock, it last reloaded its encryption configuration.
func (s *Server) Reloaded() time.Time { return time.UnixMicro(int64(s.metrics.reloaded * 1e6)) }

// ControlPlaneLabels are label selectors. Under every installer and release, one
// of them selects the Nodes that run kube-apiserver. The first is today's.
var ControlPlaneLabels = []string{
	"node-role.kubernetes.io/control-plane",
	"node-role.kubernetes.io/master",
	"node-role.kubernetes.io/api-server", // kops's nodes without etcd
	"kubernetes.io/role=master",
}

// ControlPlane returns the names of the Nodes that ControlPlaneLabels select, in order.
func (c *Cluster) ControlPlane(ctx context.Context) ([]string, error) {
	return c.controlPlane(ctx, c.api.call)
}

func (c *Cluster) controlPlane(ctx context.Context, send func(context.Context, request) error) ([]string, error) {
	var names []string
	for _, label := range ControlPlaneLabels {
		var nodes corev1.NodeList
		if err := send(ctx, get("/api/v1/nodes?labelSelector="+url.QueryEscape(label), &nodes)); err != nil {
			return nil, fmt.Errorf("list the control plane's Nodes: %w", err)
		}
		for _, node := range nodes.Items {
			names = append(names, node.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// ReadThrough has one server, known by Started, list every object of the resources.
func (c *Cluster) ReadThrough(ctx context.Context, started float64, resources []Resource) error {
	s := c.survey(ctx, nil, nil)
	defer s.close()
	i := slices.IndexFunc(s.Servers, func(server *Server) bool { return server.Started() == started })
	if i < 0 {
		return errors.New(cmp.Or(s.Unread(), "it is not among the API servers that answer"))
	}
	objects := newLister(&api{client: s.Servers[i].client, limiter: c.api.limiter, retryFor: scrapeTimeout, waiting: func(error) {}}, "", DefaultPageSize)
	for _, res := range resources {
		err := objects.list(ctx, res, func(int) {}, func(o object) error {
			if o.unreadable != nil {
				return fmt.Errorf("%s %s: %w", res, o, o.unreadable)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// EditKubeadm passes the ClusterConfiguration in the ConfigMap kubeadm-config
// through edit, which returns "" to leave it alone. It reports whether there is one.
func (c *Cluster) EditKubeadm(ctx context.Context, edit func(current string) (string, error)) (found bool, err error) {
	const path, key = "/api/v1/namespaces/" + systemNamespace + "/configmaps/kubeadm-config", "ClusterConfiguration"
	for {
		var current, patch corev1.ConfigMap
		err := c.api.call(ctx, get(path, &current))
		if _, absent := refused(err, http.StatusNotFound); absent {
			return false, nil
		} else if err != nil {
			return false, err
		}
		edited, err := edit(current.Data[key])
		if err != nil || edited == "" {
			return true, err
		}
		patch.ResourceVersion, patch.Data = current.ResourceVersion, map[string]string{key: edited}
		body, err := json.Marshal(patch)
		if err != nil {
			return true, err
		}
		if err := c.api.call(ctx, request{method: http.MethodPatch, path: path, body: string(body)}); !isConflict(err) {
			return true, err
		}
	}
}
