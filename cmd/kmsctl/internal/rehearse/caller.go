package rehearse

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/newfile"
)

// Caller is kube-apiserver's user, as the kernel sees it.
type Caller struct {
	UID int
	// Groups begins with the user's own.
	Groups []int
	// Overrides is set while it holds CAP_DAC_OVERRIDE.
	Overrides bool
}

// CallerOf turns the names in a manifest or unit into numbers. Only a service gets its groups from the node's files.
func CallerOf(tree nodefs.Tree, p *deployment.Process) (Caller, error) {
	number := func(file, name string) (int, error) {
		if fields := tree.Account(file, name); fields != nil {
			name = fields[2]
		}
		id, err := strconv.Atoi(name)
		if err != nil {
			return 0, fmt.Errorf("%s is not in %s", name, file)
		}
		return id, nil
	}
	groups := append([]string{p.User.Group}, p.User.Groups...)
	if user := tree.Account("/etc/passwd", p.User.Name); user != nil && p.Unit != nil {
		if p.User.Group == p.User.Name {
			groups[0] = user[3]
		}
		data, _ := tree.ReadFile("/etc/group")
		for line := range strings.SplitSeq(string(data), "\n") {
			if fields := strings.Split(line, ":"); len(fields) == 4 && slices.Contains(strings.Split(fields[3], ","), user[0]) {
				groups = append(groups, fields[2])
			}
		}
	}
	uid, err := number("/etc/passwd", p.User.Name)
	caller := Caller{UID: uid, Overrides: p.User.Overrides}
	for i := 0; i < len(groups) && err == nil; i++ {
		var gid int
		gid, err = number("/etc/group", groups[i])
		caller.Groups = append(caller.Groups, gid)
	}
	return caller, err
}

func runningCaller(pid int) (Caller, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return Caller{}, err
	}
	// The kernel checks files against the last of a process's four ids.
	const fileSystemID, dacOverride = 3, 1 << 1
	var caller Caller
	for line := range strings.Lines(string(status)) {
		name, rest, _ := strings.Cut(line, ":")
		var ids []int
		for field := range strings.FieldsSeq(rest) {
			id, _ := strconv.Atoi(field) // in the lines that count, each is a number
			ids = append(ids, id)
		}
		switch name {
		case "Uid":
			caller.UID = ids[fileSystemID]
		case "Gid":
			caller.Groups = slices.Insert(caller.Groups, 0, ids[fileSystemID])
		case "Groups":
			caller.Groups = append(caller.Groups, ids...)
		case "CapEff":
			capabilities, _ := strconv.ParseUint(strings.TrimSpace(rest), 16, 64)
			caller.Overrides = capabilities&dacOverride != 0
		}
	}
	return caller, nil
}

// ReachFrom connects to a socket with the user, groups and mounts of a running
// kube-apiserver. The path is the one in its EncryptionConfiguration.
func ReachFrom(pid int, socket string) error {
	caller, err := runningCaller(pid)
	if err != nil {
		return err
	}
	root := fmt.Sprintf("/proc/%d/root", pid)
	if err := caller.reach(root, socket, "/"); err != nil {
		return fmt.Errorf("kube-apiserver cannot open %s: %w", socket, err)
	}
	return nil
}

// Reach connects to a socket of the node as the caller would through a mount of the
// folder top, above which no mode counts. The error may be a *ClosedError.
func (c Caller) Reach(tree nodefs.Tree, top, socket string) error {
	inside, below := deployment.Below(top, socket)
	if !below || inside == "" { // the mount is of the socket itself
		top, inside = path.Dir(socket), "/"+path.Base(socket)
	}
	return c.reach(tree.Real(top), inside, top)
}

// ClosedError says which file keeps a caller from a socket.
type ClosedError struct {
	Caller Caller
	// Folder is empty if it is the socket itself.
	Folder string
	newfile.Access
}

func (e *ClosedError) Error() string { return e.Cause() + "; " + e.Fix() }

// Cause describes the file.
func (e *ClosedError) Cause() string {
	file := "the socket"
	if e.Folder != "" {
		file = e.Folder
	}
	return fmt.Sprintf("it runs as user %d, and %s has owner %d, group %d and mode %04o", e.Caller.UID, file, e.UID, e.GID, e.Mode)
}

// Fix says how to open it.
func (e *ClosedError) Fix() string {
	if e.Folder != "" {
		return "run: chmod go+x " + e.Folder
	}
	return fmt.Sprintf("give the plugin --socket-mode=0660 --socket-group=%d, and put it in that group", e.Caller.Groups[0])
}

// errCannotAct says that this process may not take another's root and user.
var errCannotAct = errors.New("cannot act as another user")

// reach lets the kernel decide, and looks at the modes to explain a refusal. Where
// this process cannot act as the caller, the modes decide.
func (c Caller) reach(root, socket, rootName string) error {
	refusal := c.connect(root, socket)
	if errors.Is(refusal, errCannotAct) {
		_, refusal = os.Stat(nodefs.Tree(root).Real(socket))
	} else if !errors.Is(refusal, syscall.EACCES) {
		return refusal
	}
	const maySearch, mayWrite fs.FileMode = 0o1, 0o2
	for file, bit := socket, mayWrite; !c.Overrides; file, bit = path.Dir(file), maySearch {
		if access := (newfile.Access{Mode: fs.ModePerm}).Of(nodefs.Tree(root).Real(file)); !c.may(access, bit) {
			closed := &ClosedError{Caller: c, Access: access}
			if file != socket {
				closed.Folder = path.Join(rootName, file)
			}
			return closed
		}
		if file == "/" {
			break
		}
	}
	return refusal
}

// may takes a permission bit of others.
func (c Caller) may(file newfile.Access, bit fs.FileMode) bool {
	switch {
	case file.UID == c.UID:
		bit <<= 6
	case slices.Contains(c.Groups, file.GID):
		bit <<= 3
	}
	return file.Mode&bit != 0
}
