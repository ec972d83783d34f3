package etcd

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Salvage is what can still be read of a damaged snapshot. It uses neither the
// checksum nor bbolt, which both give up at the first fault.
//
// Where a key's last revision is lost, it has the one before. So it may hold
// old values and deleted keys, and may lack keys without knowing it.
type Salvage struct {
	pages
	latest map[string]foundRow
	newest int64
}

// foundRow is where a revision's value lies in the file.
type foundRow struct {
	revision     revision
	deleted      bool
	offset, size int64
}

// span is a range of revisions, with both its ends.
type span struct{ from, to int64 }

var allRevisions = span{0, math.MaxInt64}

// OpenSalvage reads the pages that the file's tree still leads to. Only for
// the revisions of a broken branch does it search the others, since free pages
// hold rows that etcd dropped long ago.
func OpenSalvage(ctx context.Context, file SnapshotFile) (*Salvage, error) {
	f, err := file.open(ctx, keepDamaged)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	s := &Salvage{latest: map[string]foundRow{}}
	if err = s.read(ctx, f); err == nil && len(s.latest) == 0 {
		err = errors.New("holds nothing that can be salvaged; check that it is an etcd snapshot")
	}
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	return s, nil
}

func (s *Salvage) read(ctx context.Context, f *os.File) error {
	root, err := s.open(f)
	if err != nil {
		return err
	}
	var changesRoot uint64 // stays 0 for a bucket so small that it has no page of its own
	s.walk(ctx, root, func(e element) {
		entry := s.bytesAt(e.offset, int64(len(changesBucket))+8)
		if value, named := bytes.CutPrefix(entry, []byte(changesBucket)); named && e.keySize == int64(len(changesBucket)) && len(value) == 8 {
			changesRoot = binary.LittleEndian.Uint64(value)
		}
	})
	lost := s.walk(ctx, changesRoot, func(e element) {
		key, r, ok := parseRow(s.bytesAt(e.offset, e.keySize+min(e.valueSize, maxRowHead)), e.offset)
		if ok {
			s.add(key, r)
		}
	})
	// A row that is newer than all in the tree means that the root was wrong.
	newest := s.newest
	if s.search(ctx, append(lost, span{newest + 1, math.MaxInt64})); len(lost) == 0 && s.newest > newest {
		s.search(ctx, []span{allRevisions})
	}
	return ctx.Err()
}

func (s *Salvage) add(key string, r foundRow) {
	s.newest = max(s.newest, r.revision.main())
	if known, ok := s.latest[key]; !ok || bytes.Compare(r.revision[:], known.revision[:]) > 0 {
		s.latest[key] = r
	}
}

// rowMark is the middle of a row's id: the separator, then the high bytes of a
// small sub-revision.
var rowMark = []byte("_\x00\x00\x00\x00")

// search looks for the lost revisions in every page that is not a sound leaf.
func (s *Salvage) search(ctx context.Context, lost []span) {
	for id := range int64(len(s.sound)) {
		if s.sound[id] || ctx.Err() != nil {
			continue
		}
		data := s.bytesAt(id*s.pageSize, s.pageSize+maxRowHead)
		for at := 0; at < int(s.pageSize) && at+8 < len(data); at++ {
			skip := bytes.Index(data[at+8:], rowMark)
			if at += skip; skip < 0 || at >= int(s.pageSize) {
				break
			}
			key, r, ok := parseRow(data[at:], id*s.pageSize+int64(at))
			wanted := func(l span) bool { return l.from <= r.revision.main() && r.revision.main() <= l.to }
			if ok && slices.ContainsFunc(lost, wanted) && !s.overwritten(id, r.offset+r.size) {
				s.add(key, r)
			}
		}
	}
}

// maxRowHead is room for all of a row that comes before its value.
const maxRowHead = 4 << 10

// The fields of mvccpb.KeyValue, in the order in which etcd writes them.
const (
	keyField         = 1
	modRevisionField = 3
	valueField       = 5
)

// parseRow reads a row's id and the fields before its value, from data that
// lies at offset in the file. A row with a value repeats its revision, which
// tells it from bytes that only look like one.
func parseRow(data []byte, offset int64) (key string, r foundRow, ok bool) {
	if len(data) <= len(r.revision) || data[8] != '_' {
		return "", r, false
	}
	r.revision, r.deleted = revision(data), data[len(r.revision)] == tombstoneMark
	rest := data[len(r.revision):]
	if r.deleted {
		rest = rest[1:]
	}
	field, kind, n := protowire.ConsumeTag(rest)
	if n < 0 || field != keyField || kind != protowire.BytesType {
		return "", r, false
	}
	key, size := protowire.ConsumeString(rest[n:])
	if size < 0 || r.deleted {
		return key, r, size > 0
	}
	var modified uint64
	for rest = rest[n+size:]; ; rest = rest[n+size:] {
		var number uint64 // a revision, the version, or the value's length
		if field, _, n = protowire.ConsumeTag(rest); n < 0 {
			return "", r, false
		}
		if number, size = protowire.ConsumeVarint(rest[n:]); size < 0 {
			return "", r, false
		}
		switch field {
		case modRevisionField:
			modified = number
		case valueField:
			r.offset, r.size = offset+int64(len(data)-len(rest)+n+size), int64(number)
			return key, r, int64(modified) == r.revision.main() && number <= math.MaxInt32
		}
	}
}

// Scan calls visit with every key that seems live, in order. A value that the
// end of the file cuts comes short.
func (s *Salvage) Scan(ctx context.Context, visit func(Record) error) error {
	for _, key := range slices.Sorted(maps.Keys(s.latest)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if r := s.latest[key]; !r.deleted {
			if err := visit(Record{Key: key, Value: s.bytesAt(r.offset, r.size)}); err != nil {
				return err
			}
		}
	}
	return nil
}

// Close releases the file.
func (s *Salvage) Close() error { return s.file.Close() }
