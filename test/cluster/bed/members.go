//go:build e2e && linux

package bed

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// KubeadmFlags let kubeadm join and kubeadm upgrade run on these nodes.
const KubeadmFlags = "--patches /etc/kubeadm-patches" +
	" --ignore-preflight-errors SystemVerification,NumCPU,FileContent--proc-sys-net-ipv4-ip_forward"

// NewNode boots a machine that has the next name and is not yet in the cluster,
// and waits until it takes ssh.
func (c *Cluster) NewNode() *Node {
	c.t.Helper()
	n := c.addMachine()
	must.Do(c.t, os.Mkdir(n.dir, 0o755))
	onMachine(c.t, "cp", "--archive", filepath.Join(c.parts.debian, "var"), n.dir)
	// Without this, each login would start a systemd of the user's own.
	must.WriteFile(c.t, filepath.Join(n.dir, "var/lib/systemd/linger/ops"), "")
	n.PowerOn()
	n.provision()
	return n
}

// provision waits for the node's services, and installs what Options ask for.
func (n *Node) provision() {
	n.t.Helper()
	if n.cluster.options.Kmsctl {
		n.Install("kmsctl", Program(n.t, "kmsctl"))
	}
	n.Await("sshd and containerd", "systemctl is-active multi-user.target")
}

// JoinCommand returns the command that makes a new node part of the control plane.
func (c *Cluster) JoinCommand() string {
	c.t.Helper()
	n := c.servingNode()
	n.WriteFile("/run/kubeadm.yaml", render("init.yaml")) // Without it, kubeadm would look up its latest release.
	return n.Sh(`key=$(kubeadm init phase upload-certs --upload-certs --config /run/kubeadm.yaml | tail -n 1)
		kubeadm token create --print-join-command --certificate-key "$key"`) + " " + KubeadmFlags
}

// Join runs kubeadm join, and waits until the node serves.
func (n *Node) Join() {
	n.t.Helper()
	n.output(bash(n.cluster.JoinCommand())...)
	n.AwaitReady()
}

// Remove takes a node out of etcd and of the cluster, and destroys it. To
// replace a node, call NewNode, Join and Remove.
func (n *Node) Remove() {
	n.t.Helper()
	c := n.cluster
	c.mu.Lock()
	c.nodes = slices.DeleteFunc(c.nodes, func(other *Node) bool { return other == n })
	c.mu.Unlock()
	n.t.Cleanup(n.PowerOff)

	survivor := c.servingNode()
	for member := range strings.Lines(survivor.Etcdctl("member", "list")) {
		if id, _, _ := strings.Cut(member, ","); strings.Contains(member, n.IP+":") {
			// etcd refuses for some seconds after another member has joined.
			survivor.Await("etcd to let "+n.Name+" go", etcdctl+" member remove "+id+" || ! "+etcdctl+" member list | grep "+id)
		}
	}
	n.PowerOff()
	rig.Eventually(n.t, "the Node "+n.Name+" to be deleted", func() error { return survivor.delete("/api/v1/nodes/" + n.Name) })
}
