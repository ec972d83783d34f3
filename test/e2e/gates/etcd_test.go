//go:build e2e

package gates_test

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// valueUnder returns a stored value whose key id names a key. It does not open.
func (c *cluster) valueUnder(key string) []byte {
	return bytes.Replace(c.etcd.Get(rig.SecretKey("app-0")), []byte(c.key), []byte(key), 1)
}

// startEventsEtcd starts a second etcd, whose Event is under a key that the cluster no longer has.
func (c *cluster) startEventsEtcd() (events *rig.Etcd, oldKey string) {
	const key = "/registry/events/default/started"
	events, oldKey = rig.StartEtcd(c.t), c.kms.CreateKey(region)
	events.Put(map[string][]byte{key: c.valueUnder(oldKey)})
	return events, oldKey
}

func (c *cluster) repair(args ...string) rig.Command {
	return c.kmsctl(append([]string{"repair", "--etcd-endpoints", c.etcd.URL, "--encryption-config", rig.WriteEncryptionConfig(c.t, c.providers(c.right))}, args...)...)
}

// eventsEtcdInTheList would have the pages of one scan come from both etcds.
func (c *cluster) eventsEtcdInTheList() {
	events, _ := c.startEventsEtcd()
	defer events.Kill()
	for _, both := range []string{c.etcd.URL + "," + events.URL, events.URL + "," + c.etcd.URL} {
		want(c.t, 2, on(both, c.inspect("--require-unused", c.key)), "different etcd clusters")
		want(c.t, 2, on(both, c.repair()), "different etcd clusters")
		wantFailure(c.t, on(both, c.statusProof("admin")))
	}
}

// overrideLeftOut gives the main etcd alone, on a node whose files name a second one.
func (c *cluster) overrideLeftOut() {
	events, oldKey := c.startEventsEtcd()
	root := c.t.TempDir()
	unit := filepath.Join(root, "etc/systemd/system/kube-apiserver.service")
	must.Do(c.t, os.MkdirAll(filepath.Dir(unit), 0o755))
	must.Do(c.t, os.WriteFile(unit, []byte("[Service]\nExecStart=/usr/bin/kube-apiserver --etcd-servers="+c.etcd.URL+" --etcd-servers-overrides=/events#"+events.URL+"\n"), 0o644))

	want(c.t, 0, c.inspect("--require-unused", oldKey, "--root", c.t.TempDir()), "any other etcd cluster")
	want(c.t, 0, c.repair(), "does not cover any other etcd cluster")
	for _, main := range []string{c.etcd.URL, strings.Replace(c.etcd.URL, "127.0.0.1", "localhost", 1)} {
		want(c.t, 1, on(main, c.inspect("--require-unused", oldKey, "--root", root)), "/registry/events/default/started")
		want(c.t, 1, on(main, c.repair("--root", root)), "/registry/events/default/started")
	}
	events.Kill()
	want(c.t, 1, c.inspect("--require-unused", oldKey, "--root", root), "keeps events in another etcd")
	want(c.t, 2, c.repair("--root", root), "keeps events in another etcd")
	want(c.t, 1, c.statusProof("admin", "--root", root), "keeps events in another etcd")
}

// onlyThePrefixIsReadable has another cluster in the same etcd, under the key that is to go.
func (c *cluster) onlyThePrefixIsReadable() {
	const theirs = "/other/secrets/default/db"
	shared, oldKey := c.restoreCopy(), c.kms.CreateKey(region)
	defer shared.Kill()
	shared.Put(map[string][]byte{theirs: c.valueUnder(oldKey)})
	secure := shared.ServeTLS() // the certificate is that of the user kube-apiserver
	for _, command := range []string{
		"user add root:root", "role add root", "user grant-role root root", "user add kube-apiserver:unused", "role add tenant",
		"role grant-permission tenant --prefix read /registry/", "user grant-role kube-apiserver tenant", "auth enable",
	} {
		rig.Cmd(rig.EtcdTool(c.t, "etcdctl"), append([]string{"--endpoints", shared.URL, "--command-timeout", rig.Patience.String()}, strings.Fields(command)...)...).Output(c.t)
	}
	asTenant := func(cmd rig.Command) rig.Command {
		cmd = on(secure.URL, cmd)
		cmd.Args = append(cmd.Args, "--etcd-cacert", secure.CAFile, "--etcd-cert", secure.CertFile, "--etcd-key", secure.KeyFile)
		return cmd
	}
	want(c.t, 0, asTenant(c.inspect("--require-encrypted=secrets", "--require-key", c.key)), "PROVEN", "may read nothing outside /registry/")
	want(c.t, 0, asTenant(c.repair()), "0 unreadable")
	want(c.t, 1, asTenant(c.inspect("--require-unused", oldKey)), "only the keys under /registry/ were read")
	want(c.t, 1, asTenant(c.inspect("--require-format=envelope")), "only the keys under /registry/ were read")
	want(c.t, 2, asTenant(c.inspect("--etcd-prefix=/other", "--require-encrypted=secrets")), "permission denied")
}

// otherClusterIsNotRekeyed frees one cluster of a zipped snapshot from a key that two need.
func (c *cluster) otherClusterIsNotRekeyed() {
	const theirs = "/other/secrets/default/db"
	shared := c.restoreCopy()
	defer shared.Kill()
	shared.Put(map[string][]byte{theirs: c.valueUnder(c.key)})
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	must.Get(must.Get(w.Create("etcd-snapshot")).Write(must.Get(os.ReadFile(shared.Snapshot()))))
	must.Do(c.t, w.Close())
	zipped, out, newKey := must.TempFile(c.t, archive.Bytes()), filepath.Join(c.t.TempDir(), "out.db"), c.kms.CreateKey(region)

	want(c.t, 1, c.kmsctl("inspect", "--snapshot", zipped, "--require-unused", c.key), "11 objects, encrypted under "+c.key)
	want(c.t, 0, c.kmsctl("rekey", "--snapshot", zipped, "--kms", "--region", region, "--kms-endpoint", c.kms.URL(), "--to-key", newKey, "--out", out), "Not re-keyed")
	want(c.t, 0, c.kmsctl("inspect", "--snapshot", out, "--require-key", newKey))
	want(c.t, 1, c.kmsctl("inspect", "--snapshot", out, "--require-unused", c.key), "1 object, encrypted under "+c.key, theirs)
}
