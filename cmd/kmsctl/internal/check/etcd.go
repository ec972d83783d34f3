package check

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
)

// PinnedEtcdName returns the name that the node's kube-apiserver wants in every
// etcd member's certificate, if it has that bug and more than one member.
func PinnedEtcdName(node *deployment.Node) (string, bool) {
	if node.APIServer == nil || node.Kubernetes.IsZero() || node.Kubernetes.AtLeast(releases.EtcdFailoverFixed) {
		return "", false
	}
	endpoints := node.APIServer.EtcdEndpoints()
	if len(endpoints) < 2 {
		return "", false
	}
	first := endpoints[0].Hostname()
	// 1.16.0 mended it for addresses.
	hasBug := func(u *url.URL) bool {
		_, err := netip.ParseAddr(u.Hostname())
		return u.Hostname() != first && (err != nil || node.Kubernetes.Before(releases.Release(16)))
	}
	return first, slices.ContainsFunc(endpoints, hasBug)
}

// EtcdFailoverFix is the cure for the bug that PinnedEtcdName finds.
func EtcdFailoverFix(name string) string {
	return fmt.Sprintf("upgrade Kubernetes to %s or later, add %s to every member's certificate, or give each API server one local endpoint", releases.EtcdFailoverFixed, name)
}

func (c *checker) etcdFailover() {
	if name, pinned := PinnedEtcdName(c.Node); pinned {
		c.Add(finding.EtcdFailover, finding.Warning, c.APIServer.FlagPos("etcd-servers", ""),
			fmt.Sprintf("kube-apiserver %s checks every etcd member's certificate against %s; unless they all cover that name, losing that member takes the API down", c.Kubernetes, name),
			EtcdFailoverFix(name))
	}
}
