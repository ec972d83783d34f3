package etcd

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
)

func openRevisions(t *testing.T, path string) *Revisions {
	rs := must.Get(OpenRevisions(t.Context(), SnapshotFile{Path: path}))
	t.Cleanup(func() { rs.Close() })
	return rs
}

func acceptAll(_, _ Record) error { return nil }

func TestRewrite(t *testing.T) {
	db, want := history(t, 2500)
	db.Bump(1_000_000)
	db.Put("/healed", []byte("bad"))
	db.Put("/healed", []byte("good"))
	db.Put("/deleted", []byte("bad"))
	db.Delete("/deleted")
	db.Put("/spoilt", []byte("must not come back"))
	db.Put("/spoilt", []byte("bad"))
	want["/healed"] = "good"
	for key := range want {
		want[key] += " edited"
	}
	rs, out := openRevisions(t, db.Snapshot()), must.TempFile(t, "")
	omitted := must.Get(rs.Rewrite(t.Context(), out, 4, func(r Record) ([]byte, error) {
		if string(r.Value) == "bad" {
			return nil, OmitError{"why"}
		}
		return append(r.Value, " edited"...), nil
	}))
	if !maps.Equal(omitted.Live, map[string]string{"/spoilt": "why"}) || !maps.Equal(omitted.Old, map[string]int{"why": 2}) {
		t.Errorf("omitted %v", omitted)
	}
	if got := must.Get(read(t.Context(), out)); !maps.Equal(got, want) {
		t.Errorf("%d keys, want %d; /spoilt is %q", len(got), len(want), got["/spoilt"])
	}
	must.Do(t, rs.CheckRewrite(t.Context(), out, omitted, 4, acceptAll))

	stop := errors.New("stop")
	if _, err := rs.Rewrite(t.Context(), must.TempFile(t, ""), 4, func(Record) ([]byte, error) { return nil, stop }); !errors.Is(err, stop) {
		t.Errorf("got %v, want the edit's error", err)
	}
}

func TestCheckRewriteFindsEveryDifference(t *testing.T) {
	db, _ := history(t, 40)
	db.Bump(10)
	rs := openRevisions(t, db.Snapshot())
	changed := func(change func(meta, changes *bbolt.Bucket, id, data []byte) error) string {
		path := must.TempFile(t, db.Bytes())
		copied := must.Get(bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true}))
		must.Do(t, copied.Update(func(tx *bbolt.Tx) error {
			id, data := tx.Bucket([]byte(changesBucket)).Cursor().First()
			return change(tx.Bucket([]byte("meta")), tx.Bucket([]byte(changesBucket)), bytes.Clone(id), bytes.Clone(data))
		}))
		must.Do(t, copied.Close())
		return must.TempFile(t, storagetest.WithChecksum(must.Get(os.ReadFile(path))))
	}
	for _, c := range []struct{ want, path string }{
		{"no checksum", must.TempFile(t, db.Bytes())},
		{"settings differ", changed(func(meta, _ *bbolt.Bucket, _, _ []byte) error { return meta.Delete([]byte("scheduledCompactRev")) })},
		{"lacks 1 revision", changed(func(_, changes *bbolt.Bucket, id, _ []byte) error { return changes.Delete(id) })},
		{"revision 2 differs", changed(func(_, changes *bbolt.Bucket, id, data []byte) error {
			return changes.Put(id, bytes.Replace(data, []byte("/key"), []byte("/kez"), 1))
		})},
		{"revision 2 differs", changed(func(_, changes *bbolt.Bucket, id, data []byte) error {
			return errors.Join(changes.Delete(id), changes.Put(append(id, tombstoneMark), data))
		})},
		{"has no revision", changed(func(_, changes *bbolt.Bucket, id, data []byte) error {
			id[16]++
			return changes.Put(id, data)
		})},
	} {
		if err := rs.CheckRewrite(t.Context(), c.path, Omitted{}, 2, acceptAll); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
