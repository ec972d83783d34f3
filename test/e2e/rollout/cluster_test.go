//go:build e2e && linux

// Package rollout_test runs kmsctl generate --from and kmsctl rollout on three
// real API servers, under a constant writer and reader.
package rollout_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const region = "eu-west-1"

type cluster struct {
	t     *testing.T
	dir   string
	kms   *kmsemu.Server
	aws   *accounts // what the plugin calls
	etcd  *rig.Etcd
	nodes []*node

	// While traffic runs, only it may touch these.
	secrets       rig.Secrets
	writes, reads int
	stop          []func()
}

// newCluster returns one whose nodes have no files yet.
func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, dir: rig.TempDir(t), kms: rig.StartKMS(t), etcd: rig.StartEtcd(t), secrets: rig.Secrets{}}
	c.aws = startAccounts(t, c.kms)
	first := rig.NewAPIServer(t, rig.APIServerOptions{Etcd: c.etcd})
	apis := []*rig.APIServer{first, first.Sibling(), first.Sibling()}
	// A name must stay text, whatever is in it.
	for i, name := range []string{"cp1", "cp2", "cp3 $(exit 1); 'x"} {
		n := &node{t: t, name: name, root: filepath.Join(c.dir, fmt.Sprint("n", i+1)), api: apis[i], running: map[string]string{},
			plugin: rig.NewProcess(t, rig.Command{}), healthAddr: rig.FreeAddr(t), env: c.env()}
		must.Do(t, os.MkdirAll(n.root, 0o755))
		must.Do(t, os.Symlink(n.root, filepath.Join(c.dir, name)))
		c.nodes = append(c.nodes, n)
	}
	// These stand in for ssh, and for kmsctl on a node whose file system is a folder.
	c.script("ssh", `echo "Welcome to $1"; NODE_ROOT=`+c.dir+`/$1 exec sh -s`)
	c.script("node's kmsctl", `exec `+rig.Kmsctl(t)+` "$@" --root "$(readlink "$NODE_ROOT")"`)
	t.Cleanup(c.pause)
	return c
}

func (c *cluster) script(name, text string) {
	must.Do(c.t, os.WriteFile(filepath.Join(c.dir, name), []byte("#!/bin/sh\n"+text+"\n"), 0o755))
}

// step runs a part of a long test as a subtest, so that go test -run can pick it.
// Each must work without those before it.
func (c *cluster) step(name string, do func()) {
	parent := c.t
	use := func(t *testing.T) {
		c.pause()
		c.t = t
		c.resume()
	}
	if !parent.Run(name, func(t *testing.T) {
		use(t)
		defer use(parent)
		do()
	}) {
		parent.FailNow()
	}
}

func (c *cluster) fill(prefix string) {
	for name, value := range c.nodes[0].api.Fill(prefix, 20) {
		c.secrets[name] = value
	}
}

// start starts what the nodes' files say, and the traffic.
func (c *cluster) start() {
	for _, n := range c.nodes {
		n.sync()
	}
	c.fill("app")
	c.resume()
}

func (c *cluster) resume() {
	c.stop = []func(){repeat(100*time.Millisecond, c.traffic)}
	for _, n := range c.nodes {
		c.stop = append(c.stop, n.runKubelet())
	}
}

func (c *cluster) pause() {
	for _, stop := range c.stop {
		stop()
	}
}

// traffic writes a Secret through one server, and reads it and an old one through each.
func (c *cluster) traffic() {
	var up []*node
	for _, n := range c.nodes {
		if n.serving.TryRLock() {
			defer n.serving.RUnlock()
			up = append(up, n)
		}
	}
	if len(up) < len(c.nodes)-1 {
		c.t.Errorf("only %d API servers serve", len(up))
		return
	}
	name, value, writer := fmt.Sprint("live-", c.writes%50), rand.Text(), up[c.writes%len(up)]
	write := writer.api.UpdateSecret
	if c.secrets[name] == "" {
		write = writer.api.CreateSecret
	} else if got, err := writer.api.GetSecret(name); err != nil || got != c.secrets[name] {
		c.t.Errorf("the last write of %s is lost: %s reads %q, %v", name, writer.name, got, err)
	}
	if err := write(name, value); err != nil {
		c.t.Errorf("a write through %s failed: %v", writer.name, err)
		return
	}
	c.secrets[name] = value
	c.writes++
	for _, n := range up {
		for _, name := range []string{name, fmt.Sprint("app-", c.writes%20)} {
			if got, err := n.api.GetSecret(name); err != nil || got != c.secrets[name] {
				c.t.Errorf("%s reads %s as %q, %v", n.name, name, got, err)
			}
			c.reads++
		}
	}
}

