//go:build e2e && linux

package bed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// A Node is one machine of the control plane. Its Shell is its console, which
// needs neither sshd nor the network. There kubectl is the administrator's.
type Node struct {
	Shell
	Name, IP string

	cluster   *Cluster
	number    int
	dir       string      // its disk: upper/ over the shared layers, and var/
	init      *exec.Cmd   // nil while the power is off
	inService atomic.Bool // whether the load balancer uses it
}

// addMachine takes the next name, for a node that has no disk yet.
func (c *Cluster) addMachine() *Node {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastNumber++
	if c.lastNumber > maxNodes {
		c.t.Fatalf("the network has names for only %d nodes", maxNodes)
	}
	n := &Node{Name: nodeName(c.lastNumber), IP: nodeIP(c.lastNumber), cluster: c, number: c.lastNumber}
	n.dir = filepath.Join(c.dir, n.Name)
	n.Shell = Shell{c.t, n.Name, n.console}
	c.nodes = append(c.nodes, n)
	go n.checkHealth(c.t.Context())
	return n
}

func (n *Node) console(args []string) *exec.Cmd {
	n.t.Helper()
	if n.init == nil {
		n.t.Fatalf("%s has no power", n.Name)
	}
	enter := []string{"--target", strconv.Itoa(n.init.Process.Pid), "--all", "setpriv", "--bounding-set", "-sys_time,-sys_module,-sys_rawio"}
	cmd := exec.Command("nsenter", append(enter, args...)...)
	cmd.Env = append(slices.Clone(awsEnv), "PATH="+systemPath, "HOME=/root", "KUBECONFIG=/etc/kubernetes/admin.conf")
	return cmd
}

// PowerOn boots the node from its disk, and waits only until systemd runs.
func (n *Node) PowerOn() {
	t, c := n.t, n.cluster
	t.Helper()
	if n.init != nil {
		t.Fatalf("%s already has power", n.Name)
	}
	for _, folder := range []string{"root", "upper", "work"} {
		must.Do(t, os.MkdirAll(filepath.Join(n.dir, folder), 0o755))
	}
	attributes := c.cgroup.child(n.Name).create(t)
	attributes.Cloneflags = syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS |
		syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWCGROUP
	n.init = c.startLogged(n.dir, &attributes, bash(render("boot.sh"), n.Name, n.IP, c.parts.layer+":"+c.parts.debian))
	pid := n.init.Process.Pid

	// The kernel removes the last boot's cable in its own time.
	plug := fmt.Sprintf(`ip link delete %[1]s || true
		ip link add %[1]s type veth peer name eth0 address 02:00:00:00:00:%02[2]d netns %[3]d
		ip link set %[1]s master bridge0 up`, n.Name, n.number, pid)
	if result := c.run(bash(plug)); result.Code != 0 {
		t.Fatalf("plug %s in: %s", n.Name, result.Stderr)
	}

	// Until systemd runs, the console would be on the machine's own files.
	rig.Eventually(t, n.Name+" to boot", func() error {
		if must.ReadFile(t, "/proc", strconv.Itoa(pid), "comm") != "systemd\n" {
			return fmt.Errorf("its console says: %s", must.ReadFile(t, n.dir, "console.log"))
		}
		return nil
	})
}

// PowerOff cuts the node's power. Its disk keeps all that was written, synced or not.
func (n *Node) PowerOff() {
	n.t.Helper()
	if n.init != nil {
		end(n.init)
		n.init = nil
		n.cluster.cgroup.child(n.Name).remove(n.t)
	}
}

// Reboot cuts the node's power, restores it, and waits until the node serves.
func (n *Node) Reboot() {
	n.t.Helper()
	n.PowerOff()
	n.PowerOn()
	n.AwaitReady()
}

// DropPackets silently drops all that the node sends or is sent, until the
// returned function is called or the node reboots.
func (n *Node) DropPackets() (restore func()) {
	n.t.Helper()
	return n.drop("all", "iifname eth0", "oifname eth0")
}

// DropFromWorkstation does so only between the workstation and one TCP port of
// the node: 22 cuts ssh, and 6443 leaves the load balancer as the only way in.
func (n *Node) DropFromWorkstation(port int) (restore func()) {
	n.t.Helper()
	return n.drop(strconv.Itoa(port),
		fmt.Sprintf("ip saddr %s tcp dport %d", workstationIP, port),
		fmt.Sprintf("ip daddr %s tcp sport %d", workstationIP, port))
}

func (n *Node) drop(name, incoming, outgoing string) (restore func()) {
	n.t.Helper()
	n.Sh(fmt.Sprintf(`nft 'table ip drop_%s {
		chain incoming { type filter hook input priority 0; %s drop; }
		chain outgoing { type filter hook output priority 0; %s drop; }
	}'`, name, incoming, outgoing))
	return func() { n.Sh("nft delete table ip drop_" + name) }
}

// StopSSH stops sshd for good. Sessions that are open go on.
func (n *Node) StopSSH() {
	n.t.Helper()
	n.Sh("systemctl mask --now ssh.service")
}

// Logins counts the ssh logins since the test began.
func (n *Node) Logins() int {
	n.t.Helper()
	return strings.Count(must.ReadFile(n.t, n.dir, "var/log/sshd.log"), "Accepted publickey")
}

// Install copies a program of this machine's to /usr/bin, under the given name.
func (n *Node) Install(name, program string) {
	n.t.Helper()
	n.write("/usr/bin/"+name, "0755", must.ReadFile(n.t, program))
}

// WriteFile replaces a file in one step, with any folders that it needs.
func (n *Node) WriteFile(path, content string) {
	n.t.Helper()
	n.write(path, "0644", content)
}

func (n *Node) write(path, mode, content string) {
	n.t.Helper()
	// The kubelet passes over a name that starts with a dot.
	const script = `install -D -m "$2" /dev/stdin "${1%/*}/.new"; mv "${1%/*}/.new" "$1"`
	cmd := n.Command(bash(script, path, mode)...)
	cmd.Stdin = strings.NewReader(content)
	if out, err := cmd.CombinedOutput(); err != nil {
		n.t.Fatalf("write %s on %s: %v: %s", path, n.Name, err, out)
	}
}

// ReadFile returns the content of a file on the node.
func (n *Node) ReadFile(path string) string {
	n.t.Helper()
	return n.output("cat", path)
}

const etcdctl = "etcdctl --command-timeout=1m --dial-timeout=1m --cacert=/etc/kubernetes/pki/etcd/ca.crt" +
	" --cert=/etc/kubernetes/pki/etcd/server.crt --key=/etc/kubernetes/pki/etcd/server.key"

// Etcdctl runs a command that must succeed against the node's own member.
func (n *Node) Etcdctl(args ...string) string {
	n.t.Helper()
	return n.output(append(strings.Fields(etcdctl), args...)...)
}

func (n *Node) output(args ...string) string {
	n.t.Helper()
	result := n.run(args)
	if result.Code != 0 {
		n.t.Fatalf("%s: %q:\n%s%s", n.Name, args, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// showLogs logs the end of the journal, and of the logs of kube-apiserver and the project's pods.
func (n *Node) showLogs() {
	if n.init == nil {
		return
	}
	const script = `shopt -s nullglob
		journalctl --lines=15 --output=short --no-pager
		tail --verbose --lines=10 /dev/null /var/log/pods/*_{kube-apiserver,aws-encryption-provider,kmsctl}*/*/*.log`
	n.t.Logf("the logs of %s:\n%s", n.Name, n.run(bash("{ "+script+"; } | cut -c -400")).Stdout)
}
