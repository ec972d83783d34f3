//go:build e2e && linux

// Package bed runs real kubeadm control planes on one machine, for tests.
//
// A node is systemd as process 1 of its own namespaces, with sshd, sudo,
// containerd and a kubelet. A bridge with no route out joins the nodes to the
// operator's workstation, a load balancer, a registry and an emulated KMS.
// Each cluster has a network to itself, so all use the same names and addresses.
//
//	c := bed.Start(t, bed.Options{})
//	traffic := c.StartTraffic()
//	c.Sh("kmsctl configure --yes --key " + c.NewKey() + " --image " + bed.Image)
//	traffic.Stop().WantNoHarm()
//
// As in package rig, a function that returns no error fails the test instead,
// so call it from the test's own goroutine. Only pods on the host's network run.
package bed

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

// Every cluster has these.
const (
	// Registry serves TLS and asks for a password. The workstation and the nodes have it.
	Registry = "registry.example.com"
	// Image and KmsctlImage are what make push publishes from this checkout.
	Image       = Registry + "/aws-encryption-provider:v1"
	KmsctlImage = Registry + "/aws-encryption-provider:kmsctl-v1"

	// Endpoint is the name of the load balancer, which serves on port 6443.
	Endpoint = "api.example.com"
	// Context is the kubeconfig's only context.
	Context = "kubernetes-admin@kubernetes"
	// Exec is a value for kmsctl's --exec that goes through ssh and sudo.
	Exec = "ssh {node} sudo sh -s"

	// OldPassword is the password in default/old, the only Secret of a new cluster.
	OldPassword = "written-before-any-encryption"
)

// Options describe a cluster. The zero value is three nodes without encryption,
// on which nothing of this project is installed.
type Options struct {
	Nodes  int  // 1 or 3
	Kmsctl bool // install kmsctl on every node, also on those that come later
	NoPush bool // leave Image and KmsctlImage out of the registry

	// QuickRestarts gives kube-apiserver 3 seconds to end. It otherwise uses all of
	// the kubelet's 30, waiting for watches. Leave it off in a test of timing.
	QuickRestarts bool

	// Setup runs while the nodes are up but their kubelets have not started. So
	// it can give the cluster any files, at no cost of a rollout. See Encrypted.
	Setup func(*Cluster)
}

// A Cluster is a control plane and all that surrounds it. Its Shell is the
// workstation's, which starts in Home and has a kubeconfig, ssh to the nodes,
// kmsctl, kubectl, etcdctl and make push.
type Cluster struct {
	Shell
	Home string
	Key  string // the ARN of the key, after Encrypted
	// KMS is what the nodes and the workstation take for AWS. They do not use
	// its URL, so make an outage with Inject, not with Close.
	KMS *kmsemu.Server

	t       testing.TB
	options Options
	parts   *parts
	dir     string
	cgroup  cgroup
	network *network
	enter   []string // the command that runs another on the workstation
	client  atomic.Pointer[http.Client]

	mu         sync.Mutex
	nodes      []*Node
	lastNumber int
}

// Start boots a cluster from saved disks, and waits until every node serves.
// It first waits its turn, since only a few clusters run at once. The first
// call on a machine makes the disks, which takes minutes.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	options.Nodes = cmp.Or(options.Nodes, 3)
	if options.Nodes != 1 && options.Nodes != 3 {
		t.Fatalf("a cluster starts with 1 or 3 nodes, not %d; use AddNode for more", options.Nodes)
	}
	parts := findParts(t)
	buildProduct(t)
	saved := parts.savedCluster(t, options.Nodes)
	takeTurn(t)

	c := restore(t, parts, saved, options)
	if !options.NoPush {
		c.pushProduct()
	}
	c.awaitRestored()
	c.Sh("kubectl create secret generic old --from-literal password=" + OldPassword)
	return c
}

// newCluster starts all but the nodes. The registry starts with what the saved
// cluster's held, if there is one.
func newCluster(t testing.TB, parts *parts, saved string, options Options) *Cluster {
	t.Helper()
	wantSysctlsKept(t)
	c := &Cluster{t: t, options: options, parts: parts, KMS: rig.StartKMS(t)}
	c.dir, c.cgroup = claimFolder(t)
	c.Home = filepath.Join(c.dir, "home")
	if saved != "" {
		onMachine(t, "cp", "--archive", "--link", filepath.Join(saved, "registry"), c.dir)
	}
	c.startWorkstation()
	c.serveKMS()
	c.serveBalancer()
	t.Cleanup(func() {
		for _, n := range c.Nodes() {
			if t.Failed() {
				n.showLogs()
			}
			n.PowerOff()
		}
	})
	return c
}

// Nodes returns the nodes in order of age, also those that are off or not joined.
func (c *Cluster) Nodes() []*Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.nodes)
}

// Node returns the node of the given name, such as "cp1".
func (c *Cluster) Node(name string) *Node {
	c.t.Helper()
	for _, n := range c.Nodes() {
		if n.Name == name {
			return n
		}
	}
	c.t.Fatalf("no node is named %q", name)
	return nil
}

// Names returns the nodes' names as kmsctl's --nodes takes them: "cp1,cp2,cp3".
func (c *Cluster) Names() string {
	var names []string
	for _, n := range c.Nodes() {
		names = append(names, n.Name)
	}
	return strings.Join(names, ",")
}

// InstallKmsctl puts kmsctl on every node that is there now.
func (c *Cluster) InstallKmsctl() {
	c.t.Helper()
	for _, n := range c.Nodes() {
		n.Install("kmsctl", Program(c.t, "kmsctl"))
	}
}

// AwaitReady waits until every node's kube-apiserver is ready.
func (c *Cluster) AwaitReady() {
	c.t.Helper()
	for _, n := range c.Nodes() {
		n.AwaitReady()
	}
}

// Reboot cuts the power of all nodes at once, and waits until they serve again.
// That empties the caches which would hide data that cannot be read.
func (c *Cluster) Reboot() {
	c.t.Helper()
	for _, n := range c.Nodes() {
		n.PowerOff()
	}
	for _, n := range c.Nodes() {
		n.PowerOn()
	}
	c.AwaitReady()
}

// Stored returns the bytes that etcd holds under a key, such as
// /registry/secrets/default/old.
func (c *Cluster) Stored(key string) string {
	c.t.Helper()
	return c.servingNode().Etcdctl("get", "--print-value-only", key)
}

func (c *Cluster) servingNode() (serving *Node) {
	c.t.Helper()
	rig.Eventually(c.t, "a node to be ready", func() error {
		var failures error
		for _, serving = range c.Nodes() {
			err := serving.Ready()
			if err == nil {
				return nil
			}
			failures = errors.Join(failures, err)
		}
		return fmt.Errorf("none is: %w", failures)
	})
	return serving
}

// Kubeconfig returns the path of the administrator's kubeconfig, which names
// the load balancer. Only the workstation can reach that.
func (c *Cluster) Kubeconfig() string { return filepath.Join(c.Home, ".kube", "config") }

// WriteFile saves a file under Home, and returns its path.
func (c *Cluster) WriteFile(name, content string) string {
	c.t.Helper()
	return must.WriteFile(c.t, filepath.Join(c.Home, name), content)
}

// wantSysctlsKept fails the test if a kubelet has got past the precautions of boot.sh.
func wantSysctlsKept(t testing.TB) {
	for _, name := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
		"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
	} {
		read := func() string { return string(must.Get(os.ReadFile("/proc/sys/" + name))) }
		before := read()
		t.Cleanup(func() { must.Equal(t, "the machine's "+name, read(), before) })
	}
}
