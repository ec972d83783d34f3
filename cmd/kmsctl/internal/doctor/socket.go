package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/yamlfile"
)

// socket is one that the plugin listens on, that kube-apiserver dials, or both.
type socket struct {
	pos       yamlfile.Pos
	path      string // on the node
	real      string // here
	top       string // on the node: the folder that kube-apiserver mounts
	ours      bool   // a plugin among the files listens on it
	providers []deployment.Provider
}

func (t tree) sockets(node *deployment.Node) []socket {
	var sockets []socket
	at := func(file string, pos yamlfile.Pos) *socket {
		same := func(s socket) bool {
			return deployment.Place{Path: s.path}.Canonical() == deployment.Place{Path: file}.Canonical()
		}
		if i := slices.IndexFunc(sockets, same); i >= 0 {
			return &sockets[i]
		}
		s := socket{pos: pos, path: file, real: file, top: path.Dir(file)}
		if !strings.HasPrefix(file, "@") {
			s.real = t.real(file)
		}
		sockets = append(sockets, s)
		return &sockets[len(sockets)-1]
	}
	for _, config := range node.Configs {
		for _, provider := range config.KMS {
			dialled, err := provider.Socket()
			if err != nil || node.APIServer == nil {
				continue
			}
			place, through, mounted := node.APIServer.Mounts.Resolve(dialled)
			if strings.HasPrefix(dialled, "@") {
				place.Path = dialled
			} else if !mounted || !place.OnHost() {
				continue
			}
			s := at(place.Path, provider.Get("endpoint").Pos())
			s.top, s.providers = through.Source.Path, append(s.providers, provider)
		}
	}
	for _, plugin := range node.Plugins {
		for _, s := range plugin.Sockets {
			if s.Abstract() {
				at(s.Path, s.Pos).ours = true
			} else if s.Mounted && s.Place.OnHost() {
				at(s.Place.Path, s.Pos).ours = true
			}
		}
	}
	return sockets
}

func (s socket) dial(ctx context.Context) (net.Conn, error) {
	const longestAddress = 103
	address := s.real
	if len(address) > longestAddress { // as it can be below --root
		dir, err := os.Open(filepath.Dir(address))
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		address = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(address))
	}
	return new(net.Dialer).DialContext(ctx, "unix", address)
}

func (s socket) listening(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := s.dial(ctx)
	return err == nil && conn.Close() == nil
}

const seeLogs = "read the plugin's log: 'crictl ps -a' and 'crictl logs', or 'journalctl -u aws-encryption-provider'"

func (t tree) socketTest(node *deployment.Node, s socket) test {
	return test{finding.Socket, "the socket " + s.path, func(ctx context.Context, report *finding.Report) {
		fail := func(cause, fix string) { report.Add(finding.Socket, finding.Error, s.pos, s.path+" "+cause, fix) }
		if !strings.HasPrefix(s.path, "@") {
			switch info, err := os.Stat(s.real); {
			case errors.Is(err, fs.ErrNotExist):
				fail("does not exist, so no plugin has started there", seeLogs+"; with no container at all, the kubelet's log says why")
				return
			case err == nil && info.Mode().Type() != fs.ModeSocket:
				fail("is not a socket", "remove it, and mount the socket's folder and not its own path")
				return
			}
		}
		conn, err := s.dial(ctx)
		switch {
		case errors.Is(err, fs.ErrPermission):
			fail("is closed to the user who runs doctor", "run doctor as root")
			return
		case errors.Is(err, syscall.ECONNREFUSED):
			fail("is left from a plugin that has ended, and refuses connections", seeLogs)
			return
		case err != nil:
			fail("accepts no connection: "+err.Error(), seeLogs)
			return
		}
		conn.Close()
		t.access(node, s, report)
		s.roundTrips(ctx, report)
	}}
}

// identity is a user as the kernel sees it.
type identity struct {
	uid    int
	groups []int
}

// identify turns names into numbers. Only a service gets its groups from the node's files.
func (t tree) identify(p *deployment.Process) (identity, bool) {
	number := func(file, name string) (int, error) {
		if fields := t.account(file, name); fields != nil {
			name = fields[2]
		}
		return strconv.Atoi(name)
	}
	uid, err := number("/etc/passwd", p.User.Name)
	id, groups := identity{uid: uid}, append([]string{p.User.Group}, p.User.Groups...)
	if user := t.account("/etc/passwd", p.User.Name); user != nil && p.Unit != nil {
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

// access walks from kube-apiserver's mount to the socket, as its user would.
func (t tree) access(node *deployment.Node, s socket, report *finding.Report) {
	if node.APIServer == nil {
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
		if info, err := os.Stat(t.real(file)); err == nil && !id.may(info, bit) {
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
