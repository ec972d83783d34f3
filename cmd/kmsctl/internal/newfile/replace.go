package newfile

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Access is a file's mode and owner. An id of -1 is this process's own.
type Access struct {
	Mode     fs.FileMode
	UID, GID int
}

// Of returns the access of the file at path, or a if there is no such file.
func (a Access) Of(path string) Access {
	info, err := os.Stat(path)
	if err != nil {
		return a
	}
	owner := info.Sys().(*syscall.Stat_t)
	return Access{info.Mode().Perm(), int(owner.Uid), int(owner.Gid)}
}

// ReplaceDurably puts a file in the place of any at path, in one step, and returns
// once it would outlast a power cut. It keeps the old file's mode and owner, and
// gives a new one those of like.
//
// The file is written in draftDir, which keeps it from a program that watches
// path's folder. If draftDir is empty, read-only or on another file system, it is
// written beside path, under a name that begins with a dot.
func ReplaceDurably(path, draftDir string, like Access, fill func(io.Writer) error) error {
	draftName := ".kmsctl-draft-" + filepath.Base(path) // fixed, so that the next write removes what a killed one left
	err := error(syscall.EXDEV)
	if draftDir != "" {
		err = replaceFrom(filepath.Join(draftDir, draftName), path, like.Of(path), fill)
	}
	if errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EROFS) {
		err = replaceFrom(filepath.Join(filepath.Dir(path), draftName), path, like.Of(path), fill)
	}
	if err != nil {
		return err
	}
	return SyncName(path)
}

func replaceFrom(draftPath, path string, access Access, fill func(io.Writer) error) error {
	_ = os.Remove(draftPath) // there is usually none
	draft, err := os.OpenFile(draftPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(draftPath)
	if err := cmp.Or(fill(draft), draft.Chown(access.UID, access.GID), draft.Chmod(access.Mode), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draftPath, path)
}

// Bytes returns a function that fills a file with data.
func Bytes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}
