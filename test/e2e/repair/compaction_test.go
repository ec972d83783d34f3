//go:build e2e

package repair

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

func TestACompactionDuringRepairBlamesNoMember(t *testing.T) {
	t.Parallel()
	members := rig.StartEtcdCluster(t, 3)
	n := newNode(t, members[0], "--etcd-servers="+members[0].URL)
	n.configure(secretsOnly, rig.Identity())
	values := map[string][]byte{}
	for i := range 1000 {
		values[rig.SecretKey(fmt.Sprint("s-", i))] = []byte(`{"apiVersion":"v1","kind":"Secret"}`)
	}
	n.etcd.Put(values)

	ctx, stop := context.WithCancel(t.Context())
	var compacting sync.WaitGroup
	compacting.Go(func() {
		for ctx.Err() == nil {
			if put, err := n.etcd.KV.Put(ctx, &etcdserverpb.PutRequest{Key: []byte("compact_rev_key")}); err == nil {
				_, _ = n.etcd.KV.Compact(ctx, &etcdserverpb.CompactionRequest{Revision: put.Header.Revision}) // it fails once stopped
			}
		}
	})
	n.kmsctl(0, "inspect", "1000 objects")
	result := rig.Cmd(rig.Kmsctl(t), "repair", "--root", n.root).Run(t)
	stop()
	compacting.Wait()
	if out := result.Stdout + result.Stderr; strings.Contains(out, "remove") {
		t.Errorf("advice to remove a healthy member:\n%s", out)
	} else if result.Code != 0 {
		must.Contain(t, out, "no fault of theirs")
	}
	n.kmsctl(0, "repair", "Checked 1000 objects", "3 members")
}
