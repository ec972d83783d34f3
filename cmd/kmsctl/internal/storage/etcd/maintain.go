package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func (s *Server) maintenance() etcdserverpb.MaintenanceClient {
	return etcdserverpb.NewMaintenanceClient(s.client.ActiveConnection())
}

// Size returns the size of the database, which is that of a snapshot.
func (s *Server) Size(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	status, err := s.maintenance().Status(ctx, &etcdserverpb.StatusRequest{})
	if err != nil {
		return 0, s.explain(err)
	}
	return status.DbSize, nil
}

// Save writes a snapshot, as etcdctl does.
func (s *Server) Save(ctx context.Context, w io.Writer) error {
	snapshot, err := s.client.Snapshot(ctx) // SnapshotWithVersion adds only what etcd before 3.6 lacks
	if err != nil {
		return s.explain(err)
	}
	defer snapshot.Close()
	_, err = io.Copy(w, snapshot)
	return err
}

// ClearHistory discards all old revisions, and then the free pages that held
// them, on one member at a time. A member serves nothing while it is defragmented,
// so none is touched unless all answer.
func (s *Server) ClearHistory(ctx context.Context) error {
	now, err := s.now(ctx)
	if err != nil {
		return err
	}
	list, err := s.members(ctx)
	if err != nil {
		return err
	}
	members := make([]*Server, len(list))
	for i, m := range list {
		if members[i], err = s.dialMember(ctx, m); err != nil {
			return fmt.Errorf("etcd's member %s: %w", m.Name, err)
		}
		defer members[i].Close()
	}
	for i, member := range members {
		if err := member.clearUpTo(ctx, now); err != nil {
			return fmt.Errorf("etcd's member %s: %w", list[i].Name, err)
		}
	}
	return nil
}

func (s *Server) clearUpTo(ctx context.Context, revision int64) error {
	// Only the member that is asked waits for its compaction to end, and it does so even if another began it.
	if _, err := s.client.Compact(ctx, revision, clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return err
	}
	if _, err := s.maintenance().Defragment(ctx, &etcdserverpb.DefragmentRequest{}); err != nil {
		return err
	}
	_, err := s.now(ctx) // it has caught up again
	return err
}
