// Package backup saves every etcd of a cluster with the configuration that reads
// it, and proves that the saved objects open.
package backup

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/newfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

// What a Part holds, if not the resource of an override.
const (
	MainEtcd      = "etcd"
	Configuration = "configuration"
)

const configurationSuffix = ".config.tar"

// Part is one file of a backup.
type Part struct {
	Path  string `json:"path"`
	Holds string `json:"holds"`
	Bytes int64  `json:"bytes"`
}

// Report is the result of a Job. docs/format.md promises its JSON.
type Report struct {
	OK    bool   `json:"ok"`
	Files []Part `json:"files"`
	// WithSecrets are the files in the configuration that hold a local key or a
	// credential, and Redacted those from which such were left out.
	WithSecrets []string `json:"withSecrets,omitempty"`
	Redacted    []string `json:"redacted,omitempty"`

	Objects    int                 `json:"objects"`
	Encrypted  int                 `json:"encrypted"`
	Unreadable []opener.Unreadable `json:"unreadable"`
	// Problems say what was not saved, or not verified.
	Problems   []string `json:"problems"`
	NotCovered []string `json:"notCovered,omitempty"`
}

// Job is one backup, on a node.
type Job struct {
	Where *locate.Flags
	// Redact leaves out of the configuration its local keys and credentials.
	Redact bool
	// ChecksumOnly leaves the objects unopened.
	ChecksumOnly bool
}

// Run saves the main etcd at path, and the other files beside it. They stay even
// if some object does not open, since they may be all that is left of it.
func (j Job) Run(ctx context.Context, path string) (*Report, error) {
	if err := CheckFree(path); err != nil {
		return nil, err
	}
	store, err := j.Where.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	r := &Report{Unreadable: []opener.Unreadable{}, Problems: []string{}, NotCovered: store.NotCovered()}
	if r.Files, err = SaveEtcd(ctx, store, path); len(r.Files) == 0 {
		return nil, err
	}
	snapshots := slices.Clone(r.Files)
	r.note("not saved", cmp.Or(err, store.Missed))
	if paths := j.Where.Tree().ConfigurationPaths(j.Where.Node); len(paths) == 0 {
		r.NotCovered = append(r.NotCovered, "the configuration that reads it, since no kube-apiserver or plugin was found on this machine")
	} else {
		r.note("the configuration was not saved", j.saveConfiguration(path+configurationSuffix, paths, r))
	}
	if j.ChecksumOnly {
		r.NotCovered = append(r.NotCovered, "whether the objects open")
	} else {
		r.note("the objects were not opened", j.open(ctx, string(store.Prefix), snapshots, r))
	}
	r.OK = len(r.Problems)+len(r.Unreadable) == 0
	return r, nil
}

func (r *Report) note(problem string, err error) {
	if err != nil {
		r.Problems = append(r.Problems, problem+": "+err.Error())
	}
}

// CheckFree fails if a backup at path would meet an earlier one's files.
func CheckFree(path string) error {
	for _, file := range []string{path, path + configurationSuffix} {
		if _, err := os.Lstat(file); err == nil {
			return errExists(file)
		}
	}
	return nil
}

func errExists(path string) error {
	return fmt.Errorf("%s already exists, and nothing is overwritten; name a new file", path)
}

// SaveEtcd saves the main etcd at path, and each other at path.RESOURCE, as in
// backup.db.events. With an error it returns those that it has saved before.
func SaveEtcd(ctx context.Context, store *locate.Store, path string) (files []Part, err error) {
	for i, server := range store.Servers {
		file := Part{Path: path, Holds: MainEtcd}
		if i > 0 {
			file = Part{Path: path + "." + store.Overridden[i-1], Holds: store.Overridden[i-1]}
		}
		if err := file.write(func(f *os.File) error { return server.Save(ctx, f) }); err != nil {
			return files, err
		}
		files = append(files, file)
	}
	return files, nil
}

// write gives the file its name only once it is whole, and would outlast a power cut.
func (file *Part) write(fill func(*os.File) error) error {
	err := newfile.WriteDurably(file.Path, 0o600, func(f *os.File) error {
		if err := fill(f); err != nil {
			return err
		}
		info, err := f.Stat()
		if err == nil {
			file.Bytes = info.Size()
		}
		return err
	})
	if errors.Is(err, fs.ErrExist) {
		return errExists(file.Path)
	} else if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // its path is that of a draft
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file.Path, err)
	}
	return nil
}

// saveConfiguration writes a tar whose paths are from the node's root.
func (j Job) saveConfiguration(path string, names []string, r *Report) error {
	file := Part{Path: path, Holds: Configuration}
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	for _, name := range names {
		// A unit may name an EnvironmentFile that it can do without.
		if err := j.addFile(archive, name, r); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	if err := file.write(func(f *os.File) error { return newfile.Bytes(content.Bytes())(f) }); err != nil {
		return err
	}
	r.Files = append(r.Files, file)
	return nil
}

func (j Job) addFile(archive *tar.Writer, name string, r *Report) error {
	tree := j.Where.Tree()
	info, err := os.Stat(tree.Real(name))
	if err != nil {
		return err
	}
	data, err := os.ReadFile(tree.Real(name))
	if err != nil {
		return err
	}
	switch {
	case !plan.HoldsSecret(data):
	case j.Redact:
		data, r.Redacted = plan.Redact(data), append(r.Redacted, name)
	default:
		r.WithSecrets = append(r.WithSecrets, name)
	}
	header, err := tar.FileInfoHeader(info, "")
	if err != nil {
		return err
	}
	header.Name, header.Size = strings.TrimPrefix(name, "/"), int64(len(data))
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = archive.Write(data)
	return err
}

// open reads every saved object as this node's kube-apiserver would.
func (j Job) open(ctx context.Context, prefix string, snapshots []Part, r *Report) error {
	keys, err := j.Where.Opener(opener.Socket)
	if err != nil {
		return err
	}
	defer keys.Close()
	var files []etcd.SnapshotFile
	for _, file := range snapshots {
		files = append(files, etcd.SnapshotFile{Path: file.Path})
	}
	saved, err := locate.OpenFiles(ctx, prefix, files...)
	if err != nil {
		return err
	}
	defer saved.Close()
	survey := keys.NewSurvey()
	if err := saved.Scan(ctx, survey); err != nil {
		return err
	}
	r.Objects, r.Encrypted, r.Unreadable = survey.Objects, survey.Encrypted, append(r.Unreadable, survey.Unreadable...)
	return nil
}
