//go:build e2e && linux

package bed

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// cachePath names a file in the folder that all clusters on this machine share.
func cachePath(t testing.TB, elements ...string) string {
	return filepath.Join(rig.ToolsDir(t), "bed", filepath.Join(elements...))
}

// tryLock returns nil if another holds the lock. Closing the file releases it,
// and so does the death of this process.
func tryLock(t testing.TB, path string) *os.File {
	t.Helper()
	must.Do(t, os.MkdirAll(filepath.Dir(path), 0o755))
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	must.Do(t, err)
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		file.Close()
		return nil
	}
	return file
}

// lockAny waits for the first of the locks that is free.
func lockAny(t testing.TB, paths ...string) *os.File {
	t.Helper()
	for ; ; time.Sleep(200 * time.Millisecond) {
		for _, path := range paths {
			if file := tryLock(t, path); file != nil {
				return file
			}
		}
	}
}

// takeTurn holds one of the machine's places for a cluster until the test ends.
// A cluster mostly waits, so there is one more place than there are processors.
func takeTurn(t testing.TB) {
	var places []string
	for i := range runtime.NumCPU() + 1 {
		places = append(places, cachePath(t, fmt.Sprintf("place-%d.lock", i)))
	}
	began := time.Now()
	place := lockAny(t, places...)
	t.Cleanup(func() { place.Close() })
	t.Logf("waited %.0fs for other clusters to end", time.Since(began).Seconds())
}

// cached returns a folder that is made once and never changed. fill gets a path
// that does not exist yet.
func cached(t testing.TB, name string, fill func(dir string)) string {
	t.Helper()
	dir := cachePath(t, name)
	defer lockAny(t, dir+".lock").Close()
	if _, err := os.Stat(dir); err != nil {
		t.Logf("making %s", dir)
		unfinished := dir + ".unfinished"
		onMachine(t, "rm", "-rf", "--one-file-system", unfinished)
		fill(unfinished)
		must.Do(t, os.Rename(unfinished, dir))
	}
	return dir
}

// claimFolder makes a cluster's folder and cgroup, which hold all that it leaves
// on the machine: its mounts and networks go with its processes.
func claimFolder(t testing.TB) (string, cgroup) {
	t.Helper()
	Sweep(t)
	defer lockAny(t, cachePath(t, "running.lock")).Close()
	must.Do(t, os.MkdirAll(cachePath(t, "running"), 0o700))
	dir, err := os.MkdirTemp(cachePath(t, "running"), "kms-bed-")
	must.Do(t, err)
	owner := lockAny(t, filepath.Join(dir, "owner.lock"))
	t.Cleanup(func() {
		owner.Close()
		Sweep(t)
	})
	return dir, cgroupOf(t, dir)
}

// Sweep removes what remains of each cluster whose test has ended or was killed.
func Sweep(t testing.TB) {
	t.Helper()
	defer lockAny(t, cachePath(t, "running.lock")).Close()
	for _, dir := range must.Get(filepath.Glob(cachePath(t, "running", "kms-bed-*"))) {
		if owner := tryLock(t, filepath.Join(dir, "owner.lock")); owner != nil {
			owner.Close()
			cgroupOf(t, dir).remove(t)
			must.Do(t, os.RemoveAll(dir))
		}
	}
}

// A cgroup is the path of a cgroup of version 2.
type cgroup string

func cgroupOf(t testing.TB, dir string) cgroup {
	t.Helper()
	for line := range strings.Lines(must.ReadFile(t, "/proc/self/mounts")) {
		if fields := strings.Fields(line); fields[2] == "cgroup2" {
			return cgroup(fields[1]).child(filepath.Base(dir))
		}
	}
	t.Fatal("this machine has no cgroup2 file system mounted, and the nodes need one")
	return ""
}

func (g cgroup) child(name string) cgroup { return cgroup(filepath.Join(string(g), name)) }

// create returns the attributes that start a process in the cgroup, away from
// the terminal, and end it with this one.
func (g cgroup) create(t testing.TB) syscall.SysProcAttr {
	t.Helper()
	must.Do(t, os.MkdirAll(string(g), 0o755))
	dir, err := os.Open(string(g))
	must.Do(t, err)
	t.Cleanup(func() { dir.Close() })
	return syscall.SysProcAttr{Setsid: true, UseCgroupFD: true, CgroupFD: int(dir.Fd()), Pdeathsig: syscall.SIGKILL}
}

// remove ends the processes in the cgroup and below it, and no others.
func (g cgroup) remove(t testing.TB) {
	t.Helper()
	if _, err := os.Stat(string(g)); errors.Is(err, fs.ErrNotExist) {
		return
	}
	must.Do(t, os.WriteFile(filepath.Join(string(g), "cgroup.kill"), []byte("1"), 0))
	rig.Eventually(t, "the cgroup "+string(g)+" to empty", func() error {
		var groups []string
		err := filepath.WalkDir(string(g), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				groups = append(groups, path)
			}
			return err
		})
		for _, group := range slices.Backward(groups) {
			err = errors.Join(err, os.Remove(group))
		}
		return err
	})
}
