package etcd

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	changesBucket = "key"
	tombstoneMark = 't'

	// A batch is the rows that one worker takes at a time.
	batchRows  = 32
	batchBytes = 128 << 10
)

// Revisions is a snapshot read row by row, old revisions included. Unlike a
// Snapshot it keeps no list of the keys, so its memory does not grow with the
// file.
type Revisions struct {
	snapshot *Snapshot
	rows     int
	lookups  sync.Mutex // a bbolt transaction is not safe for concurrent use
}

// OpenRevisions opens a snapshot or a member's database.
func OpenRevisions(ctx context.Context, file SnapshotFile) (*Revisions, error) {
	rs := &Revisions{snapshot: &Snapshot{source: file}}
	err := guard(func() (err error) {
		if err := rs.snapshot.open(ctx); err != nil {
			return err
		}
		if rs.snapshot.changes, err = rs.snapshot.bucket(changesBucket); err != nil {
			return err
		}
		rs.rows = rs.snapshot.changes.Stats().KeyN
		if rs.snapshot.Checksummed {
			return nil
		}
		// Only a replay can find the damage in a file with no checksum.
		return rs.snapshot.replay(ctx, func(revision, bool, *mvccpb.KeyValue) error { return nil })
	})
	if err != nil {
		rs.Close()
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	return rs, nil
}

// Len returns the number of revisions.
func (rs *Revisions) Len() int { return rs.rows }

// EachKey calls visit with the key of every revision. It reads no value.
func (rs *Revisions) EachKey(visit func(key string)) error {
	return rs.read(func() error {
		return rs.snapshot.changes.ForEach(func(_, data []byte) error {
			if field, _, n := protowire.ConsumeTag(data); n > 0 && field == keyField {
				key, _ := protowire.ConsumeString(data[n:])
				visit(key)
			}
			return nil
		})
	})
}

// Vouch is that of a Snapshot. What Rewrite makes of rs gives the same verdict.
func (rs *Revisions) Vouch(ctx context.Context) error { return rs.snapshot.Vouch(ctx) }

// Close releases the file.
func (rs *Revisions) Close() error { return rs.snapshot.Close() }

// row is one entry of the bucket of changes.
type row struct {
	id []byte
	// kv is nil in the empty row that 'etcdutl snapshot restore --bump-revision' leaves.
	kv *mvccpb.KeyValue

	// Rewrite sets one of these.
	data []byte
	omit *OmitError
}

func (r *row) hasValue() bool { return r.kv != nil && len(r.id) == len(revision{}) }

func (r *row) record() Record { return Record{Key: string(r.kv.Key), Value: r.kv.Value} }

// read runs a use of the mapped file, and names the file if that fails.
func (rs *Revisions) read(use func() error) error {
	if err := guard(use); err != nil {
		return fmt.Errorf("%s: %w", rs.snapshot.source.Path, err)
	}
	return nil
}

// newRow copies a row out of the mapped file.
func (rs *Revisions) newRow(id, data []byte) (r *row, err error) {
	if len(id) != len(revision{}) && (len(id) != len(revision{})+1 || id[len(id)-1] != tombstoneMark) {
		return nil, damaged("a revision is unreadable")
	}
	r = &row{id: bytes.Clone(id)}
	if len(data) > 0 {
		r.kv, err = rs.snapshot.decode(revision(id), data)
	}
	return r, err
}

// rowAt returns the row of a revision, whether that is a deletion or not.
func (rs *Revisions) rowAt(rev revision) (r *row, err error) {
	rs.lookups.Lock()
	defer rs.lookups.Unlock()
	err = rs.read(func() error {
		id, data := rs.snapshot.changes.Cursor().Seek(rev[:])
		if !bytes.HasPrefix(id, rev[:]) {
			return fmt.Errorf("has no revision %d", rev.main())
		}
		r, err = rs.newRow(id, data)
		return err
	})
	return r, err
}

func (rs *Revisions) eachBucket(visit func(name []byte, b *bbolt.Bucket) error) error {
	return rs.read(func() error {
		return rs.snapshot.tx.ForEach(func(name []byte, _ *bbolt.Bucket) error {
			b, err := rs.snapshot.bucket(string(name))
			if err != nil {
				return err
			}
			return visit(name, b)
		})
	})
}

// eachRow gives every row to work, on several goroutines, and then to collect,
// in order of revision.
func (rs *Revisions) eachRow(ctx context.Context, workers int, work, collect func(*row) error) error {
	group, ctx := errgroup.WithContext(ctx)
	queue := make(chan chan []*row, workers)
	group.Go(func() error {
		defer close(queue)
		cursor := rs.snapshot.changes.Cursor()
		for next := cursor.First; ; next = cursor.Next {
			batch, err := rs.readBatch(next, cursor.Next)
			if err != nil || len(batch) == 0 {
				return err
			}
			done := make(chan []*row, 1)
			select {
			case queue <- done:
			case <-ctx.Done():
				return ctx.Err()
			}
			group.Go(func() error {
				defer close(done)
				err := forAll(ctx, batch, work)
				if err == nil {
					done <- batch
				}
				return err
			})
		}
	})
	group.Go(func() error {
		for done := range queue {
			if err := forAll(ctx, <-done, collect); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

func (rs *Revisions) readBatch(first, next func() (id, data []byte)) (batch []*row, err error) {
	err = rs.read(func() error {
		size := 0
		for id, data := first(); id != nil; id, data = next() {
			r, err := rs.newRow(id, data)
			if err != nil {
				return err
			}
			batch = append(batch, r)
			if size += len(data); size >= batchBytes || len(batch) == batchRows {
				break
			}
		}
		return nil
	})
	return batch, err
}

func forAll(ctx context.Context, rows []*row, visit func(*row) error) error {
	for _, r := range rows {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}
