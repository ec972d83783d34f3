package etcd

import (
	"archive/zip"
	"bytes"
	"fmt"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
)

// zipped returns an archive that has data under each name, but for those of folders.
func zipped(t *testing.T, data []byte, names ...string) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, name := range names {
		if entry := must.Get(w.Create(name)); name[len(name)-1] != '/' {
			must.Get(entry.Write(data))
		}
	}
	must.Do(t, w.Close())
	return archive.Bytes()
}

func TestASnapshotInAZipFile(t *testing.T) {
	db, _ := history(t, 400)
	data := storagetest.WithChecksum(db.Bytes())
	plain := must.Get(OpenSnapshot(t.Context(), must.TempFile(t, data)))
	defer plain.Close()
	k3s := zipped(t, data, "etcd-snapshot-server-0-1700000000")
	for _, archive := range [][]byte{k3s, zipped(t, data, "backups/", "backups/etcd.db", "__MACOSX/backups/._etcd.db")} {
		s := must.Get(OpenSnapshot(t.Context(), must.TempFile(t, archive)))
		must.Do(t, s.Vouch(t.Context()))
		must.Equal(t, "keys", fmt.Sprint(s.live), fmt.Sprint(plain.live))
		must.Do(t, s.Close())
	}

	flipped := bytes.Clone(k3s)
	flipped[len(flipped)/2] ^= 1
	for want, file := range map[string]SnapshotFile{
		"limit of 16Ki; raise it with --max-unpacked-size": {Path: must.TempFile(t, k3s), MaxUnpacked: 16 << 10},
		"zip archive of 2 files":                           {Path: must.TempFile(t, zipped(t, data, "a.db", "b.db"))},
		"zip archive that is truncated":                    {Path: must.TempFile(t, k3s[:len(k3s)/2])},
		"is truncated or damaged":                          {Path: must.TempFile(t, flipped)},
		"is not an etcd snapshot":                          {Path: must.TempFile(t, zipped(t, []byte("text"), "a.txt"))},
	} {
		_, err := file.Open(t.Context())
		must.Contain(t, fmt.Sprint(err), want)
	}
}
