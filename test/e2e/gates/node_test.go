//go:build e2e

package gates_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// onNode returns a command for a node whose kube-apiserver is the first, with more flags.
func (c *cluster) onNode(command string, serverFlags ...string) rig.Command {
	manifests := c.t.TempDir()
	flags := append([]string{"--etcd-servers=" + c.etcd.URL, "--feature-gates=KMSv1=true",
		"--encryption-provider-config=" + rig.WriteEncryptionConfig(c.t, c.providers(c.right), "secrets", "events")}, serverFlags...)
	must.Do(c.t, os.WriteFile(filepath.Join(manifests, "kube-apiserver.yaml"), fmt.Appendf(nil, `apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver}
spec:
  containers:
  - name: kube-apiserver
    command: [kube-apiserver, "%s"]
    volumeMounts: [{name: host, mountPath: /}]
  volumes: [{name: host, hostPath: {path: /}}]
`, strings.Join(flags, `", "`)), 0o644))
	return c.kmsctl(command, "--manifests", manifests)
}

// fewAmongMany damages three of a thousand objects of KMS v1, which a sample would miss.
func (c *cluster) fewAmongMany() {
	c.second.Providers = c.providers(c.v1)
	c.second.Restart()
	must.Do(c.t, c.first.CreateNamespace("many"))
	c.second.Fill("many/s", 1000)
	want(c.t, 0, c.onNode("repair"))
	damaged := []string{"many/s-333", "many/s-500", "many/s-777"}
	for _, name := range damaged {
		value := c.etcd.Get(rig.SecretKey(name))
		value[len(value)-1] ^= 1
		c.etcd.Put(map[string][]byte{rig.SecretKey(name): value})
	}
	want(c.t, 1, c.onNode("repair"), damaged...)
	want(c.t, 1, c.onNode("doctor"), damaged[0])
	c.etcd.Delete(rig.SecretKey("many/"))
}

// eventsElsewhere has an unreadable Event in an etcd that only the node's files name.
func (c *cluster) eventsElsewhere() {
	events := rig.StartEtcd(c.t)
	defer events.Kill()
	repair := c.onNode("repair", "--etcd-servers-overrides=/events#"+events.URL)
	repair.Args = append(repair.Args, "--etcd-endpoints", c.etcd.URL)
	want(c.t, 0, repair)
	events.Put(map[string][]byte{"/registry/events/default/lost": []byte(lostValue)})
	want(c.t, 1, repair, "default/lost")
}
