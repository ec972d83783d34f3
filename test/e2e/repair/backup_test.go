//go:build e2e

package repair

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

func TestSnapshotSavesEveryEtcdWithWhatReadsIt(t *testing.T) {
	rig.EachCurrentRelease(t, func(t *testing.T, version string) {
		main, events := rig.StartEtcd(t), rig.StartEtcd(t)
		override := "--etcd-servers-overrides=/events#" + events.URL
		n := newNode(t, main, "--etcd-servers="+main.URL, override)
		n.api.Version, n.api.Args = version, []string{override}
		n.configure([]string{"secrets", "events"}, n.v2("aws"), rig.AESCBC("key1", bytes.Repeat([]byte{1}, 32)))
		n.api.Start()
		n.api.Fill("s", 3)
		event := n.api.Kubectl("create", "-f", "-")
		event.Stdin = `{"apiVersion":"v1","kind":"Event","metadata":{"name":"e"},"involvedObject":{"namespace":"default"}}`
		event.Output(t)
		n.api.Kill()

		n.kmsctl(0, "snapshot --out backup.db", "backup.db.events", "backup.db.config.tar", "through the node's providers", "has the local keys")
		n.kmsctl(0, "inspect --snapshot backup.db --require-key "+n.key, "3 encrypted")
		n.kmsctl(0, "inspect --snapshot backup.db.events", "kms:v2")
		const config = "etc/kubernetes/kms/encryption.json"
		archive := filepath.Join(n.root, "backup.db.config.tar")
		must.Equal(t, "files", strings.Join(strings.Fields(rig.Cmd("tar", "-tf", archive).Output(t)), " "),
			config+" etc/kubernetes/manifests/kms.yaml etc/kubernetes/manifests/kube-apiserver.yaml")
		must.Equal(t, "the configuration", strings.TrimSpace(rig.Cmd("tar", "-xOf", archive, config).Output(t)),
			strings.TrimSpace(string(must.Get(os.ReadFile(filepath.Join(n.root, config))))))
		for _, file := range must.Get(filepath.Glob(filepath.Join(n.root, "backup.db*"))) {
			must.Equal(t, file, must.Get(os.Stat(file)).Mode(), 0o600)
		}

		n.kmsctl(2, "snapshot --out backup.db", "already exists")
		n.kmsctl(2, "snapshot --out none/backup.db", "no folder none")
		n.kmsctl(2, "snapshot --out other.db --context prod", "goes with --node-image")

		t.Log("what does not open is saved all the same")
		n.kms.SetState(n.key, kmsemu.Disabled)
		n.plugin.Restart()
		n.kmsctl(1, "snapshot --out disabled.db", "refused: ", "disabled.db is saved, but the backup is not verified")
		n.kmsctl(0, "inspect --snapshot disabled.db --require-key "+n.key)
		n.kmsctl(0, "snapshot --out unopened.db --checksum-only", "does not cover whether the objects open")

		t.Log("the second etcd is down")
		events.Kill()
		n.kmsctl(2, "snapshot --out main.db --checksum-only", "keeps events in another etcd", "give --etcd-endpoints")
		n.kmsctl(1, "snapshot --out main.db --checksum-only --etcd-endpoints "+main.URL, "Saved main.db", "not saved: kube-apiserver keeps events")
	})
}
