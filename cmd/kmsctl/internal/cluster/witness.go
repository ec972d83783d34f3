package cluster

import (
	"context"
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Revision returns the revision that the cluster's main etcd has now.
func (c *Cluster) Revision(ctx context.Context) (int64, error) {
	// Any list would do. Jobs hold no secret, and nobody gives them an etcd of their own.
	return c.revisionOf(ctx, "jobs", jobsPath)
}

func (c *Cluster) revisionOf(ctx context.Context, resource, path string) (int64, error) {
	var list metav1.PartialObjectMetadataList
	if err := c.api.once(ctx, get(path+"?limit=1", &list)); err != nil {
		return 0, fmt.Errorf("list the %s in %s: %w", resource, systemNamespace, err)
	}
	return strconv.ParseInt(list.ResourceVersion, 10, 64)
}

// A Write is one version of an object, which the cluster's main etcd has stored.
type Write struct {
	Resource string
	metav1.ObjectMeta
	Revision int64
}

func newWrite(resource string, object metav1.ObjectMeta) (Write, error) {
	revision, err := strconv.ParseInt(object.ResourceVersion, 10, 64)
	return Write{resource, object, revision}, err
}

// FirstWrite returns the namespace kube-system, whose UID tells clusters apart.
func (c *Cluster) FirstWrite(ctx context.Context) (Write, error) {
	var namespace metav1.PartialObjectMetadata
	if err := c.api.once(ctx, get("/api/v1/namespaces/"+systemNamespace, &namespace)); err != nil {
		return Write{}, fmt.Errorf("get the namespace %s: %w", systemNamespace, err)
	}
	return newWrite("namespaces", namespace.ObjectMeta)
}

// LatestWrite returns the lease that an API server has renewed in the last few
// seconds, which tells a cluster from a copy of it. Where the main etcd has no
// such lease, or this user may not see it, it returns FirstWrite.
func (c *Cluster) LatestWrite(ctx context.Context) (Write, error) {
	if leases, _ := c.serverLeases(ctx); len(leases) > 0 && c.leasesInMainEtcd(ctx) {
		return newWrite("leases", leases[0].meta)
	}
	return c.FirstWrite(ctx)
}

// leasesInMainEtcd is false where --etcd-servers-overrides moves them, or that is unknown.
func (c *Cluster) leasesInMainEtcd(ctx context.Context) bool {
	before, errBefore := c.Revision(ctx)
	leases, errLeases := c.revisionOf(ctx, "leases", leasesPath)
	after, errAfter := c.Revision(ctx)
	return errBefore == nil && errLeases == nil && errAfter == nil && before <= leases && leases <= after
}
