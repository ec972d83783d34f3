package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/status"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

func (s *Server) maintenance() etcdserverpb.MaintenanceClient {
	return etcdserverpb.NewMaintenanceClient(s.client.ActiveConnection())
}

// roomFactor leaves a disk that may be etcd's own twice the database's size.
const roomFactor = 3

// Save fills an empty file with a snapshot, as etcdctl does, and reads it back.
func (s *Server) Save(ctx context.Context, file *os.File) error {
	asking, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	state, err := s.maintenance().Status(asking, &etcdserverpb.StatusRequest{})
	if err != nil {
		return s.explainSnapshot(err)
	}
	var disk syscall.Statfs_t
	if err := syscall.Fstatfs(int(file.Fd()), &disk); err != nil {
		return err
	}
	if free, need := disk.Bavail*uint64(disk.Bsize), roomFactor*uint64(state.DbSize); free < need {
		return fmt.Errorf("the disk has %s free, and a snapshot wants %s, %d times its size, since etcd may share that disk",
			humanize.IBytes(free), humanize.IBytes(need), roomFactor)
	}
	if err := s.download(ctx, file, state.DbSize); err != nil {
		return err
	}
	return Verify(ctx, file.Name())
}

func (s *Server) download(ctx context.Context, w io.Writer, size int64) error {
	task := terminal.Begin(ctx, "saving etcd", int(size))
	defer task.End()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	idle := time.AfterFunc(requestTimeout, func() { cancel(fmt.Errorf("etcd at %s has stopped sending its snapshot", s)) })
	defer idle.Stop()
	stream, err := s.maintenance().Snapshot(ctx, &etcdserverpb.SnapshotRequest{})
	for err == nil {
		var chunk *etcdserverpb.SnapshotResponse
		if chunk, err = stream.Recv(); err == nil {
			if _, err := w.Write(chunk.Blob); err != nil {
				return err
			}
			task.Add(len(chunk.Blob))
			idle.Reset(requestTimeout)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return cmp.Or(context.Cause(ctx), s.explainSnapshot(err))
}

func (s *Server) explainSnapshot(err error) error {
	return fmt.Errorf("save etcd at %s: %s; where etcd has users, a snapshot takes the role root", s, status.Convert(err).Message())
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
