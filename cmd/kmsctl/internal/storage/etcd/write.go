package etcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// ErrChanged says that a key was written or deleted since it was read.
var ErrChanged = errors.New("the object has changed since it was read")

// Get returns a key's record, which is empty if there is no such key.
func (s *Server) Get(ctx context.Context, key string) (Record, error) { return s.GetAt(ctx, key, 0) }

// GetAt is Get at a revision. The record is also empty if etcd has not reached
// that revision, or has compacted it.
func (s *Server) GetAt(ctx context.Context, key string, revision int64) (Record, error) {
	answer, err := s.read(ctx, &etcdserverpb.RangeRequest{Key: []byte(key), Revision: revision})
	switch {
	case errors.Is(err, rpctypes.ErrCompacted), errors.Is(err, rpctypes.ErrFutureRev):
		return Record{}, nil
	case err != nil || len(answer.Kvs) == 0:
		return Record{}, err
	}
	return recordOf(answer.Kvs[0]), nil
}

// Replace gives old's key a new value and keeps its lease, unless it has changed.
func (s *Server) Replace(ctx context.Context, old Record, value []byte) error {
	return s.ifUnchanged(ctx, old, clientv3.OpPut(old.Key, string(value), clientv3.WithIgnoreLease()))
}

// Delete removes old's key, unless it has changed.
func (s *Server) Delete(ctx context.Context, old Record) error {
	return s.ifUnchanged(ctx, old, clientv3.OpDelete(old.Key))
}

func (s *Server) ifUnchanged(ctx context.Context, old Record, op clientv3.Op) error {
	// An interrupt must not leave the outcome unknown.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	answer, err := s.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(old.Key), "=", old.ModRevision)).Then(op).Commit()
	if err == nil && !answer.Succeeded {
		return ErrChanged
	}
	return err
}
