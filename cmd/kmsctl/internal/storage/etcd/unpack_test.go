package etcd

import (
	"bytes"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
)

func TestTooLargeIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	db, _ := history(t, 400)
	member := db.Bytes()
	gzipped := must.TempFile(t, storagetest.Gzip(t, storagetest.WithChecksum(member)))
	noHeader := must.TempFile(t, storagetest.Gzip(t, slices.Concat(member[:magicOffset+4], make([]byte, 1<<20))))
	must.Do(t, must.Get(SnapshotFile{Path: gzipped, MaxUnpacked: Size(len(member) + 32)}.Open(t.Context())).Close())

	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "none")) // any write would fail in other words
	for want, file := range map[string]SnapshotFile{
		"limit of 16Ki; raise it with --max-unpacked-size": {Path: gzipped, MaxUnpacked: 16 << 10},
		"header is unreadable":                             {Path: noHeader},
		"set TMPDIR":                                       {Path: gzipped},
	} {
		if _, err := file.Open(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// endless is a stream of zeros that counts what is read of it.
type endless struct{ read int64 }

func (e *endless) Read(p []byte) (int, error) {
	clear(p)
	e.read += int64(len(p))
	return len(p), nil
}

func TestUnpackingStopsAtTheStatedSize(t *testing.T) {
	db, _ := history(t, 40)
	member, tail := db.Bytes(), new(endless)
	_, err := SnapshotFile{}.unpack(t.Context(), io.MultiReader(bytes.NewReader(member), tail), member, refuseDamaged)
	if err == nil || !strings.Contains(err.Error(), "its header states") || tail.read > spareRoom+1 {
		t.Errorf("read %d bytes past the end: %v", tail.read, err)
	}
}

func TestSize(t *testing.T) {
	for text, want := range map[string]Size{"16Gi": 16 << 30, "16GiB": 16 << 30, "2GB": 2e9, "4096": 4096, "0": 0, "-1Gi": 0, "lots": 0, "": 0} {
		var got Size
		if err := got.Set(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %d, want %d: %v", text, got, want, err)
		}
	}
}