// wantStored checks that each server reads every Secret, and that etcd has each under a prefix.
func (c *cluster) wantStored(prefix string) {
	c.t.Helper()
	c.pause()
	defer c.resume()
	for _, n := range c.nodes {
		n.api.WantSecrets(c.secrets)
	}
	c.etcd.WantEncrypted(prefix, c.secrets)
	c.t.Logf("%d writes and %d reads so far", c.writes, c.reads)
	if c.t.Failed() {
		c.t.FailNow()
	}
}

// reboot empties the caches of one node, which would hide a Secret that is lost.
func (c *cluster) reboot() {
	c.pause()
	defer c.resume()
	n := c.nodes[1]
	clear(n.running)
	n.sync()
	n.api.WantSecrets(c.secrets)
}

// env leads to KMS where no --kms-endpoint does.
func (c *cluster) env() []string { return []string{"AWS_ENDPOINT_URL=" + c.aws.url} }

func (c *cluster) kmsctl(args ...string) rig.Command {
	return rig.Command{Path: rig.Kmsctl(c.t), Args: args, Env: c.env()}
}

func (c *cluster) inspect(args ...string) string {
	c.t.Helper()
	return c.kmsctl(append([]string{"inspect", "--etcd-endpoints", c.etcd.URL, "--kms-endpoint", c.aws.url, "--region", region}, args...)...).Output(c.t)
}

// generate plans a change from the first node's files.
func (c *cluster) generate(flags ...string) (plan string) {
	c.t.Helper()
	plan = filepath.Join(rig.TempDir(c.t), "the plan")
	c.kmsctl(append([]string{"generate", "kubeadm", "--from", filepath.Join(c.nodes[0].root, "etc/kubernetes"), "--out", plan}, flags...)...).Output(c.t)
	return plan
}

// bare returns kmsctl rollout, with no way to the nodes.
func (c *cluster) bare(plan string, flags ...string) rig.Command {
	var servers []string
	for _, n := range c.nodes {
		servers = append(servers, n.api.URL)
	}
	return c.kmsctl(append([]string{"rollout", plan, "--kubeconfig", c.nodes[0].api.Kubeconfig, "--servers", strings.Join(servers, ",")}, flags...)...)
}

func (c *cluster) rollout(plan string, flags ...string) rig.Command {
	var names []string
	for _, n := range c.nodes {
		names = append(names, n.name)
	}
	return c.bare(plan, append([]string{"--nodes", strings.Join(names, ","), "--exec", c.dir + "/ssh {node}", "--node-kmsctl", c.dir + "/node's kmsctl"}, flags...)...)
}

type report struct {
	Complete, HistoryCleared bool
	Rewritten, Proven        int
	Backup, PutBack          string
	RetiredKeys              []struct {
		Key    string
		Unused bool
	}
}

// finish runs a rollout that must succeed.
func (c *cluster) finish(command rig.Command) report {
	c.t.Helper()
	command.Args = append(command.Args, "--yes", "-o", "json")
	began, result := time.Now(), command.Run(c.t)
	c.t.Logf("%s%s(%v)", result.Stderr, result.Stdout, time.Since(began).Round(time.Second))
	var r report
	if err := json.Unmarshal([]byte(result.Stdout), &r); err != nil || result.Code != 0 || !r.Complete || r.Proven < 20 {
		c.t.Fatalf("the rollout ended with status %d", result.Code)
	}
	return r
}

// change makes one change in its two commands.
func (c *cluster) change(prefix string, flags ...string) report {
	c.t.Helper()
	r := c.finish(c.rollout(c.generate(flags...)))
	c.wantStored(prefix)
	return r
}

func (c *cluster) wantExit(command rig.Command, code int, text string) rig.Result {
	c.t.Helper()
	result := command.Run(c.t)
	if result.Code != code || !strings.Contains(result.Stderr, text) {
		c.t.Fatalf("got status %d, want %d and %q:\n%s%s", result.Code, code, text, result.Stdout, result.Stderr)
	}
	return result
}

// retire disables a key that a rollout has called unused, and shows that it is.
func (c *cluster) retire(r report, key string) {
	c.t.Helper()
	if len(r.RetiredKeys) != 1 || r.RetiredKeys[0].Key != key || !r.RetiredKeys[0].Unused {
		c.t.Fatalf("the report has the retired keys %+v, want %s unused", r.RetiredKeys, key)
	}
	c.kms.SetState(key, kmsemu.Disabled)
	c.reboot()
}

const kubeadmConfig = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"

func (c *cluster) createKubeadmConfig() {
	must.Get(c.nodes[0].api.Do(http.MethodPost, filepath.Dir(kubeadmConfig), []byte(`{"metadata": {"name": "kubeadm-config"},
		"data": {"ClusterConfiguration": "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nclusterName: prod\n"}}`)))
}
