// Package newfile creates a file whole or not at all. Only Replace and
// ReplaceDurably overwrite one.
package newfile

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// file is a file that does not have its name yet.
type file struct {
	// File's Name opens it again, until discard.
	*os.File

	root *os.Root
	name string
	// draft is its temporary name. It has none where the system can do without,
	// and then not even a killed process leaves it behind.
	draft string
}

// create starts the file name inside root. The caller must discard it.
func create(root *os.Root, name string, perm fs.FileMode) (*file, error) {
	if _, err := root.Lstat(name); err == nil {
		return nil, &fs.PathError{Op: "create", Path: name, Err: fs.ErrExist}
	}
	if f, err := createNameless(root, filepath.Dir(name), perm); err == nil {
		return &file{File: f, root: root, name: name}, nil
	}
	return createDraft(root, name, perm)
}

func createDraft(root *os.Root, name string, perm fs.FileMode) (*file, error) {
	draft := filepath.Join(filepath.Dir(name), ".kmsctl-unfinished-"+rand.Text())
	f, err := root.OpenFile(draft, os.O_RDWR|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return nil, err
	}
	return &file{File: f, root: root, name: name, draft: draft}, nil
}

// commit gives the file its name. It fails with fs.ErrExist if that is taken.
func (f *file) commit() error {
	if f.draft == "" {
		return linkNameless(f.File, f.root, f.name)
	}
	if err := f.Close(); err != nil { // NFS reports a full disk only now
		return err
	}
	err := f.root.Link(f.draft, f.name)
	if err != nil {
		// FAT and some network file systems have no links.
		if _, absent := f.root.Lstat(f.name); errors.Is(absent, fs.ErrNotExist) {
			return f.root.Rename(f.draft, f.name)
		}
	}
	return err
}

// discard closes the file, and removes it unless it was committed.
func (f *file) discard() {
	f.Close()
	if f.draft != "" {
		_ = f.root.Remove(f.draft) // it is gone if it was renamed
	}
}

// Write creates the file name inside root, with data in it.
func Write(root *os.Root, name string, data []byte, perm fs.FileMode) error {
	f, err := create(root, name, perm)
	if err != nil {
		return err
	}
	defer f.discard()
	if _, err := f.Write(data); err != nil {
		return err
	}
	return f.commit()
}

// Replace is Write, except that it takes the place of any file of that name in
// one step. It never writes through a symbolic link.
func Replace(root *os.Root, name string, data []byte, perm fs.FileMode) error {
	f, err := createDraft(root, name, perm)
	if err != nil {
		return err
	}
	defer f.discard()
	_, err = f.Write(data)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return root.Rename(f.draft, name)
}
