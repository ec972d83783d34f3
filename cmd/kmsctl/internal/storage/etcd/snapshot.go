package etcd

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// revision is how etcd files a change: main (8), '_', sub (8). A deletion has
// one more byte, 't'.
type revision [17]byte

func (r revision) main() int64 { return int64(binary.BigEndian.Uint64(r[:])) }

// Snapshot is an etcdctl snapshot or a member's database.
type Snapshot struct {
	// Checksummed is true of a snapshot, whose checksum has been verified, and
	// false of a member's database.
	Checksummed bool

	source     SnapshotFile
	unverified bool // it has unverifiedMark
	file       *os.File
	db         *bbolt.DB
	tx         *bbolt.Tx
	changes    *bbolt.Bucket
	live       map[string]revision
	newest     revision
}

// OpenSnapshot checks the whole file and finds its live keys.
func OpenSnapshot(ctx context.Context, path string) (*Snapshot, error) {
	return SnapshotFile{Path: path}.Open(ctx)
}

// Open is OpenSnapshot, with f's limit.
func (f SnapshotFile) Open(ctx context.Context) (*Snapshot, error) {
	s := &Snapshot{source: f, live: map[string]revision{}}
	err := guard(func() error {
		if err := s.open(ctx); err != nil {
			return err
		}
		return s.index(ctx)
	})
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("%s: %w", f.Path, err)
	}
	return s, nil
}

func (s *Snapshot) open(ctx context.Context) (err error) {
	if s.file, err = s.source.open(ctx, refuseDamaged); err != nil {
		return err
	}
	var size int64
	if size, s.Checksummed, err = verify(ctx, s.file); err != nil {
		return err
	}
	s.db, err = bbolt.Open(s.source.Path, 0, &bbolt.Options{
		ReadOnly: true,
		Timeout:  100 * time.Millisecond,
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return s.file, nil },
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return errors.New("is in use by a running etcd; take a snapshot with 'kmsctl snapshot'")
	} else if err != nil {
		return damaged("%v", err)
	}
	if s.tx, err = s.db.Begin(false); err != nil {
		return err
	}
	if s.tx.Size() > size {
		return damaged("it has %d of its %d bytes", size, s.tx.Size())
	}
	if err := s.readMark(size); err != nil {
		return err
	}
	return s.checkTree(s.tx.Cursor().Bucket())
}

func (s *Snapshot) bucket(name string) (*bbolt.Bucket, error) {
	b := s.tx.Bucket([]byte(name))
	if b == nil {
		return nil, errors.New("is a bbolt database, but not etcd's; take a snapshot with 'kmsctl snapshot'")
	}
	return b, s.checkTree(b)
}

// compacted returns the revision up to which etcd may have dropped changes.
func (s *Snapshot) compacted() (int64, error) {
	last := int64(1) // an empty etcd's revision
	if s.tx.Bucket([]byte("meta")) == nil {
		return last, nil
	}
	meta, err := s.bucket("meta")
	if err != nil {
		return 0, err
	}
	for _, name := range []string{"scheduledCompactRev", "finishedCompactRev"} {
		if v := meta.Get([]byte(name)); len(v) >= len(revision{}) {
			last = max(last, revision(v).main())
		}
	}
	return last, nil
}

// index learns the last change of each live key.
func (s *Snapshot) index(ctx context.Context) error {
	return s.replay(ctx, func(rev revision, deleted bool, kv *mvccpb.KeyValue) error {
		if deleted {
			delete(s.live, string(kv.Key))
		} else {
			s.live[string(kv.Key)] = rev
		}
		return nil
	})
}

// replay checks every change, and passes it to visit, oldest first.
func (s *Snapshot) replay(ctx context.Context, visit func(rev revision, deleted bool, kv *mvccpb.KeyValue) error) (err error) {
	s.newest = revision{}
	if s.changes, err = s.bucket(changesBucket); err != nil {
		return err
	}
	compacted, err := s.compacted()
	if err != nil {
		return err
	}
	task := terminal.Begin(ctx, "reading revisions", s.changes.Stats().KeyN)
	defer task.End()
	c := s.changes.Cursor()
	for k, v := c.First(); k != nil; k, v = c.Next() {
		if err := ctx.Err(); err != nil {
			return err
		}
		deleted := len(k) == len(revision{})+1 && k[len(k)-1] == tombstoneMark
		if len(k) != len(revision{}) && !deleted || k[8] != '_' || bytes.Compare(k[:len(revision{})], s.newest[:]) <= 0 {
			return damaged("the change after revision %d is unreadable", s.newest.main())
		}
		rev := revision(k)
		// With no checksum, a gap is the only sign that changes were lost.
		if next := max(s.newest.main(), compacted) + 1; !s.Checksummed && rev.main() > next {
			return damaged("revision %d is missing", next)
		}
		s.newest = rev
		task.Add(1)
		if len(v) == 0 && rev.main() <= compacted {
			continue // left by 'etcdutl snapshot restore --bump-revision'
		}
		kv, err := s.decode(rev, v)
		if err != nil {
			return err
		}
		if err := visit(rev, deleted, kv); err != nil {
			return err
		}
	}
	return nil
}

func (s *Snapshot) decode(rev revision, v []byte) (*mvccpb.KeyValue, error) {
	kv := new(mvccpb.KeyValue)
	if int64(len(v)) > s.tx.Size() || proto.Unmarshal(v, kv) != nil || len(kv.Key) == 0 {
		return nil, damaged("revision %d is unreadable", rev.main())
	}
	return kv, nil
}

// Scan calls visit with every live key, in order, until visit fails.
func (s *Snapshot) Scan(ctx context.Context, visit func(Record) error) error {
	task := terminal.Begin(ctx, "reading objects", len(s.live))
	defer task.End()
	for _, key := range slices.Sorted(maps.Keys(s.live)) {
		task.Add(1)
		if err := ctx.Err(); err != nil {
			return err
		}
		record, _, err := s.Get(key)
		if err == nil {
			err = visit(record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Get returns a key's record, and whether the key is live.
func (s *Snapshot) Get(key string) (record Record, live bool, err error) {
	rev, live := s.live[key]
	if !live {
		return Record{}, false, nil
	}
	err = guard(func() error {
		kv, err := s.decode(rev, s.changes.Get(rev[:]))
		if err == nil {
			record = recordOf(kv)
		}
		return err
	})
	if err != nil {
		return Record{}, false, fmt.Errorf("%s: %w", s.source.Path, err)
	}
	return record, true, nil
}

// Revision is the newest in the file.
func (s *Snapshot) Revision() int64 { return s.newest.main() }

// Close releases the file.
func (s *Snapshot) Close() error {
	if s.tx != nil {
		_ = s.tx.Rollback() // fails only if already closed
	}
	if s.db != nil {
		return s.db.Close()
	}
	return s.file.Close()
}
