package status

import (
	"cmp"
	"context"
	"fmt"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
)

// readStored asks for a census of etcd, and ties it to the API servers. Without
// that, another cluster or a restored copy of this one could vouch for them.
func (g *gatherer) readStored(ctx context.Context) Answer {
	q := &EtcdQuery{Server: g.Etcd.Etcd, Prefix: g.Etcd.Prefix, Resources: g.claimed, Key: g.Key, snapshot: g.Etcd.Snapshot}
	witness := g.cluster.LatestWrite
	if g.Etcd.Snapshot.Path != "" {
		witness = g.cluster.FirstWrite
	}
	write, errWitness := witness(ctx)
	if errWitness == nil {
		q.Witness = &locate.Witness{Resource: write.Resource, Namespace: write.Namespace, Name: write.Name, UID: string(write.UID), Revision: write.Revision}
	}
	before, errBefore := g.cluster.Revision(ctx)
	a, err := g.ask(ctx, g.nodes[0], q)
	if err != nil {
		return Answer{EtcdError: err.Error()}
	}
	if a.Stored == nil {
		return a
	}
	if a.Stored.Source != locate.Running {
		a.Obstacles = append(a.Obstacles, "a snapshot does not show what is stored now; give --etcd-endpoints or --node-image, "+
			"run this on a control-plane node, or prove the file alone with 'kmsctl inspect --require-key'")
		return a
	}

	// A witness is some seconds old. The revisions show that nothing since is missing.
	after, errAfter := g.cluster.Revision(ctx)
	switch unknown := cmp.Or(errWitness, errBefore, errAfter); {
	case errBefore == nil && errAfter == nil && (a.Stored.Revision < before || a.Stored.Revision > after):
		return Answer{EtcdError: fmt.Sprintf("this etcd is at revision %d and the cluster at %d, so it is a copy of the cluster's, or another's; check --context and --etcd-endpoints",
			a.Stored.Revision, before)}
	case unknown != nil || !a.Witnessed:
		a.Obstacles = append(a.Obstacles, fmt.Sprintf("it is unknown whether this etcd is that of the kubeconfig's cluster (%v); allow list on the jobs and leases in kube-system",
			cmp.Or(unknown, locate.ErrCannotTell)))
	}
	return a
}
