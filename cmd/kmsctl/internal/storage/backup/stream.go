package backup

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// A backup travels from a node as a tar: the Report, in which each path is only
// what follows the main file's, and then its files in order.

// Send runs the job and writes its result to w. The files leave the node's disk
// before the first byte is sent, so a broken connection leaves none behind.
func (j Job) Send(ctx context.Context, w io.Writer) error {
	r, files, err := j.runUnnamed(ctx)
	for _, f := range files {
		defer f.Close()
	}
	if err != nil {
		return err
	}
	report, err := json.Marshal(r)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	if err := addEntry(archive, "report.json", int64(len(report)), bytes.NewReader(report)); err != nil {
		return err
	}
	for i, file := range r.Files {
		if err := addEntry(archive, file.Holds, file.Bytes, files[i]); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (j Job) runUnnamed(ctx context.Context) (r *Report, files []*os.File, err error) {
	// Not TMPDIR, which on a node may be memory.
	state := j.Where.Tree().Real(nodefs.StateDir)
	if err := os.MkdirAll(state, 0o700); err != nil {
		return nil, nil, err
	}
	// Named as a backup is, so that doctor reports what a killed process has left.
	folder, err := os.MkdirTemp(state, nodefs.BackupPrefix+"in-transit-")
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	path := filepath.Join(folder, "etcd.db")
	if r, err = j.Run(ctx, path); err != nil {
		return nil, nil, err
	}
	for i, file := range r.Files {
		f, err := os.Open(file.Path)
		if err != nil {
			return nil, files, err
		}
		files, r.Files[i].Path = append(files, f), strings.TrimPrefix(file.Path, path)
	}
	return r, files, nil
}

func addEntry(archive *tar.Writer, name string, size int64, content io.Reader) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600}); err != nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return err
}

// Receive saves at path what Send wrote, and verifies each snapshot's checksum
// again. Unless all of it arrives, no file stays.
func Receive(ctx context.Context, stream io.Reader, path string) (*Report, error) {
	archive, r := tar.NewReader(stream), new(Report)
	if _, err := archive.Next(); err != nil {
		return nil, fmt.Errorf("the node sent no backup: %w", err)
	}
	if err := json.NewDecoder(archive).Decode(r); err != nil {
		return nil, fmt.Errorf("the node sent no backup: %w", err)
	}
	for i := range r.Files {
		if err := receiveFile(ctx, archive, path, &r.Files[i]); err != nil {
			for _, file := range r.Files[:i] {
				err = errors.Join(err, os.Remove(file.Path))
			}
			return nil, err
		}
	}
	return r, nil
}

func receiveFile(ctx context.Context, archive *tar.Reader, path string, file *Part) error {
	if strings.Contains(file.Path, "/") {
		return fmt.Errorf("the node names a file %q, which would not lie beside %s", file.Path, path)
	}
	file.Path = path + file.Path
	task := terminal.Begin(ctx, "copying "+file.Path, int(file.Bytes))
	defer task.End()
	return file.write(func(f *os.File) error {
		if _, err := archive.Next(); err != nil {
			return fmt.Errorf("it did not arrive: %w", err)
		}
		if _, err := io.Copy(progressWriter{f, task}, archive); err != nil || file.Holds == Configuration {
			return err
		}
		return etcd.Verify(ctx, f.Name())
	})
}

type progressWriter struct {
	io.Writer
	task *terminal.Task
}

func (w progressWriter) Write(data []byte) (int, error) {
	w.task.Add(len(data))
	return w.Writer.Write(data)
}
