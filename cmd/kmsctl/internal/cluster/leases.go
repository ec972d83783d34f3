package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

const (
	// A running server renews its lease every 10 s.
	leaseSilence = 30 * time.Second
	// maxSurge is how long a pod may go on running beside the one that replaces it.
	maxSurge = 10 * time.Minute
	// Pods of one ReplicaSet that start within sameBatch are replicas of each other.
	sameBatch = 2 * time.Minute
)

// A serverLease is the identity of one API server, from Kubernetes 1.26. A server
// that has never been ready has one, and it outlasts its server by an hour.
type serverLease struct {
	name, host       string
	created, renewed time.Time
	meta             metav1.ObjectMeta
}

// serverLeases returns the leases, the one that was renewed last first.
func (c *Cluster) serverLeases(ctx context.Context) ([]serverLease, error) {
	var list coordinationv1.LeaseList
	selector := url.QueryEscape("apiserver.kubernetes.io/identity=kube-apiserver")
	if err := c.api.once(ctx, get(leasesPath+"?labelSelector="+selector, &list)); err != nil {
		return nil, fmt.Errorf("list the leases in %s: %w", systemNamespace, err)
	}
	var leases []serverLease
	for _, l := range list.Items {
		if l.Spec.RenewTime != nil {
			leases = append(leases, serverLease{l.Name, l.Labels[corev1.LabelHostname], l.CreationTimestamp.Time, l.Spec.RenewTime.Time, l.ObjectMeta})
		}
	}
	slices.SortFunc(leases, func(a, b serverLease) int { return b.renewed.Compare(a.renewed) })
	return leases, nil
}

// leaseHolders returns the host names of the running API servers, by the hashes
// of their ids, and describes those that have stopped and are not known to be gone.
func (c *Cluster) leaseHolders(ctx context.Context) (hosts map[string]string, stopped []string) {
	leases, _ := c.serverLeases(ctx) // the servers are then counted in other ways
	hosts = map[string]string{}
	var silent []serverLease
	for _, lease := range leases {
		if leases[0].renewed.Sub(lease.renewed) < leaseSilence {
			hosts[Hash(lease.name)] = lease.host
		} else {
			silent = append(silent, lease)
		}
	}
	if len(silent) == 0 {
		return hosts, nil
	}

	nodes, _ := c.controlPlane(ctx, c.api.once) // if they are unknown, no Node counts as deleted
	isNode := func(host string) bool {
		return slices.ContainsFunc(nodes, func(node string) bool { return sameHost(node, host) })
	}
	replacedPods := replacedPods(silent, leases)
	for _, lease := range silent {
		// That a Node was deleted shows only where a running server's host has one.
		if gone := !isNode(lease.host) && (isNode(leases[0].host) || replacedPods[lease.name]); !gone {
			stopped = append(stopped, fmt.Sprintf("the API server on %s, which stopped at %s and may come back with another configuration",
				terminal.Printable(cmp.Or(lease.host, lease.name)), lease.renewed.UTC().Format(time.RFC3339)))
		}
	}
	return hosts, stopped
}

// deploymentPod matches the name of a Deployment's pod, which is never given
// again. Kubernetes leaves vowels, 0, 1 and 3 out of the names that it makes up.
var deploymentPod = regexp.MustCompile(`^(.+)-([b-df-hj-np-tv-xz24-9]{5,10})-[b-df-hj-np-tv-xz24-9]{5}$`)

// replacedPods returns, by the names of their leases, the stopped servers that
// each have a successor of their own. A hosted control plane runs in another
// cluster, so the leases are all that can be seen of its pods.
func replacedPods(stopped, all []serverLease) map[string]bool {
	stopped = slices.SortedFunc(slices.Values(stopped), func(a, b serverLease) int { return a.renewed.Compare(b.renewed) })
	unclaimed := slices.SortedFunc(slices.Values(all), func(a, b serverLease) int { return a.created.Compare(b.created) })
	replaced := map[string]bool{}
	for _, old := range stopped {
		if i := slices.IndexFunc(unclaimed, old.isSucceededBy); i >= 0 {
			replaced[old.name] = true
			unclaimed = slices.Delete(unclaimed, i, i+1)
		}
	}
	return replaced
}

// isSucceededBy reports whether next is a pod of the same Deployment that started
// when l stopped, or later.
func (l serverLease) isSucceededBy(next serverLease) bool {
	const deployment, replicaSet = 1, 2
	was, is := deploymentPod.FindStringSubmatch(l.host), deploymentPod.FindStringSubmatch(next.host)
	if was == nil || is == nil || was[deployment] != is[deployment] || !next.created.After(l.created) {
		return false
	}
	overlap := l.renewed.Sub(next.created)
	isReplica := overlap > 0 && was[replicaSet] == is[replicaSet] && next.created.Sub(l.created) < sameBatch
	return overlap < maxSurge && !isReplica
}

// sameHost ignores domains, since on AWS a Node is often named by its host name and one.
func sameHost(a, b string) bool {
	a, _, _ = strings.Cut(a, ".")
	b, _, _ = strings.Cut(b, ".")
	return a != "" && strings.EqualFold(a, b)
}
