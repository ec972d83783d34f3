//go:build e2e

package locate

import (
	"errors"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

func TestAStoreHoldsOnlyItsOwnWrites(t *testing.T) {
	server := rig.StartEtcd(t)
	write := func(name, value string) int64 {
		put := &etcdserverpb.PutRequest{Key: []byte("/registry/leases/kube-system/" + name), Value: []byte(value)}
		return must.Get(server.KV.Put(t.Context(), put)).Header.Revision
	}
	first, sealed := write("plain", `{"uid":"one"}`), write("sealed", "k8s:enc:aescbc:v1:key1:data")
	second := write("plain", `{"uid":"one"}`)
	running := must.Get((&Flags{Root: t.TempDir(), Etcd: etcd.ServerOptions{Endpoints: []string{server.URL}}}).Open(t.Context()))
	defer running.Close()
	file := must.Get(OpenFiles(t.Context(), "", etcd.SnapshotFile{Path: server.Snapshot()}))
	defer file.Close()

	for _, c := range []struct {
		name, uid       string
		revision        int64
		running, inFile error
	}{
		{"plain", "one", second, nil, nil},
		{"plain", "one", first, nil, nil},
		{"plain", "one", sealed, ErrOtherCluster, nil},
		{"plain", "one", second + 1, ErrOtherCluster, nil},
		{"plain", "two", second, ErrOtherCluster, ErrOtherCluster},
		{"sealed", "one", sealed, nil, ErrCannotTell},
		{"sealed", "one", second, ErrOtherCluster, ErrCannotTell},
		{"absent", "one", second, ErrOtherCluster, ErrCannotTell},
	} {
		w := Witness{Resource: "leases", Namespace: "kube-system", Name: c.name, UID: c.uid, Revision: c.revision}
		if got, inFile := running.Holds(t.Context(), w), file.Holds(t.Context(), w); !errors.Is(got, c.running) || !errors.Is(inFile, c.inFile) {
			t.Errorf("%+v: got %v, and of the file %v", w, got, inFile)
		}
	}
}
