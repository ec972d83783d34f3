package deployment

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// MaxFiles is how many files one run looks at.
const MaxFiles = 50_000

// Input is a file to read.
type Input struct {
	Name  string // as findings show it
	Path  string // where to open it, if not at Name
	Named bool   // the user named it, so it may be a pipe and is expected to matter
	// Static says that the kubelet reads its folder. It is also inferred from the folder's name.
	Static bool

	// Content, if set, is read in place of a file.
	Content io.Reader
}

// List returns the files at or below each path. The path - stands for stdin.
func List(paths []string, stdin io.Reader) ([]Input, error) {
	var inputs []Input
	for _, name := range paths {
		if name == "-" {
			inputs = append(inputs, Input{Name: "stdin", Named: true, Content: stdin})
			continue
		}
		info, err := os.Stat(name)
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w; name a file or a folder", name, errors.Unwrap(err))
		}
		if !info.IsDir() {
			inputs = append(inputs, Input{Name: name, Named: true})
			continue
		}
		// With the slash, a link to a folder is entered too.
		top := name + string(filepath.Separator)
		err = filepath.WalkDir(top, func(file string, entry fs.DirEntry, err error) error {
			hidden := err == nil && file != top && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules")
			switch {
			case err != nil:
				return fmt.Errorf("%w; run as a user who may read it, or name the files", err)
			case hidden && entry.IsDir():
				return filepath.SkipDir
			case hidden, entry.IsDir():
				return nil
			case len(inputs) >= MaxFiles:
				return fmt.Errorf("%s holds more than the limit of %d files; name a smaller folder", name, MaxFiles)
			}
			inputs = append(inputs, Input{Name: file})
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return inputs, nil
}

var errNotAFile = errors.New("not a regular file")

// read returns the file, or as much of it as shows that it is too large.
func (in Input) read() ([]byte, error) {
	if in.Content != nil {
		return io.ReadAll(io.LimitReader(in.Content, yamlfile.MaxSize+1))
	}
	if in.Named {
		return readCapped(in.Path)
	}
	return ReadFile(in.Path)
}

// ReadFile is os.ReadFile, but never waits on a pipe or a device, and stops
// just past yamlfile.MaxSize.
func ReadFile(name string) ([]byte, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: name, Err: errNotAFile}
	}
	return readCapped(name)
}

func readCapped(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, yamlfile.MaxSize+1))
}
