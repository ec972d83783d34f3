//go:build e2e

package recovery

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

func TestDrillsOnEtcd34(t *testing.T) {
	t.Parallel()
	runDrills(t, etcd34(t))
}

func TestDrillsOnEtcd37(t *testing.T) {
	rig.NeedFull(t)
	t.Parallel()
	runDrills(t, etcd37(t))
}

// One cluster goes through every drill, and must work after each.
func runDrills(t *testing.T, release etcdRelease) {
	c := startCluster(t, release)
	for _, drill := range []func(){c.turnOnCopies, c.loseTheKey, c.freeABackup, c.getOneSecretBack, c.salvage} {
		drill()
		c.wantWorking()
	}
	c.page.wantAllRun(t, "Damaged objects") // the tests of kmsctl repair run those
}

func (c *cluster) turnOnCopies() {
	verify := c.page.take(c.t, "Turn on recovery copies", "kmsctl recover")
	c.shell(0, "kmsctl keygen")
	must.Do(c.t, errors.Join(c.api.CreateSecret("prod/deleted", "x"), c.api.DeleteSecret("prod/deleted")))
	c.plugin.Args = append(c.plugin.Args, "--recovery-recipients-file="+c.path("recovery-recipients.txt"))
	c.plugin.Restart()
	c.api.Resources = []string{"secrets", "events"}
	c.api.Restart()
	c.backUp()
	c.shell(1, verify)
	c.shell(0, "kmsctl migrate")
	c.snapshotOnNode("Take a snapshot")
	c.shell(0, verify)
}

func (c *cluster) loseTheKey() {
	const heading = "The key is lost"
	c.post("/api/v1/namespaces/prod/events", `{"metadata":{"name":"started"},"involvedObject":{"namespace":"prod"}}`, nil)
	want := c.objects()
	c.kms.SetState(c.plugin.Key, kmsemu.Deleted)
	c.api.Kill()
	before := c.rows()
	c.snapshotOnNode(heading)

	c.plugin.Key = c.kms.CreateKey("us-east-1")
	newKey := "NEW_KEY=" + c.plugin.Key
	if text := c.follow(heading, "kmsctl rekey", newKey); !strings.Contains(text, "old revisions: written by kms:v2 with no recovery copy") {
		c.t.Errorf("the revisions from before the recovery copies should be dropped:\n%s", text)
	}
	must.Contain(c.t, c.follow(heading, "kmsctl rekey --snapshot backup.db.events", newKey), "1 value re-keyed")
	c.restoreEtcd(c.events, "rekeyed.db.events")
	c.restore("rekeyed.db")
	must.Contain(c.t, c.shell(0, "kubectl get events --namespace prod --output name"), "event/started")
	got := c.objects()
	for name, metadata := range want {
		if metadata.UID == "" || !reflect.DeepEqual(got[name], metadata) {
			c.t.Errorf("%s: got %+v, want %+v", name, got[name], metadata)
		}
	}
	c.wantRows(before)
	if !c.tokenIsValid() {
		c.t.Error("the token that is bound to a Secret is no longer valid")
	}

	const mark = "rekeyed"
	db := rig.SecretKey("prod/db")
	marked := bytes.Contains(c.api.Etcd.Get(db), []byte(mark))
	c.follow(heading, "kmsctl migrate")
	if !marked || bytes.Contains(c.api.Etcd.Get(db), []byte(mark)) {
		c.t.Error("a re-keyed value should be marked as such until migrate rewrites it")
	}
}

// rows returns every key of etcd, without the Secrets' values.
func (c *cluster) rows() map[string]*mvccpb.KeyValue {
	all, err := c.api.Etcd.KV.Range(c.t.Context(), &etcdserverpb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	must.Do(c.t, err)
	rows := map[string]*mvccpb.KeyValue{}
	for _, kv := range all.Kvs {
		if rows[string(kv.Key)] = kv; bytes.HasPrefix(kv.Value, []byte("k8s:enc:")) {
			kv.Value = nil
		}
	}
	return rows
}

// wantRows compares every object but the Leases, which a running server renews.
func (c *cluster) wantRows(want map[string]*mvccpb.KeyValue) {
	got := c.rows()
	for key, kv := range want {
		if !strings.Contains(key, "leases/") && !strings.HasPrefix(key, "/registry/ranges/") && strings.HasPrefix(key, "/") && !proto.Equal(got[key], kv) {
			c.t.Errorf("%s: got %v, want %v", key, got[key], kv)
		}
	}
}

func (c *cluster) freeABackup() {
	const heading = "Free a backup from a key"
	c.backUp()
	oldKey, newKey := c.plugin.Key, c.kms.CreateKey(region)
	keys := []string{"OLD_KEY=" + oldKey, "NEW_KEY=" + newKey}
	prove := c.page.take(c.t, heading, "kmsctl inspect")
	c.shell(1, strings.Replace(prove, "freed.db", "backup.db", 1), keys...)
	c.follow(heading, "kmsctl rekey", keys...)
	c.shell(0, prove, keys...)

	c.shell(0, "kubectl delete events --all --namespace prod") // the second etcd has had its drill
	c.kms.SetState(oldKey, kmsemu.Deleted)
	c.plugin.Key = newKey
	c.restore("freed.db")
}

func (c *cluster) getOneSecretBack() {
	const heading = "Get one Secret back"
	c.backUp()
	must.Do(c.t, c.api.DeleteSecret("prod/db"))
	c.follow(heading, "kmsctl recover")
	c.follow(heading, "kubectl apply")
	// The Secret has a new UID, which is why a whole cluster needs rekey.
	rig.Eventually(c.t, "the bound token to be refused", func() error {
		if c.tokenIsValid() {
			return errors.New("it is valid")
		}
		return nil
	})
}

func (c *cluster) salvage() {
	const heading = "The only snapshot is damaged"
	data := must.Get(os.ReadFile(c.api.Etcd.Snapshot()))
	victim := c.api.Etcd.Get(rig.SecretKey("prod/s-0"))
	damaged := bytes.Clone(victim)
	damaged[60] ^= 1
	must.Do(c.t, os.WriteFile(c.path("damaged.db"), bytes.ReplaceAll(data, victim, damaged), 0o600))
	delete(c.secrets, "prod/s-0")

	c.api.Kill()
	c.api.Etcd.Kill()
	c.api.Etcd = rig.StartEtcdAt(c.t, c.release.server)
	c.api.Start()
	if text := c.shell(1, c.page.take(c.t, heading, "kmsctl recover")); !strings.Contains(text, rig.SecretKey("prod/s-0")) {
		c.t.Errorf("the damaged Secret is not listed:\n%s", text)
	}
	c.follow(heading, "kubectl apply -f")
	c.follow(heading, "kubectl apply -R")
}
