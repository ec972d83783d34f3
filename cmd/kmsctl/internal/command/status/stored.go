package status

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/census"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// readEtcd adds what is stored, and returns what should fail the command.
func (o *options) readEtcd(ctx context.Context, c *cluster.Cluster, r *report) []string {
	problems, err := o.takeCensus(ctx, c, r)
	switch {
	case err == nil:
		return problems
	case o.key != nil || len(o.etcd.Etcd.Endpoints) > 0 || o.etcd.Snapshot.Path != "":
		r.Unknown.Stored = err.Error()
		return []string{"what is stored is unknown: " + err.Error()}
	case errors.Is(err, locate.ErrNoAPIServer):
		r.Unknown.Stored = "give --etcd-endpoints, or run this as root on a control-plane node"
	default:
		r.Unknown.Stored = err.Error()
	}
	return nil
}

// takeCensus fills in r.Stored, and returns what stands in the way of --require-key.
func (o *options) takeCensus(ctx context.Context, c *cluster.Cluster, r *report) (problems []string, err error) {
	store, err := o.etcd.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	taken, err := census.Take(ctx, store, o.key != nil)
	if err != nil {
		return nil, err
	}
	same, err := sameCluster(ctx, c, r.survey, store)
	if err != nil {
		return nil, err
	}
	r.Stored = &contents{Source: store.Kind, Revision: store.Revision(), Groups: []census.Group{}}
	encrypted := taken.EncryptedResources()
	for _, group := range taken.Groups() {
		if encrypted[group.Resource] || census.Covers(r.resources, group.Resource) {
			r.Stored.Groups = append(r.Stored.Groups, group)
			r.survey.Recognise(group.KeyID)
		}
	}
	if o.key == nil {
		return nil, nil
	}

	switch {
	case store.Kind != locate.Running:
		problems = append(problems, "a snapshot does not show what is stored now; give --etcd-endpoints or run this on a control-plane node, or prove the file alone with 'kmsctl inspect --require-key'")
	case !same:
		problems = append(problems, "it is unknown whether this etcd is that of the kubeconfig's cluster; give the cluster's main etcd, and allow get on the namespace kube-system")
	}
	for _, obstacle := range taken.ProveKey(*o.key, r.resources).Obstacles {
		problem := obstacle.Reason
		if len(obstacle.Examples) > 0 {
			problem = fmt.Sprintf("%s (%d in etcd, such as %s)", problem, obstacle.Count, obstacle.Examples[0])
		}
		problems = append(problems, problem)
	}
	r.NotCovered = slices.Concat([]string{"old revisions and older backups", "whether each object opens after a restart, which 'kmsctl doctor' shows"},
		r.survey.Stopped, taken.NotCovered())
	return problems, nil
}

var (
	errOtherCluster = errors.New("this etcd and the kubeconfig are of different clusters; check --context and --etcd-endpoints")
)

// sameCluster keeps one cluster's objects from vouching for another's servers.
// It compares the two copies of the namespace kube-system. For a user who may not
// get that, it looks for the Lease of a server. False means that it cannot tell.
func sameCluster(ctx context.Context, c *cluster.Cluster, survey *cluster.Survey, store *locate.Store) (bool, error) {
	served, hidden := c.SystemNamespace(ctx)
	same, other := false, false
	err := store.Scan(ctx, scan.Func(func(o scan.Object) {
		switch {
		case hidden != nil:
			same = same || o.Place.Resource == "leases" && survey.HoldsLease(o.Place.Name)
		case o.Place.Resource == "namespaces" && o.Place.Name == served.Name:
			same = bytes.Contains(o.Value, []byte(served.UID))
			if stored.IsEncrypted(o.Value) {
				same = store.Kind != locate.Running || strconv.FormatInt(o.ModRevision, 10) == served.ResourceVersion
			}
			other = !same
		}
	}))
	if other {
		return false, errOtherCluster
	}
	return same, err
}
