//go:build e2e

package gates_test

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// restoreCopy starts another etcd from a snapshot, as a drill does.
func (c *cluster) restoreCopy() *rig.Etcd {
	restored := rig.StartEtcd(c.t)
	restored.Kill()
	must.Do(c.t, os.RemoveAll(restored.DataDir))
	rig.Cmd(rig.EtcdTool(c.t, "etcdctl"), "snapshot", "restore", c.etcd.Snapshot(), "--data-dir="+restored.DataDir,
		"--initial-cluster=default="+restored.PeerURL, "--initial-advertise-peer-urls="+restored.PeerURL).Output(c.t)
	restored.Start()
	return restored
}

// on returns cmd with other etcd endpoints.
func on(endpoints string, cmd rig.Command) rig.Command {
	cmd.Args = slices.Clone(cmd.Args)
	if i := slices.Index(cmd.Args, "--etcd-endpoints"); i >= 0 {
		cmd.Args[i+1] = endpoints
	} else {
		cmd.Args = slices.DeleteFunc(cmd.Args, func(arg string) bool { return strings.HasPrefix(arg, "--etcd-") })
		cmd.Args = append(cmd.Args, "--etcd-endpoints", endpoints)
	}
	return cmd
}

// withPlaintext stores a Secret unencrypted in the cluster's etcd, while do runs.
func (c *cluster) withPlaintext(do func()) {
	c.etcd.Put(map[string][]byte{rig.SecretKey("plain"): []byte(`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"plain","namespace":"default"}}`)})
	do()
	must.Do(c.t, c.first.DeleteSecret("plain"))
}

// restoredCopy has a copy in which all is well: first behind the cluster, then ahead of it.
func (c *cluster) restoredCopy() {
	restored := c.restoreCopy()
	defer restored.Kill()
	c.withPlaintext(func() {
		for range 2 {
			for _, gate := range []rig.Command{c.statusProof("admin"), c.statusProof("kmsctl-status"), c.audit} {
				want(c.t, 1, on(restored.URL, gate), "NOT PROVEN", "copy")
			}
			for i := range 200 {
				restored.Put(map[string][]byte{"/drill": fmt.Append(nil, i)})
			}
		}
	})
}

// twoEtcdsInOneList names the cluster's etcd and a copy, of which only one has the plaintext.
func (c *cluster) twoEtcdsInOneList() {
	restored := c.restoreCopy()
	defer restored.Kill()
	c.withPlaintext(func() {
		for _, both := range []string{c.etcd.URL + "," + restored.URL, restored.URL + "," + c.etcd.URL} {
			for range 3 {
				for _, gate := range []rig.Command{c.statusProof("admin"), c.audit, c.inspect("--require-key", c.key), c.inspect("--require-encrypted=secrets")} {
					wantFailure(c.t, on(both, gate))
				}
			}
		}
	})
}

// sharedEtcd has another cluster, under another prefix, that needs a key which this one does not.
func (c *cluster) sharedEtcd() {
	other := c.kms.CreateKey(region)
	want(c.t, 0, c.inspect("--require-unused", other))
	plugin := rig.StartPlugin(c.t, rig.PluginOptions{Key: other, Endpoint: c.kms.URL()})
	neighbour := rig.StartAPIServer(c.t, rig.APIServerOptions{
		Version: c.first.Version, Etcd: c.etcd, Providers: []rig.Provider{rig.KMSv2("aws", plugin.Socket)}, Args: []string{"--etcd-prefix=/neighbour"},
	})
	neighbour.Fill("app", 1)
	neighbour.Kill()
	want(c.t, 1, c.inspect("--require-unused", other), "/neighbour/secrets/")
	want(c.t, 0, c.statusProof("admin"))
	wantFailure(c.t, c.statusProof("admin", "--etcd-prefix=/neighbour", "--require-key", other))
	wantFailure(c.t, c.inspect("--etcd-prefix=/mistyped", "--require-key", c.key))
	c.etcd.Delete("/neighbour/")
}
