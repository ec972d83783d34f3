package doctor

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
)

// identity is a user as the kernel sees it.
type identity struct {
	uid    int
	groups []int
}

// identify turns names into numbers. Only a service gets its groups from the node's files.
func (t tree) identify(p *deployment.Process) (identity, bool) {
	number := func(file, name string) (int, error) {
		if fields := t.Account(file, name); fields != nil {
			name = fields[2]
		}
		return strconv.Atoi(name)
	}
	uid, err := number("/etc/passwd", p.User.Name)
	id, groups := identity{uid: uid}, append([]string{p.User.Group}, p.User.Groups...)
	if user := t.Account("/etc/passwd", p.User.Name); user != nil && p.Unit != nil {
		if p.User.Group == p.User.Name {
			groups[0] = user[3]
		}
		data, _ := t.ReadFile("/etc/group")
		for line := range strings.SplitSeq(string(data), "\n") {
			if fields := strings.Split(line, ":"); len(fields) == 4 && slices.Contains(strings.Split(fields[3], ","), user[0]) {
				groups = append(groups, fields[2])
			}
		}
	}
	for _, group := range groups {
		if gid, err := number("/etc/group", group); err == nil {
			id.groups = append(id.groups, gid)
		}
	}
	return id, err == nil
}

// The permission bits of others.
const maySearch, mayWrite fs.FileMode = 0o1, 0o2

func (id identity) may(info fs.FileInfo, bit fs.FileMode) bool {
	switch uid, gid := owner(info); {
	case uid == id.uid:
		bit <<= 6
	case slices.Contains(id.groups, gid):
		bit <<= 3
	}
	return info.Mode()&bit != 0
}

func sees(server *deployment.APIServer, s socket) bool {
	_, seen := server.Mounts.Locate(deployment.Place{Path: s.path})
	return seen
}

// access walks from kube-apiserver's mount to the socket, as its user would.
func (t tree) access(node *deployment.Node, s socket, report *finding.Report) {
	if node.APIServer == nil || len(s.providers) == 0 && !sees(node.APIServer, s) {
		report.Passf(finding.Socket, "%s accepts connections", s.path)
		return
	}
	user := node.APIServer.User
	id, known := t.identify(node.APIServer.Process)
	if !known {
		report.Notef("not checked: whether kube-apiserver may open %s, since its user %s is not in /etc/passwd", s.path, user.Name)
		return
	}
	for file, bit := s.path, mayWrite; !user.Overrides && !strings.HasPrefix(file, "@"); file, bit = path.Dir(file), maySearch {
		if info, err := os.Stat(t.Real(file)); err == nil && !id.may(info, bit) {
			uid, gid := owner(info)
			fix := "run: chmod go+x " + file
			if file == s.path {
				fix = fmt.Sprintf("give the plugin --socket-mode=0660 --socket-group=%d, and put it in that group", cmp.Or(id.groups...))
			}
			report.Add(finding.SocketPermission, finding.Error, s.pos,
				fmt.Sprintf("kube-apiserver's user %d may not open %s: %s has owner %d, group %d and mode %04o", id.uid, s.path, file, uid, gid, info.Mode().Perm()), fix)
			return
		}
		if file == s.top || file == "/" {
			break
		}
	}
	report.Passf(finding.Socket, "kube-apiserver's user %d may open %s", id.uid, s.path)
}
