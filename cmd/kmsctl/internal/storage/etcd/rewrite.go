package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// transactionSize bounds the rows that bbolt holds in memory while writing.
const transactionSize = 512 << 10

// Edit returns the new value of one revision of a key, or nil to keep the old.
// It is called concurrently. Any error but an OmitError ends the rewrite.
type Edit func(Record) ([]byte, error)

// OmitError is how an Edit leaves a revision out.
type OmitError struct{ Reason string }

func (e OmitError) Error() string { return e.Reason }

// Omitted is what a rewrite left out.
type Omitted struct {
	Live map[string]string // the reason for each key that is now deleted
	Old  map[string]int    // how many earlier revisions, for each reason
}

// Rewrite fills the empty file at path with a snapshot that differs from rs only
// in what edit changes. It copies row by row, so nothing comes along from rs's
// free pages.
func (rs *Revisions) Rewrite(ctx context.Context, path string, workers int, edit Edit) (Omitted, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{
		PageSize: rs.snapshot.db.Info().PageSize, InitialMmapSize: int(rs.snapshot.tx.Size()),
		NoSync: true, NoGrowSync: true, // the caller syncs the finished file
	})
	if err != nil {
		return Omitted{}, err
	}
	defer db.Close()
	if err := db.Update(rs.copyOtherBuckets); err != nil {
		return Omitted{}, err
	}
	w := &rowWriter{db: db, omitted: map[string]*row{}, old: map[string]int{}}
	defer w.rollback()
	if err := rs.eachRow(ctx, workers, edit.apply, w.write); err != nil {
		return Omitted{}, err
	}
	omitted, err := w.finish()
	if err != nil {
		return Omitted{}, err
	}
	return omitted, db.View(func(tx *bbolt.Tx) error { return rs.snapshot.appendChecksum(ctx, path, tx.Size()) })
}

func (edit Edit) apply(r *row) (err error) {
	if r.hasValue() {
		value, err := edit(r.record())
		if omit, ok := errors.AsType[OmitError](err); ok {
			r.omit = &omit
			return nil
		} else if err != nil {
			return err
		}
		if value != nil {
			r.kv.Value = value
		}
	}
	r.data, err = proto.Marshal(r.kv)
	return err
}

// copyOtherBuckets copies what etcd keeps beside the keys: leases, users,
// members, alarms, and the revision of the last compaction.
func (rs *Revisions) copyOtherBuckets(tx *bbolt.Tx) error {
	return rs.eachBucket(func(name []byte, from *bbolt.Bucket) error {
		to, err := tx.CreateBucket(name)
		if err != nil || string(name) == changesBucket {
			return err
		}
		return from.ForEach(func(k, v []byte) error { return to.Put(k, bytes.Clone(v)) })
	})
}

// rowWriter appends rows to the bucket of changes.
type rowWriter struct {
	db      *bbolt.DB
	changes *bbolt.Bucket // nil between transactions
	pending int

	omitted map[string]*row // by key, while no later row has replaced it
	old     map[string]int
}

func (w *rowWriter) write(r *row) error {
	if replaced := w.omitted[string(r.kv.GetKey())]; replaced != nil {
		w.old[replaced.omit.Reason]++
		delete(w.omitted, string(r.kv.Key))
	}
	if r.omit != nil {
		w.omitted[string(r.kv.Key)] = &row{id: r.id, omit: r.omit}
		return nil
	}
	return w.put(r.id, r.data)
}

// finish deletes each key whose last revision was left out. etcd rebuilds its
// index from the rows, and would otherwise serve the revision before it.
func (w *rowWriter) finish() (Omitted, error) {
	omitted := Omitted{Live: map[string]string{}, Old: w.old}
	for key, r := range w.omitted {
		omitted.Live[key] = r.omit.Reason
		tombstone, err := proto.Marshal(&mvccpb.KeyValue{Key: []byte(key)})
		if err != nil {
			return Omitted{}, err
		}
		if err := w.put(append(r.id, tombstoneMark), tombstone); err != nil {
			return Omitted{}, err
		}
	}
	return omitted, w.commit()
}

func (w *rowWriter) put(id, data []byte) error {
	if w.changes == nil {
		tx, err := w.db.Begin(true)
		if err != nil {
			return err
		}
		w.changes = tx.Bucket([]byte(changesBucket))
		w.changes.FillPercent = 0.9 // as etcd has it
	}
	if err := w.changes.Put(id, data); err != nil {
		return err
	}
	if w.pending += len(data); w.pending >= transactionSize {
		return w.commit()
	}
	return nil
}

func (w *rowWriter) commit() error {
	if w.changes == nil {
		return nil
	}
	tx := w.changes.Tx()
	w.changes, w.pending = nil, 0
	return tx.Commit()
}

func (w *rowWriter) rollback() {
	if w.changes != nil {
		_ = w.changes.Tx().Rollback() // fails only if already closed
	}
}

// CheckRewrite reads the snapshot at path as a restore would, and proves that
// it equals rs but for its values and for what was omitted. check judges each
// value against the one that rs has, and is called concurrently.
func (rs *Revisions) CheckRewrite(ctx context.Context, path string, omitted Omitted, workers int, check func(before, after Record) error) error {
	written, err := OpenRevisions(ctx, SnapshotFile{Path: path})
	if err != nil {
		return err
	}
	defer written.Close()
	if !written.snapshot.Checksummed || written.snapshot.unverified != (rs.Vouch(ctx) != nil) {
		return errors.New("it has no checksum, or one that vouches for more or less than the input's")
	}
	want, wantErr := rs.digestOtherBuckets()
	got, gotErr := written.digestOtherBuckets()
	if wantErr != nil || gotErr != nil || !bytes.Equal(got, want) {
		return errors.Join(errors.New("its leases, users or settings differ"), wantErr, gotErr)
	}

	missing := rs.Len()
	for _, n := range omitted.Old {
		missing -= n
	}
	err = written.eachRow(ctx, workers, func(after *row) error {
		before, err := rs.rowAt(revision(after.id))
		if err != nil {
			return err
		}
		return compareRows(before, after, omitted, check)
	}, func(*row) error {
		missing--
		return nil
	})
	if err == nil && missing != 0 {
		return fmt.Errorf("it lacks %s", terminal.Plural(missing, "revision"))
	}
	return err
}

func compareRows(before, after *row, omitted Omitted, check func(before, after Record) error) error {
	differs := func() error { return fmt.Errorf("revision %d differs", revision(after.id).main()) }
	switch {
	case before.hasValue() && after.hasValue():
		was, is := before.record(), after.record()
		if before.kv.Value, after.kv.Value = nil, nil; !proto.Equal(before.kv, after.kv) {
			return differs()
		}
		return check(was, is)
	case before.hasValue():
		if _, deleted := omitted.Live[string(before.kv.Key)]; !deleted || !bytes.Equal(before.kv.Key, after.kv.GetKey()) {
			return differs()
		}
	case !bytes.Equal(before.id, after.id) || !proto.Equal(before.kv, after.kv):
		return differs()
	}
	return nil
}

func (rs *Revisions) digestOtherBuckets() ([]byte, error) {
	hash := sha256.New()
	err := rs.eachBucket(func(name []byte, b *bbolt.Bucket) error {
		if fmt.Fprintf(hash, "%q\n", name); string(name) == changesBucket {
			return nil
		}
		return b.ForEach(func(k, v []byte) error {
			_, err := fmt.Fprintf(hash, "%x=%x\n", k, v)
			return err
		})
	})
	return hash.Sum(nil), err
}
