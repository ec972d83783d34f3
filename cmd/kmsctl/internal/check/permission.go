package check

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
)

// socketCreation judges whether the plugin can make its sockets where others can reach them.
func (c *checker) socketCreation(p *deployment.Plugin) {
	c.socketGroup(p)
	if p.Pod == nil {
		return
	}
	if nonRoot := p.Pod.Security(p.Container, "runAsNonRoot"); nonRoot.True() && p.User.IsRoot() {
		if p.Pod.Bare() || p.Pod.Security(p.Container, "runAsUser").Exists() {
			c.Add(finding.SocketPermission, finding.Error, nonRoot.Pos(), "runAsNonRoot is set, and the plugin runs as root, so the kubelet does not start it",
				"remove runAsNonRoot; root with every capability dropped is enough")
		} else {
			c.Add(finding.SocketPermission, finding.Warning, nonRoot.Pos(),
				"runAsNonRoot is set and the plugin's image runs as root, so the kubelet does not start it unless admission gives the pod a user, as OpenShift's does",
				"set runAsUser to the user of kube-apiserver")
		}
	}
	for _, socket := range p.Sockets {
		dir := path.Dir(socket.Path)
		mountIt := fmt.Sprintf("mount the host's %s into the plugin: {name: socket, mountPath: %[1]s} in volumeMounts, "+
			"and {name: socket, hostPath: {path: %[1]s, type: DirectoryOrCreate}} in volumes", dir)
		shared := c.APIServer != nil && c.APIServer.Pod == p.Pod
		switch {
		case socket.Abstract():
		case !socket.Mounted:
			c.Add(finding.SocketNotMounted, finding.Error, socket.Pos, socket.Path+" is on no volume, so the socket never leaves the plugin's container", mountIt)
		case !socket.Place.OnHost() && !shared:
			c.Add(finding.SocketNotMounted, finding.Error, socket.Mount.Pos, socket.Path+" is on a volume that is not a hostPath, so kube-apiserver cannot reach it", mountIt)
		case socket.Mount.Path == socket.Path:
			c.Add(finding.SocketNotMounted, finding.Error, socket.Mount.Pos, "the volume is mounted at the socket's own path, where the plugin cannot bind", mountIt)
		case socket.Mount.ReadOnly:
			c.Add(finding.SocketPermission, finding.Error, socket.Mount.Pos, dir+" is mounted read-only, so the plugin cannot make its socket", "remove readOnly from this mount")
		case !p.User.IsRoot() && socket.Mount.Type == "DirectoryOrCreate" && !c.folderIsPrepared(p, socket):
			c.Add(finding.SocketPermission, finding.Error, p.Pod.Security(p.Container, "runAsUser").Pos(),
				fmt.Sprintf("the plugin runs as user %s, who cannot bind in %s: the kubelet makes a DirectoryOrCreate folder for root", p.User.Name, dir),
				"set runAsUser: 0 and drop every capability; or make the folder for that user at each boot, and give the volume type: Directory")
		}
	}
}

// folderIsPrepared reports whether something may give the socket's folder to the plugin's user first.
func (c *checker) folderIsPrepared(p *deployment.Plugin, socket deployment.Socket) bool {
	first := p.Pod.Processes[:len(p.Pod.Spec.Get("initContainers").Items())]
	return strings.Contains(c.Scripts, socket.Mount.Source.Path) || slices.ContainsFunc(first, func(other *deployment.Process) bool {
		_, sees := other.Mounts.Locate(socket.Place)
		return sees && other != p.Process && other.User.IsRoot()
	})
}

func isNumber(id string) bool {
	_, err := strconv.Atoi(id)
	return err == nil
}

// sameIdentity compares two users or groups. Only the node can tell whether a name is a number.
func sameIdentity(a, b string) (yes, certain bool) {
	if a == "root" || b == "root" {
		return a == b || a == "0" || b == "0", true
	}
	return a == b, a == b || a == "0" || b == "0" || isNumber(a) == isNumber(b)
}

func inGroup(user deployment.User, group string) (yes, certain bool) {
	certain = true
	for _, own := range append([]string{user.Group}, user.Groups...) {
		is, sure := sameIdentity(own, group)
		if is {
			return true, true
		}
		certain = certain && sure
	}
	return false, certain
}

func (c *checker) socketGroup(p *deployment.Plugin) {
	group, at := p.Config.SocketGroup, p.FlagPos("socket-group", "")
	if group == "" || !p.Knows("socket-group") {
		return
	}
	if _, _, named := p.Mounts.Resolve("/etc/group"); !named && !isNumber(group) && group != "root" {
		c.Add(finding.SocketPermission, finding.Error, at, fmt.Sprintf("the plugin cannot look up the group %q, since its container does not have the node's /etc/group", group),
			"give the group's number, from: getent group "+group)
		return
	}
	if member, certain := inGroup(p.User, group); !member && certain && !p.User.Chowns {
		fix := "add " + group + " to spec.securityContext.supplementalGroups"
		if p.Pod == nil {
			fix = "add SupplementaryGroups=" + group
		}
		// A named user of the node may be in more groups than the unit says.
		c.Add(finding.SocketPermission, finding.ErrorIf(p.Pod != nil || p.User.IsRoot()), at,
			"the plugin may not give its socket to group "+group+", since it is not in that group and lacks CAP_CHOWN", fix)
	}
}

// socketAccess judges whether kube-apiserver's user may open the plugin's sockets.
func (c *checker) socketAccess(p *deployment.Plugin) {
	const groupWrite, otherWrite = 0o020, 0o002
	if c.APIServer == nil || !p.Knows("socket-mode") || !p.Knows("socket-group") || len(p.Sockets) == 0 || p.Sockets[0].Abstract() {
		return
	}
	user, mode, group := c.APIServer.User, p.Config.SocketMode, cmp.Or(p.Config.SocketGroup, p.User.Group)
	owner, ownerCertain := sameIdentity(user.Name, p.User.Name)
	member, memberCertain := inGroup(user, group)
	switch {
	case user.Overrides, owner, member && mode&groupWrite != 0, !member && mode&otherWrite != 0:
	case !ownerCertain, !memberCertain && mode&groupWrite != 0:
		c.Notef("%s: not checked: whether user %s of kube-apiserver owns the socket or is in group %s; 'kmsctl doctor' on the node can tell", p.Pos, user.Name, group)
	default:
		wanted := user.Group
		if wanted == "0" && len(user.Groups) > 0 {
			wanted = user.Groups[0]
		}
		if p.Pod != nil && !isNumber(wanted) {
			wanted = "GID (from: getent group " + wanted + ")"
		}
		c.Add(finding.SocketPermission, finding.Error, p.FlagPos("socket-mode", ""),
			fmt.Sprintf("kube-apiserver runs as user %s, who may not open a socket of user %s and group %s with mode %04o", user.Name, p.User.Name, group, mode.Perm()),
			"give the plugin --socket-mode=0660 --socket-group="+wanted+", and put it in that group")
	}
}
