//go:build e2e

package etcd

import (
	"errors"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

func TestWritesNeedTheRevisionThatWasRead(t *testing.T) {
	ctx, etcd := t.Context(), rig.StartEtcd(t)
	server := must.Get(Dial(t.Context(), ServerOptions{Endpoints: []string{etcd.URL}}, "/"))
	defer server.Close()
	write := func(value string) Record {
		etcd.Put(map[string][]byte{"/k": []byte(value)})
		return must.Get(server.Get(ctx, "/k"))
	}
	wantRefused := func(old Record, stays string) {
		t.Helper()
		for _, err := range []error{server.Replace(ctx, old, []byte("backup")), server.Delete(ctx, old)} {
			if !errors.Is(err, ErrChanged) {
				t.Errorf("got %v, want %v", err, ErrChanged)
			}
		}
		must.Equal(t, "the value", string(must.Get(server.Get(ctx, "/k")).Value), stays)
	}

	damaged, newer := write("damaged"), write("newer")
	wantRefused(damaged, "newer")
	must.Do(t, server.Replace(ctx, newer, []byte("replaced")))
	wantRefused(newer, "replaced")
	last := write("last")
	must.Do(t, server.Delete(ctx, last))
	wantRefused(last, "")
}
