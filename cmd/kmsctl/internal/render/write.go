package render

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/newfile"
)

func checkFolder(dir string) error {
	if abs, err := filepath.Abs(dir); err == nil && abs == releases.ManifestsDir {
		return fmt.Errorf("the kubelet takes every file in %s for a pod; choose another --out, and follow %s there", abs, StepsFile)
	}
	return nil
}

// Write writes files into dir. If one is in the way, it writes none.
func Write(dir string, files []Output, force bool) error {
	if err := checkFolder(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return fmt.Errorf("--out must name a folder that you can write to: %w", err)
	}
	var existing []string
	for _, f := range files {
		path := filepath.Join(dir, f.Name)
		switch info, err := os.Lstat(path); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case info.IsDir():
			return fmt.Errorf("%s is a folder, so nothing was written; move it, or choose another --out", path)
		default:
			existing = append(existing, f.Name)
		}
	}
	if len(existing) > 0 && !force {
		refusal := fmt.Sprintf("%s already holds %s, so nothing was written; choose another --out, or add --force to replace them, "+
			"which drops your own edits", dir, strings.Join(existing, ", "))
		if slices.Contains(existing, ConfigFile) {
			refusal += ", and so any providers that you merged into the EncryptionConfiguration"
		}
		return errors.New(refusal)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, f := range files {
		mode := fs.FileMode(0o644)
		if f.Private {
			mode = 0o600
		}
		if err := root.MkdirAll(filepath.Dir(f.Name), 0o755); err != nil {
			return fmt.Errorf("write into %s: %w", dir, err)
		}
		write := newfile.Write
		if force {
			write = newfile.Replace
		}
		if err := write(root, f.Name, []byte(f.Content), mode); err != nil {
			return fmt.Errorf("write into %s: %w", dir, err)
		}
	}
	return nil
}
