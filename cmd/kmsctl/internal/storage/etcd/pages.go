package etcd

import (
	"bytes"
	"context"
	"encoding/binary"
	"os"
)

// The layout of a bbolt page: id (8), flags (2), count (2), overflow (4), then its elements.
const (
	pageHeaderSize = 16
	elementSize    = 16
	branchPage     = 1
	leafPage       = 2
)

// pages reads a bbolt file and trusts none of it.
type pages struct {
	file           *os.File
	size, pageSize int64
	sound          []bool // by page: a walk has read it, and found no fault
}

// element is a key and its value in a leaf, or a key and its child in a branch.
type element struct {
	offset             int64 // of the key, in the file; the value follows it
	keySize, valueSize int64

	// Of a branch's element. A leaf's are not read, but for its first key.
	key   []byte
	child uint64
}

// open returns the page that lists the buckets, or 0 if both headers are lost.
func (p *pages) open(f *os.File) (root uint64, err error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	p.file, p.size, p.pageSize = f, info.Size(), usualPageSize
	h, found := readHeader(p.bytesAt(0, headSize))
	if found {
		p.pageSize = int64(h.PageSize)
	}
	p.sound = make([]bool, (p.size+p.pageSize-1)/p.pageSize)
	return h.RootPage, nil
}

// bytesAt returns as much of a range as the file and the disk will give.
func (p *pages) bytesAt(offset, size int64) []byte {
	data := make([]byte, max(0, min(size, p.size-offset)))
	n, _ := p.file.ReadAt(data, offset)
	return data[:n]
}

// walk visits the elements of the leaves of the tree with that root. It returns
// the revisions that the pages cover which it could not read, if keys are revisions.
func (p *pages) walk(ctx context.Context, root uint64, visit func(element)) (lost []span) {
	clear(p.sound)
	return p.walkUnder(ctx, element{child: root}, allRevisions, visit)
}

func (p *pages) walkUnder(ctx context.Context, parent element, revisions span, visit func(element)) (lost []span) {
	elements, isLeaf, ok := p.page(parent.child, parent.key)
	if !ok || ctx.Err() != nil {
		return []span{revisions}
	}
	for i, e := range elements {
		if isLeaf {
			visit(e)
			continue
		}
		// The neighbours give the bounds, since this element may be the damaged one.
		child := revisions
		if i > 0 && len(elements[i-1].key) >= len(revision{}) {
			child.from = revision(elements[i-1].key).main()
		}
		if i+1 < len(elements) && len(elements[i+1].key) >= len(revision{}) {
			child.to = revision(elements[i+1].key).main()
		}
		lost = append(lost, p.walkUnder(ctx, e, child, visit)...)
	}
	return lost
}

// page reads a page once. bbolt writes the keys and values in order, straight
// after the list of elements, so a wrong count, position or size shows. So does
// a wrong id, unless the page is a root, whose firstKey no parent states.
func (p *pages) page(id uint64, firstKey []byte) (elements []element, isLeaf, ok bool) {
	if id >= uint64(len(p.sound)) || p.sound[id] {
		return nil, false, false
	}
	start, le := int64(id)*p.pageSize, binary.LittleEndian
	head := p.bytesAt(start, pageHeaderSize)
	if len(head) < pageHeaderSize || le.Uint64(head) != id {
		return nil, false, false
	}
	flags, count, length := le.Uint16(head[8:]), int64(le.Uint16(head[10:])), 1+int64(le.Uint32(head[12:]))
	next := pageHeaderSize + count*elementSize
	list := p.bytesAt(start, next)
	if isLeaf = flags == leafPage; !isLeaf && flags != branchPage || int64(len(list)) < next {
		return nil, false, false
	}
	for at := int64(pageHeaderSize); at < int64(len(list)); at += elementSize {
		// A leaf's element is flags, position, key size and value size, and a
		// branch's is position, key size and child.
		e, fields := element{offset: start + next, child: le.Uint64(list[at+8:])}, list[at:]
		if isLeaf {
			fields, e.valueSize = fields[4:], int64(le.Uint32(fields[12:]))
		}
		e.keySize = int64(le.Uint32(fields[4:]))
		end := next + e.keySize + e.valueSize
		if at+int64(le.Uint32(fields)) != next || end > length*p.pageSize || start+end > p.size {
			return nil, false, false
		}
		if !isLeaf || len(elements) == 0 {
			e.key = p.bytesAt(e.offset, e.keySize)
		}
		elements, next = append(elements, e), end
	}
	if len(elements) == 0 && !isLeaf || firstKey != nil && (len(elements) == 0 || !bytes.Equal(elements[0].key, firstKey)) {
		return nil, false, false
	}
	for page := int64(id); page*p.pageSize < start+next; page++ {
		p.sound[page] = true
	}
	return elements, isLeaf, true
}

// overwritten reports whether another page starts between page id and end, as
// when a part of a free page has been used again.
func (p *pages) overwritten(id, end int64) bool {
	for id++; id*p.pageSize < min(end, p.size); id++ {
		if head := p.bytesAt(id*p.pageSize, 8); len(head) == 8 && int64(binary.LittleEndian.Uint64(head)) == id {
			return true
		}
	}
	return false
}
