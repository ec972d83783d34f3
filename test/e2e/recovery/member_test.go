//go:build e2e

package recovery

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

func secretNamed(name string) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Secret","metadata":{"namespace":"prod","name":%q}}`, name)
}

// A member's db is re-keyed and restored by the page's commands. The re-keyed
// file proves nothing, and a snapshot of the restored etcd does.
func TestOnlyAMembersDatabaseIsLeft(t *testing.T) {
	releases := map[string]etcdRelease{"3.4": etcd34(t)}
	if rig.Full() {
		releases["3.7"] = etcd37(t)
	}
	for name, release := range releases {
		t.Run(name, func(t *testing.T) {
			etcd := rig.StartEtcdAt(t, release.server)
			c := newCluster(t, release, storagetest.StartKMS(t))
			c.shell(0, "kmsctl keygen")
			oldKey, secret := c.kms.CreateKey(region), rig.SecretKey("prod/db")
			keys := []string{"OLD_KEY=" + oldKey, "NEW_KEY=" + c.kms.CreateKey(region)}
			write := storagetest.Plugin{Key: oldKey, Recipients: c.path("recovery-recipients.txt")}.V2(t)
			etcd.Put(map[string][]byte{
				"/registry/namespaces/default": []byte(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"default"}}`),
				secret:                         write(secret, secretNamed("db")),
			})
			// What is left out must not leave a history that etcd trips on, or that revives an object.
			for name, history := range map[string]string{"gone": "good delete bad delete", "dropped": "good delete bad", "spoilt": "good bad", "back": "bad delete bad good"} {
				key := rig.SecretKey("prod/" + name)
				good := write(key, secretNamed(name))
				for step := range strings.FieldsSeq(history) {
					if step == "delete" {
						must.Get(etcd.KV.DeleteRange(t.Context(), &etcdserverpb.DeleteRangeRequest{Key: []byte(key)}))
					} else {
						etcd.Put(map[string][]byte{key: map[string][]byte{"good": good, "bad": good[:99]}[step]})
					}
				}
			}
			etcd.Stop()
			must.Do(t, os.Rename(filepath.Join(etcd.DataDir, "member/snap/db"), c.path("backup.db")))
			c.kms.SetState(oldKey, kmsemu.Deleted)

			must.Contain(t, c.shell(0, c.page.take(t, "The key is lost", "kmsctl rekey")+" --drop-unreadable", keys...), "2 live objects dropped", "This is no proof")
			const (
				prove  = `kmsctl inspect --require-unused "$OLD_KEY" --snapshot `
				verify = `kmsctl recover --verify --kms --encryption-context "$ENCRYPTION_CONTEXT" --snapshot `
			)
			must.Contain(t, c.shell(1, prove+"rekeyed.db", keys...), "re-keyed from a file with no checksum")
			must.Contain(t, c.shell(1, verify+"rekeyed.db"), "2 of 2 objects", "re-keyed from a file with no checksum")

			c.restoreEtcd(etcd, "rekeyed.db")
			restored := etcd.Snapshot()
			c.shell(0, prove+restored, keys...)
			must.Contain(t, c.shell(0, verify+restored), "2 of 2 objects")
			must.Equal(t, "Secrets", fmt.Sprint(slices.Sorted(maps.Keys(etcd.List("/registry/secrets/")))), fmt.Sprint([]string{rig.SecretKey("prod/back"), secret}))
		})
	}
}
