package cluster

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
)

// holderSilence is how long a holder that runs may fail to renew its lock, as it
// does while the only API server restarts.
const holderSilence = 2 * time.Minute

// A Holder is the process that has a lock.
type Holder struct {
	Host     string
	Progress string // from Lock.Describe
	Running  bool   // false for one that was killed
}

// HolderOf returns who has a lock, or nil.
func (c *Cluster) HolderOf(ctx context.Context, name string) (*Holder, error) {
	// A list needs no right beyond that which finds the API servers.
	var list coordinationv1.LeaseList
	if err := c.api.once(ctx, get(leasesPath+"?fieldSelector="+url.QueryEscape("metadata.name="+name), &list)); err != nil {
		return nil, fmt.Errorf("list the leases in %s: %w", systemNamespace, err)
	}
	for _, lease := range list.Items {
		if identity := holderOf(&lease); identity != "" && lease.Spec.RenewTime != nil {
			host, _, _ := strings.Cut(identity, "/")
			return &Holder{host, lease.Annotations[progressAnnotation], time.Since(lease.Spec.RenewTime.Time) < holderSilence}, nil
		}
	}
	return nil, nil
}
