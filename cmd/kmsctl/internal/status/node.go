package status

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/census"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// A Query asks a node, which may be this machine, what it has on disk and in etcd.
type Query struct {
	Root, Manifests string
	// Etcd is nil to leave etcd alone.
	Etcd *EtcdQuery
}

// An EtcdQuery says where etcd is, and what to count and prove there.
type EtcdQuery struct {
	Server    etcd.ServerOptions
	Prefix    string
	Resources []string
	Key       *keyname.Name
	// Witness is a write that the cluster's etcd must hold, or nil if none is known.
	Witness *locate.Witness

	snapshot etcd.SnapshotFile
}

// An Answer is a node's reply to a Query. It holds no key and no object's content.
type Answer struct {
	Backups []string
	// PreviousContexts are the manifests and units that give a plugin one.
	PreviousContexts []string

	Stored *Stored
	// EtcdError says why Stored is nil, and NoEtcd that there was none to try.
	EtcdError string
	NoEtcd    bool
	// Witnessed says that the store holds the query's witness.
	Witnessed bool
	// Obstacles stand in the way of the query's key.
	Obstacles  []string
	NotCovered []string
}

// Answer reads this machine.
func (q Query) Answer(ctx context.Context) Answer {
	tree := nodefs.Tree(q.Root)
	a := Answer{Backups: tree.Backups()}
	for _, node := range tree.Load(tree.ManifestsDir(q.Manifests), deployment.Options{}, new(finding.Report)).Nodes {
		for _, plugin := range node.Plugins {
			if plugin.Config.HasPreviousContext() && !plugin.Source.Ignored() && !slices.Contains(a.PreviousContexts, plugin.Pos.File) {
				a.PreviousContexts = append(a.PreviousContexts, plugin.Pos.File)
			}
		}
	}
	if e := q.Etcd; e != nil {
		flags := locate.Flags{Root: q.Root, Manifests: q.Manifests, Snapshot: e.snapshot, Etcd: e.Server, Prefix: e.Prefix}
		if err := a.readEtcd(ctx, &flags, e); err != nil {
			a.EtcdError, a.NoEtcd = err.Error(), errors.Is(err, locate.ErrNoAPIServer)
		}
	}
	return a
}

// readEtcd scans the cluster's prefix, once.
func (a *Answer) readEtcd(ctx context.Context, flags *locate.Flags, q *EtcdQuery) error {
	store, err := flags.Open(ctx)
	if err != nil {
		return err
	}
	defer store.Close()
	if q.Witness != nil {
		switch err := store.Holds(ctx, *q.Witness); {
		case err == nil:
			a.Witnessed = true
		case errors.Is(err, locate.ErrOtherCluster):
			return fmt.Errorf("%w; check --context and --etcd-endpoints", err)
		case !errors.Is(err, locate.ErrCannotTell):
			return err
		}
	}
	taken := census.New(store, q.Key != nil)
	if err := store.Scan(ctx, taken); err != nil {
		return err
	}
	a.Stored = &Stored{Source: store.Kind, Revision: store.Revision(), Groups: []census.Group{}}
	encrypted := taken.EncryptedResources()
	for _, group := range taken.Groups() {
		if encrypted[group.Resource] || census.Covers(q.Resources, group.Resource) {
			a.Stored.Groups = append(a.Stored.Groups, group)
		}
	}
	if q.Key == nil {
		return nil
	}
	for _, obstacle := range taken.ProveKey(*q.Key, q.Resources).Obstacles {
		text := obstacle.Reason
		if len(obstacle.Examples) > 0 {
			text = fmt.Sprintf("%s (%d in etcd, such as %s)", text, obstacle.Count, obstacle.Examples[0])
		}
		a.Obstacles = append(a.Obstacles, text)
	}
	a.NotCovered = taken.NotCovered()
	return nil
}
