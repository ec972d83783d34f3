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
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// draftName is fixed, so that the next write replaces what a killed one left.
const draftName = ".kmsctl-draft"

// Host is the Machine and the Evidence of the computer that this runs on.
type Host struct {
	Tree nodefs.Tree
	// PlanDir is set if this may be no node. The EncryptionConfiguration then
	// comes from that folder, and the AWS credentials from this process.
	PlanDir string
}

// Do carries out a request. A rollout that was killed may have left an earlier
// one running, so those that touch the node's files take turns.
func (h Host) Do(ctx context.Context, r Request) Answer {
	switch r.Action {
	case TryKey, OpenSample, Read, Prove, ClearHistory:
	default:
		root, err := os.Open(string(h.Tree))
		if err == nil {
			defer root.Close()
			err = syscall.Flock(int(root.Fd()), syscall.LOCK_EX)
		}
		if err != nil {
			return Answer{Error: "lock the node: " + err.Error()}
		}
	}
	return Do(ctx, h, h, r)
}

// Read implements Machine.
func (h Host) Read(path string) (*File, error) {
	info, err := os.Stat(h.Tree.Real(path))
	var data []byte
	if err == nil {
		data, err = h.Tree.ReadFile(path)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w; have --exec run the script as root, as in 'ssh {node} sudo sh -s'", err)
	case err != nil:
		return nil, err
	}
	return &File{data, info.ModTime()}, nil
}

// Write implements Machine.
func (h Host) Write(like plan.File, data []byte) error {
	return h.replace(like, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

func (h Host) replace(like plan.File, write func(io.Writer) error) error {
	path := h.Tree.Real(like.Path)
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// Nothing half-written goes where the kubelet looks, unless that folder is a
	// file system of its own. The kubelet then passes over the draft for its dot.
	err := error(syscall.EXDEV)
	if dir == h.Tree.Real(h.Tree.ManifestsDir("")) {
		err = replaceFrom(filepath.Dir(dir), path, like, write)
	}
	if errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EROFS) {
		err = replaceFrom(dir, path, like, write)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", like.Path, err)
	}
	// A program that started before the rename has not read it.
	return errors.Join(h.SetModified(like.Path, time.Now()), syncDir(dir))
}

func replaceFrom(dir, path string, like plan.File, write func(io.Writer) error) error {
	mode, uid, gid, err := ownership(path, like)
	if err != nil {
		return err
	}
	name := filepath.Join(dir, draftName)
	_ = os.Remove(name) // there is usually none
	draft, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(name)
	if err := cmp.Or(write(draft), draft.Chown(uid, gid), draft.Chmod(mode), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(name, path)
}

// ownership is that of the file at path, or else what the plan gives a new one.
func ownership(path string, like plan.File) (mode fs.FileMode, uid, gid int, err error) {
	if info, err := os.Stat(path); err == nil {
		owner := info.Sys().(*syscall.Stat_t)
		return info.Mode().Perm(), int(owner.Uid), int(owner.Gid), nil
	}
	bits, err := strconv.ParseUint(cmp.Or(like.Mode, "0600"), 8, 9)
	if err != nil {
		return 0, 0, 0, err
	}
	id := like.Group
	if id == "" || id == "root" { // as it is of whatever root makes
		return fs.FileMode(bits), -1, -1, nil
	}
	if group, err := user.LookupGroup(id); err == nil {
		id = group.Gid
	}
	if gid, err = strconv.Atoi(id); err != nil {
		return 0, 0, 0, fmt.Errorf("this node has no group %q", like.Group)
	}
	return fs.FileMode(bits), -1, gid, nil
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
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
	return syncDir(filepath.Dir(path))
}

// Systemctl implements Machine.
func (Host) Systemctl(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s: %w: %.500s", strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}
