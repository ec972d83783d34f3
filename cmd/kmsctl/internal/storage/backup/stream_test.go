//go:build e2e

package backup

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

func TestABackupArrivesWholeOrNotAtAll(t *testing.T) {
	main, events, root := rig.StartEtcd(t), rig.StartEtcd(t), t.TempDir()
	main.Put(map[string][]byte{"/registry/namespaces/default": []byte(`{"apiVersion":"v1","kind":"Namespace"}`)})
	events.Put(map[string][]byte{"/registry/events/default/e": []byte(`{"apiVersion":"v1","kind":"Event"}`)})
	secret := base64.StdEncoding.EncodeToString([]byte("thirty-two bytes that are secret"))
	for name, content := range map[string]string{
		"etc/systemd/system/kube-apiserver.service": "[Service]\nExecStart=/usr/bin/kube-apiserver --encryption-provider-config=/etc/encryption.yaml " +
			"--etcd-servers=" + main.URL + " --etcd-servers-overrides=/events#" + events.URL + "\n",
		"etc/encryption.yaml": "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n" +
			"resources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: key1, secret: " + secret + "}]}}]}]\n",
	} {
		must.Do(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		must.Do(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o600))
	}
	var sent bytes.Buffer
	must.Do(t, Job{Where: &locate.Flags{Root: root}, Redact: true}.Send(t.Context(), &sent))
	stream := sent.Bytes()
	if bytes.Contains(stream, []byte(secret)) || !bytes.Contains(stream, []byte(plan.Placeholder)) {
		t.Error("the local key has left the node, or its file has not")
	}
	must.Equal(t, "files left on the node", len(nodefs.Tree(root).Names(nodefs.StateDir)), 0)

	path := filepath.Join(t.TempDir(), "backup.db")
	flipped := bytes.Replace(stream, []byte(`"kind":"Event"`), []byte(`"kind":"event"`), 1)
	for _, broken := range [][]byte{nil, stream[:100], stream[:len(stream)/4], stream[:len(stream)*3/4], flipped} {
		if _, err := Receive(t.Context(), bytes.NewReader(broken), path); err == nil || len(must.Get(filepath.Glob(path+"*"))) > 0 {
			t.Errorf("of %d bytes, files have stayed: %v", len(broken), err)
		}
	}
	r := must.Get(Receive(t.Context(), &sent, path))
	if !r.OK || r.Objects != 2 || len(r.Redacted) != 1 || len(r.Files) != 3 || r.Files[1].Path != path+".events" {
		t.Errorf("got %+v", r)
	}
}
