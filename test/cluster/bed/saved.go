//go:build e2e && linux

package bed

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// recipe must change when the Go code changes what a saved cluster holds.
const recipe = "1"

// savedCluster returns the folder that holds the disks of a cluster that
// kubeadm has made, with its registry and kubeconfig.
func (p *parts) savedCluster(t testing.TB, nodes int) string {
	t.Helper()
	return cached(t, fmt.Sprintf("cluster-%d-%s", nodes, p.edition), func(dir string) {
		if nodes == 1 {
			initCluster(t, p).save(dir)
			return
		}
		c := restore(t, p, p.savedCluster(t, 1), Options{Nodes: 1})
		c.awaitRestored()
		for range nodes - 1 {
			c.NewNode().Join()
		}
		c.save(dir)
	})
}

func initCluster(t testing.TB, p *parts) *Cluster {
	c := newCluster(t, p, "", Options{})
	c.pushKubernetes()
	n := c.NewNode()
	n.WriteFile(kubeadmConfig, render("init.yaml"))
	n.output("kubeadm", "init", "--config", kubeadmConfig)
	c.useKubeconfig(n.ReadFile("/etc/kubernetes/admin.conf"))
	return c
}

// save ends the cluster's nodes, and moves their disks to dir.
func (c *Cluster) save(dir string) {
	// The tokens would otherwise expire during some later test.
	c.Sh("kubectl --namespace kube-system delete secrets --all")
	c.Sh("kubectl wait --for=condition=Ready --timeout=5m nodes --all")
	for _, n := range c.Nodes() {
		c.Await("the mirror pods of "+n.Name,
			"kubectl --namespace kube-system get pods {etcd,kube-apiserver,kube-controller-manager,kube-scheduler}-"+n.Name)
	}
	// A cluster that starts encrypted must have no plaintext Secret in etcd's history.
	first := c.Nodes()[0]
	first.Sh(`revision=$(` + etcdctl + ` get / --write-out fields | sed -n 's/"Revision" : //p')
		` + etcdctl + ` compact --physical "$revision"
		` + etcdctl + ` defrag --cluster`)
	for _, n := range c.Nodes() {
		n.PowerOff()
	}
	must.WriteFile(c.t, filepath.Join(dir, "kubeconfig"), must.ReadFile(c.t, c.Kubeconfig()))
	must.Do(c.t, os.Rename(filepath.Join(c.dir, "registry"), filepath.Join(dir, "registry")))
	for _, n := range c.Nodes() {
		onMachine(c.t, bash(`cd "$1"; rm -rf work var/log/{sshd.log,journal/*,pods/*,containers/*}; mv "$1" "$2"`, n.dir, dir)...)
	}
}

// copyDisk copies the saved disk $1 to $2. The images are most of it, and are
// linked instead: containerd changes no file in place but its databases.
const copyDisk = `cd "$1"
	mkdir "$2"
	tar --create --numeric-owner --sparse --xattrs --xattrs-include='*' --exclude=./var/lib/containerd . |
		tar --extract --xattrs --xattrs-include='*' --numeric-owner --directory "$2"
	cp --archive --link var/lib/containerd "$2/var/lib/"
	for database in var/lib/containerd/*/*.db; do
		cp --remove-destination "$database" "$2/$database"
	done`

// restore boots a copy of a saved cluster, and does not wait for it.
func restore(t testing.TB, p *parts, saved string, options Options) *Cluster {
	t.Helper()
	c := newCluster(t, p, saved, options)
	c.useKubeconfig(must.ReadFile(t, saved, "kubeconfig"))
	for range options.Nodes {
		n := c.addMachine()
		onMachine(t, bash(copyDisk, filepath.Join(saved, n.Name), n.dir)...)
		if options.QuickRestarts {
			n.shortenGrace()
		}
		if options.Setup != nil {
			must.WriteFile(t, filepath.Join(n.dir, kubeletHold), "")
		}
	}
	for _, n := range c.Nodes() {
		n.PowerOn()
	}
	return c
}

// shortenGrace edits the disk of a node that is off: kube-apiserver's manifest,
// and the patches for any that kubeadm writes later.
func (n *Node) shortenGrace() {
	const grace = "\nspec:\n  terminationGracePeriodSeconds: 3\n"
	manifest := filepath.Join(n.dir, "upper/etc/kubernetes/manifests/kube-apiserver.yaml")
	must.WriteFile(n.t, manifest, strings.Replace(must.ReadFile(n.t, manifest), "\nspec:\n", grace, 1))
	must.WriteFile(n.t, filepath.Join(n.dir, "upper/etc/kubeadm-patches/kube-apiserver+strategic.yaml"), grace)
}

func (c *Cluster) awaitRestored() {
	c.t.Helper()
	for _, n := range c.Nodes() {
		n.provision()
	}
	if setup := c.options.Setup; setup != nil {
		setup(c)
		for _, n := range c.Nodes() {
			n.output(bash("rm " + kubeletHold + "; systemctl start kubelet")...)
		}
	}
	c.AwaitReady()
	if c.options.Setup != nil {
		c.Nodes()[0].Await("kubeadm-config to be stored", "kubeadm init phase upload-config kubeadm --config "+kubeadmConfig)
	}
	// No Job would start until the leases of the saved leaders had run out.
	for _, lease := range []string{"kube-controller-manager", "kube-scheduler"} {
		rig.Eventually(c.t, "a new election", func() error {
			return c.Nodes()[0].delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/" + lease)
		})
	}
}
