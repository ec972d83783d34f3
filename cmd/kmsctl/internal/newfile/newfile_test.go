package newfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestWholeOrNotAtAll(t *testing.T) {
	for kind, create := range map[string]func(*os.Root, string, fs.FileMode) (*file, error){"best": create, "draft": createDraft} {
		t.Run(kind, func(t *testing.T) {
			dir := t.TempDir()
			root, err := os.OpenRoot(dir)
			must.Do(t, err)
			defer root.Close()
			start := func(name, text string) *file {
				f, err := create(root, name, 0o600)
				must.Do(t, err)
				must.Do(t, os.WriteFile(f.Name(), []byte(text), 0))
				return f
			}
			first, second, abandoned := start("a", "first"), start("a", "second"), start("b", "half")
			if _, err := root.Lstat("a"); err == nil {
				t.Error("the file has its name before commit")
			}
			if unfinished, _ := os.ReadDir(dir); first.draft == "" && len(unfinished) > 0 {
				t.Errorf("a killed process would leave %v", unfinished)
			}
			must.Do(t, first.commit())
			if err := second.commit(); !errors.Is(err, fs.ErrExist) {
				t.Errorf("the second commit: got %v, want fs.ErrExist", err)
			}
			first.discard()
			second.discard()
			abandoned.discard()
			if err := Write(root, "a", nil, 0o600); !errors.Is(err, fs.ErrExist) {
				t.Errorf("Write: got %v, want fs.ErrExist", err)
			}
			left, _ := os.ReadDir(dir)
			if text, _ := os.ReadFile(filepath.Join(dir, "a")); len(left) != 1 || string(text) != "first" {
				t.Errorf("the folder holds %v, and the file %q", left, text)
			}
		})
	}
}

func TestAFailedFillLeavesNothing(t *testing.T) {
	dir, failure := t.TempDir(), errors.New("half done")
	err := WriteDurably(filepath.Join(dir, "a"), 0o600, func(*os.File) error { return failure })
	if left := must.Get(os.ReadDir(dir)); !errors.Is(err, failure) || len(left) > 0 {
		t.Errorf("got %v, and the folder holds %v", err, left)
	}
}

func TestTheNameReachesTheDisk(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		failing     string
		cause, want error
	}{
		{dir, syscall.EIO, syscall.EIO},
		{dir, syscall.EINVAL, nil},
		{filepath.Dir(dir), syscall.EROFS, nil},
	} {
		var synced []string
		err := syncFolders(filepath.Join(dir, "a"), func(f *os.File) error {
			if synced = append(synced, f.Name()); f.Name() == c.failing {
				return c.cause
			}
			return nil
		})
		if !errors.Is(err, c.want) || !slices.Contains(synced, c.failing) {
			t.Errorf("%v on %s: got %v after %q, want %v", c.cause, c.failing, err, synced, c.want)
		}
	}
}

func TestReplaceLeavesALinksTargetAlone(t *testing.T) {
	root := must.Get(os.OpenRoot(t.TempDir()))
	defer root.Close()
	must.Do(t, Replace(root, "target", []byte("kept"), 0o644))
	must.Do(t, root.Symlink("target", "link"))
	must.Do(t, Replace(root, "link", []byte("new"), 0o600))
	must.Do(t, root.Mkdir("folder", 0o700))
	if Replace(root, "folder", nil, 0o600) == nil {
		t.Error("a folder was replaced")
	}
	got := string(must.Get(root.ReadFile("target"))) + " " + string(must.Get(root.ReadFile("link")))
	if mode, left := must.Get(root.Lstat("link")).Mode(), must.Get(os.ReadDir(root.Name())); got != "kept new" || mode != 0o600 || len(left) != 3 {
		t.Errorf("the files hold %q, the new one has the mode %v, and the folder holds %v", got, mode, left)
	}
}

func TestAFailedReplaceLeavesNoDraft(t *testing.T) {
	dir := t.TempDir()
	must.WriteFile(t, filepath.Join(dir, "folder", "file"), "")
	root := must.Get(os.OpenRoot(dir))
	defer root.Close()
	err := Replace(root, "folder", []byte("text"), 0o600)
	if left := must.Get(os.ReadDir(dir)); err == nil || len(left) != 1 {
		t.Errorf("got %v, and the folder holds %v", err, left)
	}
}

func TestReplaceDurablyKeepsTheModeAndSurvivesAFailure(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	want := func(content string) {
		t.Helper()
		data, _ := os.ReadFile(path)
		entries, _ := os.ReadDir(dir)
		if mode := (Access{}).Of(path).Mode; string(data) != content || mode != 0o640 || len(entries) != 1 {
			t.Errorf("got %q with mode %v among %v, want %q alone", data, mode, entries, content)
		}
	}
	for i, content := range []string{"first", "second"} {
		if err := ReplaceDurably(path, "", Access{0o640 + fs.FileMode(i), -1, -1}, Bytes([]byte(content))); err != nil {
			t.Fatal(err)
		}
		want(content)
	}
	if err := ReplaceDurably(path, "", Access{}, func(io.Writer) error { return io.ErrShortWrite }); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("got %v, want the error of the write", err)
	}
	want("second")
}
