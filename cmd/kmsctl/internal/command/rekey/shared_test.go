package rekey

import (
	"bytes"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

func TestOtherClustersStayByteForByte(t *testing.T) {
	f := newFixture(t)
	otherKey := f.kms.CreateKey("eu-west-1")
	own, other := f.v2(), plugin{Key: otherKey}.V2(t)
	for prefix, write := range map[string]storagetest.Provider{"/a": own, "/b": other, "/a2": other, "/a/nested": other} {
		f.Put(prefix+"/namespaces/default", []byte("{}"))
		// The second looks like the Namespace of a cluster under PREFIX/secrets.
		for _, key := range []string{prefix + "/secrets/prod/db", prefix + "/secrets/namespaces/default"} {
			f.Put(key, write(key, []byte("k8s\x00"+password)))
		}
	}
	f.Put("/b/secrets/prod/damaged", []byte("k8s:enc:kms:v2:aws:x"))
	before := values(t, f.Snapshot())

	for _, state := range []kmsemu.State{kmsemu.Enabled, kmsemu.Deleted} {
		f.kms.SetState(otherKey, state)
		out, printed := f.rekey(0, "2 values re-keyed", "--kms", "--etcd-prefix=/a", "--drop-unreadable")
		must.Contain(t, printed, "everything outside /a/ is byte for byte as it was, with 7 KMS values", "--etcd-prefix /b\n", "--etcd-prefix /a/nested\n")
		if strings.Contains(printed, "--etcd-prefix /b/secrets") {
			t.Errorf("a Secret was taken for a cluster:\n%s", printed)
		}
		after := values(t, out)
		must.Equal(t, "keys", len(after), len(before))
		for key, value := range before {
			if strings.HasPrefix(key, "/a/secrets/") {
				f.wantOpens(key, stored.Parse(after[key]), nil)
			} else if !bytes.Equal(after[key], value) {
				t.Errorf("%s has changed", key)
			}
		}
	}
	for _, prefix := range []string{"/registry", "/", "/a/secrets", "/c"} {
		f.rekey(2, "there is no Kubernetes object under", "--kms", "--etcd-prefix="+prefix)
	}
}
