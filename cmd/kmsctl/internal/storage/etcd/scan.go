package etcd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

const (
	// pageKeys keeps a reply under 8 MiB, at the 1.5 MiB that etcd allows a value.
	// Nothing tells a value's size before etcd has loaded it, not even a read of
	// keys alone, and large values often follow small ones.
	pageKeys = 5
	// pagesInFlight hides the network's delay.
	pagesInFlight = 6
	// keysPerCut is how many keys etcd counts in about the time that one more request takes it.
	keysPerCut = 128
)

// keyRange is the keys from start up to, but not including, end. A nil end is none.
type keyRange struct{ start, end []byte }

// rangeOf returns the keys with a prefix, which may be empty.
func rangeOf(prefix string) keyRange {
	return keyRange{[]byte(cmp.Or(prefix, "\x00")), prefixEnd([]byte(prefix))}
}

// prefixEnd returns the first key after all those with a prefix, or nil.
func prefixEnd(prefix []byte) []byte {
	if end := clientv3.GetPrefixRangeEnd(string(prefix)); end != "\x00" {
		return []byte(end)
	}
	return nil
}

// after returns what is left of r after a key, in pieces. For each page etcd
// counts all the keys in the page's range, so reading one long range would cost
// it the square of its length. The cuts fall where the key's prefixes end, from
// the shortest prefix on, and there are more of them the more keys are left.
func (r keyRange) after(key []byte, keysLeft int64) []keyRange {
	var pieces []keyRange
	for length := 1; length < len(key) && int64(len(pieces)) < keysLeft/keysPerCut; length++ {
		if cut := prefixEnd(key[:length]); cut != nil && (r.end == nil || bytes.Compare(cut, r.end) < 0) {
			pieces, r.end = append(pieces, keyRange{cut, r.end}), cut
		}
	}
	return append(pieces, keyRange{slices.Concat(key, []byte{0}), r.end})
}

// Scan calls visit with every live key under prefix, in no order, until visit
// fails. It reads at one revision, unless etcd compacts that away meanwhile; the
// remaining keys are then read at a newer one.
func (s *Server) Scan(ctx context.Context, prefix string, visit func(Record) error) error {
	task := terminal.Begin(ctx, "reading etcd", 0)
	defer task.End()
	s.rewritten = nil
	for left := []keyRange{rangeOf(prefix)}; len(left) > 0; {
		var err error
		if s.revision, err = s.now(ctx); err != nil {
			return err
		}
		left, err = s.readRanges(ctx, left, s.revision, task, func(kv *mvccpb.KeyValue) error {
			record := recordOf(kv)
			if record.ModRevision > record.CreateRevision {
				s.rewritten = append(s.rewritten, version{record.Key, record.ModRevision})
			}
			return visit(record)
		})
		if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
			return err
		}
	}
	return nil
}

// Revision is the newest at which Scan has read.
func (s *Server) Revision() int64 { return s.revision }

// page is the start of a range.
type page struct {
	keyRange
	*etcdserverpb.RangeResponse
	err error
}

// readRanges visits the keys of some ranges, as they were at one revision. With
// rpctypes.ErrCompacted it returns the ranges that it has not read.
func (s *Server) readRanges(ctx context.Context, todo []keyRange, revision int64, task *terminal.Task, visit func(*mvccpb.KeyValue) error) ([]keyRange, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		pages       = make(chan page, pagesInFlight)
		inFlight    int
		compacted   []keyRange
		read, total int64
		counts      = len(todo) == 1 // so the first page states the total
	)
	for len(todo) > 0 || inFlight > 0 {
		for ; len(todo) > 0 && inFlight < pagesInFlight; inFlight++ {
			next := todo[len(todo)-1]
			todo = todo[:len(todo)-1]
			go func() { pages <- s.readPage(ctx, next, revision) }()
		}
		p := <-pages
		inFlight--
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case errors.Is(p.err, rpctypes.ErrCompacted):
			compacted = append(compacted, p.keyRange)
			continue
		case p.err != nil:
			return nil, p.err
		}
		if counts && read == 0 {
			total = p.Count
			task.SetTotal(int(total))
		}
		if n := len(p.Kvs); p.More && n > 0 {
			todo = append(todo, p.after(p.Kvs[n-1].Key, p.Count-int64(n))...)
		}
		for _, kv := range p.Kvs {
			if err := visit(kv); err != nil {
				return nil, err
			}
			read++
			task.Add(1)
		}
	}
	switch {
	case len(compacted) > 0:
		return compacted, rpctypes.ErrCompacted
	case counts && read < total:
		return nil, fmt.Errorf("etcd at %s counts %d keys, and gave only %d of them; give a member's own address", s, total, read)
	}
	return nil, nil
}

// readPage spares the other members a question, unless this one lags behind the revision.
func (s *Server) readPage(ctx context.Context, r keyRange, revision int64) page {
	request := &etcdserverpb.RangeRequest{Key: r.start, RangeEnd: r.end, Limit: pageKeys, Revision: revision, Serializable: true}
	if r.end == nil {
		request.RangeEnd = []byte{0}
	}
	answer, err := s.read(ctx, request)
	if errors.Is(err, rpctypes.ErrFutureRev) {
		request.Serializable = false
		answer, err = s.read(ctx, request)
	}
	return page{r, answer, err}
}
