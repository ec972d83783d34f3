package etcd

import (
	"context"
	"runtime/debug"

	"go.etcd.io/bbolt"
)

// guard runs a use of bbolt, which trusts its file: damage makes it panic, or
// fault on memory outside its map.
func guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = damaged("a page is unreadable")
		}
	}()
	return use()
}

// checkTree proves that a bucket's pages form a tree inside the file. On a
// cycle bbolt would exhaust the stack or memory, which guard cannot catch.
func (s *Snapshot) checkTree(b *bbolt.Bucket) error {
	if b.Root() == 0 { // a small bucket, stored inside its parent as one leaf
		if stats := b.Stats(); stats.BranchPageN > 0 || stats.InlineBucketInuse == 0 {
			return damaged("a bucket is unreadable")
		}
		return nil
	}
	tree := pages{file: s.file, size: s.tx.Size(), pageSize: int64(s.db.Info().PageSize)}
	tree.sound = make([]bool, tree.size/tree.pageSize)
	if lost := tree.walk(context.Background(), uint64(b.Root()), func(element) {}); len(lost) > 0 {
		return damaged("a page is unreadable, or out of place")
	}
	return nil
}
