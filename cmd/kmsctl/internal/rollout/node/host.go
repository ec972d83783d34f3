package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/newfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// Host is the Machine and the Evidence of the computer that this runs on.
type Host struct {
	Tree nodefs.Tree
	// Elsewhere says that this may be no node. Each stage's EncryptionConfiguration
	// then comes from the request, and the AWS credentials from this process.
	Elsewhere bool
}

// Do carries out a request. A rollout that was killed may have left an earlier
// one running, so those that change the node, or start spare plugins on it, take turns.
func (h Host) Do(ctx context.Context, r Request) Answer {
	if !h.Elsewhere && !r.Action.IsQuick() {
		lock, err := h.lock(r)
		if err != nil {
			return Answer{Error: "lock the node: " + err.Error()}
		}
		defer lock.Close()
	}
	var a Answer
	var err error
	switch r.Action {
	case Files:
		if a.Files, err = h.files(); err == nil {
			a.LastPlan, err = h.lastBegun()
		}
	case JoinFiles:
		a, err = h.joinFiles(r.WithSecrets)
	case Enter:
		if err = r.check(); err == nil {
			err = h.noteBegun(r.Plan)
		}
		if err == nil {
			a = Do(ctx, h, h, r)
		}
	default:
		a = Do(ctx, h, h, r)
	}
	if err != nil {
		return Answer{Error: err.Error()}
	}
	return a
}

func (h Host) lock(r Request) (*os.File, error) {
	root, err := os.Open(string(h.Tree))
	if err != nil || tryLock(root) {
		return root, err
	}
	r.tell("waiting for an earlier request to end")
	if err := syscall.Flock(int(root.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return root, nil
}

func asRoot(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; have --exec run the script as root, as in 'ssh {node} sudo sh -s'", err)
	}
	return err
}

// Read implements Machine.
func (h Host) Read(path string) (*InstalledFile, error) {
	info, err := os.Stat(h.Tree.Real(path))
	var data []byte
	if err == nil {
		data, err = h.Tree.ReadFile(path)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, asRoot(err)
	}
	owner := info.Sys().(*syscall.Stat_t)
	return &InstalledFile{Data: data, Modified: info.ModTime(), Mode: info.Mode().Perm(), UID: int(owner.Uid), GID: int(owner.Gid)}, nil
}

// Write implements Machine.
func (h Host) Write(like plan.File, data []byte) error { return h.replace(like, newfile.Bytes(data)) }

func (h Host) replace(like plan.File, write func(io.Writer) error) error {
	path := h.Tree.Real(like.Path)
	dir := filepath.Dir(path)
	access, err := h.access(like)
	if err == nil {
		err = os.MkdirAll(dir, 0o755)
	}
	// Nothing half-written goes where the kubelet looks.
	draftDir := ""
	if dir == h.Tree.Real(h.Tree.ManifestsDir("")) {
		draftDir = filepath.Dir(dir)
	}
	if err == nil {
		err = newfile.ReplaceDurably(path, draftDir, access, write)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", like.Path, err)
	}
	// A program that started before the rename has not read it.
	return h.SetModified(like.Path, time.Now())
}

// access returns the mode and group that the plan gives a new file.
func (h Host) access(like plan.File) (newfile.Access, error) {
	bits, err := strconv.ParseUint(cmp.Or(like.Mode, "0600"), 8, 9)
	access := newfile.Access{Mode: fs.FileMode(bits), UID: -1, GID: -1}
	if err != nil || like.Group == "" || like.Group == "root" { // as it is of whatever root makes
		return access, err
	}
	id := like.Group
	if fields := h.Tree.Account("/etc/group", id); fields != nil {
		id = fields[2]
	}
	if access.GID, err = strconv.Atoi(id); err != nil {
		return access, fmt.Errorf("this node has no group %q", like.Group)
	}
	return access, nil
}

// SetModified implements Machine.
func (h Host) SetModified(path string, t time.Time) error { return os.Chtimes(h.Tree.Real(path), t, t) }

// Remove implements Machine.
func (h Host) Remove(path string) error {
	path = h.Tree.Real(path)
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return newfile.SyncName(path)
}

// Systemctl implements Machine.
func (Host) Systemctl(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s: %w: %.500s", strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}
