package planner

import (
	"fmt"
	"net"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

const (
	defaultHealthAddr = render.Loopback + config.DefaultHealthAddr
	// rootlessGID is a system group number that distributions, which count up
	// from 100 or down from 999, leave free.
	rootlessGID = "583"
)

// sharedDirs cannot be the socket's folder, which the plugin may write to and
// which is mounted over the same path in two containers.
var sharedDirs = []string{
	"/", "/bin", "/dev", "/etc", "/etc/kubernetes", "/etc/kubernetes/pki", "/etc/ssl", "/etc/ssl/certs", "/home", "/lib",
	"/proc", "/root", "/run", "/srv", "/sys", "/tmp", "/usr", "/usr/bin", "/usr/local", "/usr/local/bin", "/var", "/var/lib",
	"/var/run", "/var/tmp", releases.ManifestsDir, render.ConfigDir, render.AWSConfigDir,
}

var groupName = regexp.MustCompile(`^[A-Za-z_][\w.-]{0,31}$`)

func hasAwkwardCharacter(s, others string) bool {
	return !utf8.ValidString(s) || strings.ContainsAny(s, others) || strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}

func (r *reader) readSocket(socket string) {
	// These mean something in a URL, a mount, a unit's path or a template.
	const awkward = `%?#:$"'\{}`
	r.Socket = path.Clean(socket)
	r.flags["listen"] = []string{r.Socket}
	dir, mounted := r.SocketDir(), releases.KopsMount(r.Kops)
	within := func(parent string) bool { return strings.HasPrefix(r.Socket, parent+"/") }
	fix := "give a path in a folder of its own, such as " + config.DefaultSocket
	if r.Target.Kops {
		fix = "leave the flag out, for " + releases.KopsSocket
	}
	switch {
	case !path.IsAbs(r.Socket):
		r.refuse("listen", fmt.Sprintf("%q is not an absolute path", socket), fix)
	case hasAwkwardCharacter(r.Socket, awkward):
		r.refuse("listen", fmt.Sprintf("%q would not survive as kube-apiserver's endpoint URL and as a mount", socket), "avoid the characters "+awkward)
	case within("/proc") || within("/sys"):
		r.refuse("listen", "no socket can be made in "+dir, fix)
	case slices.Contains(sharedDirs, dir):
		r.refuse("listen", "the plugin and kube-apiserver would both be given all of "+dir, fix)
	case !r.Target.Kops || r.Kops.IsZero():
	case !within(mounted):
		r.refuse("listen", "kops "+r.Kops.Short()+" mounts only "+mounted+" into kube-apiserver", fix)
	case !within(releases.KopsMount(releases.KopsNarrowMount)):
		r.warn("listen", "kube-apiserver cannot see "+dir+" from kops "+releases.KopsNarrowMount.Short(), fix)
	case dir == releases.KopsMount(releases.KopsNarrowMount):
		r.warn("listen", dir+" also holds kube-apiserver's private keys, which the plugin's pod will see", fix)
	}
}

func (r *reader) readGroup(daemon config.Config) {
	const flag = "socket-group"
	r.Group = daemon.SocketGroup
	if r.Group == "" && r.Rootless && r.Target.Kubeadm {
		r.Group = rootlessGID
	}
	gid, err := strconv.ParseUint(r.Group, 10, 31)
	switch {
	case r.Group == "" && r.Rootless:
		r.refuse("rootless", "kube-apiserver's group is not known", "name it with --socket-group")
	case r.Group == "":
		return
	case err == nil:
		r.Group = strconv.FormatUint(gid, 10) // YAML reads a leading zero as octal
		if r.Rootless && r.Target.Kubeadm && (gid < 100 || gid > 999) {
			r.warn(flag, "kubeadm refuses a group outside the system range of /etc/login.defs", "give a number from 101 to 999")
		}
	case !r.Target.Unit:
		r.refuse(flag, fmt.Sprintf("%.80q is not a group number, and a pod cannot look up the node's groups", r.Group),
			"give the number that 'getent group NAME' prints on the node")
	case !groupName.MatchString(r.Group):
		r.refuse(flag, fmt.Sprintf("%.80q is not a group", r.Group), "give its name or number")
	}
	r.flags[flag] = []string{r.Group}
	switch {
	case len(r.flags["socket-mode"]) == 0:
		r.flags["socket-mode"] = []string{"0660"}
	case daemon.SocketMode&0o020 == 0:
		r.refuse("socket-mode", "kube-apiserver's group could not connect", "give 0660, or leave the flag out")
	}
}

func (r *reader) readHealth(daemon config.Config) {
	const flag = "health-port"
	r.Health = render.HealthOf(daemon)
	switch ip := net.ParseIP(r.Health.Host); {
	case ip == nil && r.Health.Host != "localhost":
		r.refuse(flag, fmt.Sprintf("%.80q is not an IP address", r.Health.Host), "give "+defaultHealthAddr+", or :8083 for every address")
	case ip != nil && !ip.IsLoopback():
		r.warn(flag, "only the node that has the address "+r.Health.Host+" can run these files", "give :8083 for every address")
	}
	const fix = "leave the flag out, for " + defaultHealthAddr
	switch port, owner := r.Health.Port, releases.PortOwner(r.Health.Port, r.Target.Kops); {
	case port == 0:
		r.refuse(flag, "nothing could find a port that is picked at random", "give "+defaultHealthAddr)
	case owner != "":
		r.refuse(flag, fmt.Sprintf("port %d is taken on a control-plane node, by %s", port, owner), fix)
	case port < 1024:
		r.refuse(flag, fmt.Sprintf("port %d needs a capability, and the plugin has none", port), fix)
	}
}
