package etcd

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// maxOldRevisions bounds what History asks of a running etcd.
const maxOldRevisions = 10_000

// version is one write to a key that had a value before.
type version struct {
	key      string
	revision int64
}

// History calls visit with the earlier values that etcd still keeps of the
// wanted keys, from the most recently written key on. It follows a Scan, and so
// misses deleted keys. Only a watch shows those, and etcd loads all of a watch's
// backlog into memory at once.
func (s *Server) History(ctx context.Context, wanted func(key string) bool, visit func(Record)) error {
	task := terminal.Begin(ctx, "reading old revisions", 0)
	defer task.End()
	todo := slices.DeleteFunc(slices.Clone(s.rewritten), func(v version) bool { return !wanted(v.key) })
	slices.SortFunc(todo, func(a, b version) int { return cmp.Compare(b.revision, a.revision) })
	var compacted int64 // no write up to this revision has a predecessor left
	for read := 0; len(todo) > 0 && read < maxOldRevisions; todo = todo[1:] {
		next := todo[0]
		if next.revision <= compacted {
			continue
		}
		earlier, err := s.GetAt(ctx, next.key, next.revision-1)
		if err != nil {
			return fmt.Errorf("read etcd's old revisions: %w", err)
		}
		read++
		task.Add(1)
		if earlier.Key == "" {
			compacted = next.revision
			continue
		}
		visit(earlier)
		if earlier.ModRevision > earlier.CreateRevision {
			todo = append(todo, version{earlier.Key, earlier.ModRevision})
		}
	}
	return nil
}

// History calls visit with the values of the wanted keys that were replaced or
// deleted, and that the file still holds.
func (s *Snapshot) History(ctx context.Context, wanted func(key string) bool, visit func(Record)) error {
	return guard(func() error {
		return s.replay(ctx, func(rev revision, deleted bool, kv *mvccpb.KeyValue) error {
			if !deleted && s.live[string(kv.Key)] != rev && wanted(string(kv.Key)) {
				visit(recordOf(kv))
			}
			return nil
		})
	})
}
