package render

import (
	"fmt"
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

const (
	loopback          = "127.0.0.1"
	defaultHealthAddr = loopback + config.DefaultHealthAddr
	// rootlessGID is a system group number that distributions, which count up
	// from 100 or down from 999, leave free.
	rootlessGID = "583"
)

// sharedDirs cannot be the socket's folder, which the plugin may write to and
// which is mounted over the same path in two containers.
var sharedDirs = []string{
	"/", "/bin", "/dev", "/etc", "/etc/kubernetes", "/etc/kubernetes/pki", "/etc/ssl", "/etc/ssl/certs", "/home", "/lib",
	"/proc", "/root", "/run", "/srv", "/sys", "/tmp", "/usr", "/usr/bin", "/usr/local", "/usr/local/bin", "/var", "/var/lib",
	"/var/run", "/var/tmp", releases.ManifestsDir, configDir, awsConfigDir,
}

var groupName = regexp.MustCompile(`^[A-Za-z_][\w.-]{0,31}$`)

// health says where the node reaches the daemon's HTTP port.
type health struct {
	Host      string
	Port      int
	LivezPath string
}

func (h health) ReadyURL() string {
	return (&url.URL{Scheme: "http", Host: net.JoinHostPort(h.Host, strconv.Itoa(h.Port)), Path: "/readyz"}).String()
}

func hasAwkwardCharacter(s, others string) bool {
	return !utf8.ValidString(s) || strings.ContainsAny(s, others) || strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}

func (p *planner) readSocket(socket string) {
	// These mean something in a URL, a mount, a unit's path or a template.
	const awkward = `%?#:$"'\{}`
	p.Socket = path.Clean(socket)
	p.flags["listen"] = []string{p.Socket}
	dir, mounted := p.SocketDir(), releases.KopsMount(p.Kops)
	within := func(parent string) bool { return strings.HasPrefix(p.Socket, parent+"/") }
	fix := "give a path in a folder of its own, such as " + config.DefaultSocket
	if p.target.Kops {
		fix = "leave the flag out, for " + releases.KopsSocket
	}
	switch {
	case !path.IsAbs(p.Socket):
		p.refuse("listen", fmt.Sprintf("%q is not an absolute path", socket), fix)
	case hasAwkwardCharacter(p.Socket, awkward):
		p.refuse("listen", fmt.Sprintf("%q would not survive as kube-apiserver's endpoint URL and as a mount", socket), "avoid the characters "+awkward)
	case within("/proc") || within("/sys"):
		p.refuse("listen", "no socket can be made in "+dir, fix)
	case slices.Contains(sharedDirs, dir):
		p.refuse("listen", "the plugin and kube-apiserver would both be given all of "+dir, fix)
	case !p.target.Kops || p.Kops.IsZero():
	case !within(mounted):
		p.refuse("listen", "kops "+p.Kops.Short()+" mounts only "+mounted+" into kube-apiserver", fix)
	case !within(releases.KopsMount(releases.KopsNarrowMount)):
		p.warn("listen", "kube-apiserver cannot see "+dir+" from kops "+releases.KopsNarrowMount.Short(), fix)
	case dir == releases.KopsMount(releases.KopsNarrowMount):
		p.warn("listen", dir+" also holds kube-apiserver's private keys, which the plugin's pod will see", fix)
	}
}

func (p *planner) readGroup(daemon config.Config) {
	const flag = "socket-group"
	p.Group = daemon.SocketGroup
	if p.Group == "" && p.Rootless && p.target.Kubeadm {
		p.Group = rootlessGID
	}
	gid, err := strconv.ParseUint(p.Group, 10, 31)
	switch {
	case p.Group == "" && p.Rootless:
		p.refuse("rootless", "kube-apiserver's group is not known", "name it with --socket-group")
	case p.Group == "":
		return
	case err == nil:
		p.Group = strconv.FormatUint(gid, 10) // YAML reads a leading zero as octal
		if p.Rootless && p.target.Kubeadm && (gid < 100 || gid > 999) {
			p.warn(flag, "kubeadm refuses a group outside the system range of /etc/login.defs", "give a number from 101 to 999")
		}
	case !p.target.Unit:
		p.refuse(flag, fmt.Sprintf("%.80q is not a group number, and a pod cannot look up the node's groups", p.Group),
			"give the number that 'getent group NAME' prints on the node")
	case !groupName.MatchString(p.Group):
		p.refuse(flag, fmt.Sprintf("%.80q is not a group", p.Group), "give its name or number")
	}
	p.flags[flag] = []string{p.Group}
	switch {
	case len(p.flags["socket-mode"]) == 0:
		p.flags["socket-mode"] = []string{"0660"}
	case daemon.SocketMode&0o020 == 0:
		p.refuse("socket-mode", "kube-apiserver's group could not connect", "give 0660, or leave the flag out")
	}
}

func (p *planner) readHealth(daemon config.Config) {
	const flag = "health-port"
	p.Health = healthOf(daemon)
	switch ip := net.ParseIP(p.Health.Host); {
	case ip == nil && p.Health.Host != "localhost":
		p.refuse(flag, fmt.Sprintf("%.80q is not an IP address", p.Health.Host), "give "+defaultHealthAddr+", or :8083 for every address")
	case ip != nil && !ip.IsLoopback():
		p.warn(flag, "only the node that has the address "+p.Health.Host+" can run these files", "give :8083 for every address")
	}
	const fix = "leave the flag out, for " + defaultHealthAddr
	switch port, owner := p.Health.Port, releases.PortOwner(p.Health.Port, p.target.Kops); {
	case port == 0:
		p.refuse(flag, "nothing could find a port that is picked at random", "give "+defaultHealthAddr)
	case owner != "":
		p.refuse(flag, fmt.Sprintf("port %d is taken on a control-plane node, by %s", port, owner), fix)
	case port < 1024:
		p.refuse(flag, fmt.Sprintf("port %d needs a capability, and the plugin has none", port), fix)
	}
}

func healthOf(daemon config.Config) health {
	// The daemon's parser has accepted both parts.
	host, port, _ := net.SplitHostPort(daemon.HealthAddr)
	number, _ := strconv.Atoi(port)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = loopback
	}
	// The kubelet reads the path as part of a URL.
	return health{host, number, (&url.URL{Path: daemon.LivezPath}).EscapedPath()}
}
