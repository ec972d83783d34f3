package etcd

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
)

func salvage(t *testing.T, data []byte) (map[string]string, error) {
	s, err := OpenSalvage(t.Context(), SnapshotFile{Path: must.TempFile(t, data)})
	if err != nil {
		return nil, err
	}
	defer s.Close()
	live := map[string]string{}
	return live, s.Scan(t.Context(), func(r Record) error {
		live[r.Key] = string(r.Value)
		return nil
	})
}

// lost counts the keys of want that got lacks, or has with another value.
func lost(got, want map[string]string) (n int) {
	for key, value := range want {
		if got[key] != value {
			n++
		}
	}
	return n
}

func TestOneFlippedBitCostsAtMostOneKey(t *testing.T) {
	db, want := history(t, 200)
	snapshot := storagetest.WithChecksum(db.Bytes())
	random := rand.New(rand.NewPCG(3, 4))
	for i := range 300 {
		at := random.IntN(len(snapshot))
		if i%2 == 0 { // a page's header and first elements are the likeliest to cost more
			at = at/pageSize*pageSize + random.IntN(32)
		}
		data := bytes.Clone(snapshot)
		data[at] ^= 1 << random.IntN(8)
		if got, err := salvage(t, data); err != nil || lost(got, want) > 1 {
			t.Errorf("byte %d of page %d: lost %d keys: %v", at%pageSize, at/pageSize, lost(got, want), err)
		}
	}
}

func TestSalvageOfBrokenStructure(t *testing.T) {
	db, want := history(t, 400)
	want["/large"] = strings.Repeat("x", 5*pageSize)
	db.Put("/large", []byte(want["/large"]))
	member := db.Bytes()
	for name, data := range map[string][]byte{
		"sound":          member,
		"no headers":     slices.Concat(make([]byte, 2*pageSize), member[2*pageSize:]),
		"no branches":    eachPage(member, branchPage, func(_ uint64, page []byte) { clear(page[:pageSize]) }),
		"no leaf counts": eachPage(member, leafPage, func(_ uint64, page []byte) { page[10] = 1 }),
		"empty leaves": eachPage(member, leafPage, func(_ uint64, page []byte) {
			if page[10] > 10 { // not the list of buckets
				page[10] = 0
			}
		}),
		"wrong child": eachPage(member, branchPage, func(_ uint64, page []byte) {
			copy(page[pageHeaderSize+8:][:8], page[pageHeaderSize+elementSize+8:])
		}),
		"wrong root": eachPage(member, leafPage, func(_ uint64, page []byte) {
			if name := page[pageHeaderSize+elementSize:]; bytes.HasPrefix(name, []byte(changesBucket)) {
				root := binary.LittleEndian.Uint64(name[len(changesBucket):])
				copy(name[len(changesBucket):][:8], member[root*pageSize+pageHeaderSize+8:]) // its first child
			}
		}),
		"cycle": eachPage(member, branchPage, func(id uint64, page []byte) {
			binary.LittleEndian.PutUint64(page[pageHeaderSize+8:], id)
		}),
	} {
		if got, err := salvage(t, data); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: %d keys, %d of %d lost: %v", name, len(got), lost(got, want), len(want), err)
		}
	}

	gzipped := storagetest.Gzip(t, member)
	for name, data := range map[string][]byte{"cut": member[:len(member)*9/10+7], "cut gzip": gzipped[:len(gzipped)*9/10]} {
		if got, err := salvage(t, data); err != nil || lost(got, want) > len(want)/2 {
			t.Errorf("%s: %d of %d keys lost: %v", name, lost(got, want), len(want), err)
		}
	}
	for data, want := range map[string]string{"apiVersion: v1": "nothing that can be salvaged", "PK\x03\x04": "archive", "": "is empty"} {
		if _, err := salvage(t, []byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", data, err, want)
		}
	}
}

func TestSalvageRevivesNothingFromFreePages(t *testing.T) {
	db := storagetest.NewDB(t)
	db.Put("/gone", []byte("compacted away"))
	db.Put("/kept", bytes.Repeat([]byte("x"), pageSize))
	db.Forget(2)
	member := db.Bytes()
	if !bytes.Contains(member, []byte("compacted away")) {
		t.Fatal("no free page holds the row, so this would prove nothing")
	}
	if got := must.Get(salvage(t, member)); len(got) != 1 || got["/kept"] == "" {
		t.Errorf("got %q", slices.Sorted(maps.Keys(got)))
	}
}

func FuzzSalvage(f *testing.F) {
	db, _ := history(f, 120)
	base := db.Bytes()
	for page := range byte(8) {
		f.Add([]byte{page, 0, 11, 0xff, page, 0, 15, 0xff, page, 0, 31, 0x7f})
	}
	f.Fuzz(func(t *testing.T, edits []byte) {
		data := bytes.Clone(base)
		for ; len(edits) >= 4; edits = edits[4:] {
			data[(int(edits[0])*pageSize+int(binary.BigEndian.Uint16(edits[1:]))%pageSize)%len(data)] = edits[3]
		}
		if _, err := salvage(t, data); err != nil && !strings.Contains(err.Error(), "snapshot") && !strings.Contains(err.Error(), "gzip") {
			t.Fatal(err)
		}
	})
}
