package etcd

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
)

const pageSize = 4096

// history returns a database of many pages, and the keys that are live in it.
func history(t testing.TB, changes int) (*storagetest.DB, map[string]string) {
	db, live := storagetest.NewDB(t), map[string]string{}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range changes {
		key := fmt.Sprint("/key/", random.IntN(changes/4))
		if _, exists := live[key]; exists && random.IntN(3) == 0 {
			db.Delete(key)
			delete(live, key)
			continue
		}
		live[key] = fmt.Sprintf("%0100d", i)
		db.Put(key, []byte(live[key]))
	}
	return db, live
}

func read(ctx context.Context, path string) (map[string]string, error) {
	s, err := OpenSnapshot(ctx, path)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	live := map[string]string{}
	return live, s.Scan(ctx, func(r Record) error {
		live[r.Key] = string(r.Value)
		return nil
	})
}

func TestOnlyLiveKeysAreRead(t *testing.T) {
	db, want := history(t, 400)
	db.Bump(1_000_000)
	db.Put("/after", []byte("bump"))
	want["/after"] = "bump"
	member, snapshot := db.Bytes(), storagetest.WithChecksum(db.Bytes())
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	for name, data := range map[string][]byte{
		"snapshot":         snapshot,
		"member":           member,
		"member with room": slices.Concat(member, make([]byte, 8*pageSize)),
		"gzipped snapshot": storagetest.Gzip(t, snapshot),
		"gzipped member":   storagetest.Gzip(t, member),
	} {
		path := must.TempFile(t, data)
		if got, err := read(t.Context(), path); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: %d keys, want %d: %v", name, len(got), len(want), err)
		}
		if after, _ := os.ReadFile(path); !bytes.Equal(after, data) {
			t.Errorf("%s: the file changed", name)
		}
	}
	if left, _ := os.ReadDir(tmp); len(left) > 0 {
		t.Errorf("%s was left in TMPDIR", left[0].Name())
	}

	r, w, err := os.Pipe()
	must.Do(t, err)
	defer r.Close()
	go func() {
		_, _ = w.Write(snapshot) // a failure shows as a truncated file
		w.Close()
	}()
	if got, err := read(t.Context(), fmt.Sprint("/dev/fd/", r.Fd())); err != nil || !maps.Equal(got, want) {
		t.Errorf("pipe: %d keys, want %d: %v", len(got), len(want), err)
	}
}

// eachPage returns a copy of db in which change has seen every page of a kind.
func eachPage(db []byte, kind uint16, change func(id uint64, page []byte)) []byte {
	db = bytes.Clone(db)
	for id := range uint64(len(db) / pageSize) {
		if page := db[id*pageSize:]; binary.LittleEndian.Uint64(page) == id && binary.LittleEndian.Uint16(page[8:]) == kind {
			change(id, page)
		}
	}
	return db
}

func TestBadFiles(t *testing.T) {
	db, _ := history(t, 400)
	member, snapshot := db.Bytes(), storagetest.WithChecksum(db.Bytes())
	flipped := bytes.Clone(snapshot)
	flipped[len(flipped)/2] ^= 1
	gzipped := storagetest.Gzip(t, snapshot)
	db.Lose()
	db.Put("/last", nil)

	foreign := filepath.Join(t.TempDir(), "other.db")
	other, err := bbolt.Open(foreign, 0o600, nil)
	if err != nil || other.Close() != nil {
		t.Fatal(err)
	}
	file := func(data []byte) string { return must.TempFile(t, data) }
	leaves := func(change func(page []byte)) string {
		return file(eachPage(member, leafPage, func(_ uint64, page []byte) {
			if page[10] > 10 { // not the list of buckets
				change(page)
			}
		}))
	}
	for name, c := range map[string]struct{ path, want string }{
		"missing":            {filepath.Join(t.TempDir(), "none"), "no such file"},
		"folder":             {t.TempDir(), "is a directory"},
		"locked":             {db.Path(), "in use by a running etcd"},
		"empty":              {file(nil), "is empty"},
		"text":               {file([]byte("apiVersion: v1\n")), "not an etcd snapshot"},
		"gzipped text":       {file(storagetest.Gzip(t, []byte("hello"))), "not an etcd snapshot"},
		"zip":                {file([]byte("PK\x03\x04 and more")), "archive"},
		"gzipped twice":      {file(storagetest.Gzip(t, gzipped)), "decompress it first"},
		"another program's":  {foreign, "not etcd's"},
		"cut in a page":      {file(snapshot[:len(snapshot)/2+7]), "middle of a page"},
		"cut in the sum":     {file(snapshot[:len(snapshot)-1]), "truncated"},
		"cut between pages":  {file(snapshot[:len(member)-pageSize]), "truncated"},
		"one page":           {file(snapshot[:pageSize]), "truncated"},
		"cut gzip":           {file(gzipped[:len(gzipped)-4]), "truncated"},
		"flipped bit":        {file(flipped), "checksum"},
		"lost revision":      {file(db.Bytes()), "revision 402 is missing"},
		"shortened leaves":   {leaves(func(page []byte) { page[10]-- }), "page is unreadable"},
		"misnumbered leaves": {leaves(func(page []byte) { page[0]++ }), "page is unreadable"},
		"key off the map":    {leaves(func(page []byte) { page[pageHeaderSize+7] = 0x3f }), "damaged"},
		"cycle": {file(eachPage(member, branchPage, func(id uint64, page []byte) {
			binary.LittleEndian.PutUint64(page[pageHeaderSize+8:], id)
		})), "out of place"},
	} {
		if _, err := read(t.Context(), c.path); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), c.path) {
			t.Errorf("%s: got %v, want %q and the path", name, err, c.want)
		}
	}
}

func TestFileThatShrinksWhileOpen(t *testing.T) {
	db, _ := history(t, 400)
	path := db.Snapshot()
	s, err := OpenSnapshot(t.Context(), path)
	must.Do(t, err)
	defer s.Close()
	must.Do(t, os.Truncate(path, 2*pageSize))
	if err := s.Scan(t.Context(), func(Record) error { return nil }); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v, want an error for the fault", err)
	}
}

func TestInterrupt(t *testing.T) {
	db, _ := history(t, 40)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := read(ctx, db.Snapshot()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
}

// FuzzSnapshot overwrites parts of a member's database, which no checksum
// protects. Each four bytes of input are a page, an offset and a value.
func FuzzSnapshot(f *testing.F) {
	large, _ := history(f, 120)
	small, _ := history(f, 4)
	bases := map[bool][]byte{false: large.Bytes(), true: small.Bytes()}
	f.Add(false, []byte{})
	for page := range byte(12) {
		f.Add(false, []byte{page, 0, 24, page})
		f.Add(false, []byte{page, 0, 11, 0xff})
		f.Add(true, []byte{page, 0, 59, branchPage})
	}
	f.Fuzz(func(t *testing.T, inline bool, edits []byte) {
		data := bytes.Clone(bases[inline])
		for ; len(edits) >= 4; edits = edits[4:] {
			data[(int(edits[0])*pageSize+int(binary.BigEndian.Uint16(edits[1:]))%pageSize)%len(data)] = edits[3]
		}
		path := must.TempFile(t, data)
		_, err := read(t.Context(), path)
		if err != nil && (bytes.Equal(data, bases[inline]) || !strings.Contains(err.Error(), "'kmsctl snapshot'")) {
			t.Fatal(err)
		}
	})
}
