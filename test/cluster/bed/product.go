//go:build e2e && linux

package bed

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// makeSettings give the workstation, the nodes and the images one build. Its
// version is fixed, so that a commit does not make it stale.
var makeSettings = []string{"VERSION=v0.0.0-bed", "PLATFORMS=linux/amd64", "STAGE=.cache/stage"}

var programTargets = []string{"stage-daemon/linux/amd64", "stage-kmsctl/linux/amd64"}

// pushRule is the workstation's Makefile. It runs the checkout's make push on
// the programs as they were built, whatever has been edited since.
func pushRule(t testing.TB) string {
	return fmt.Sprintf("push:\n\t@$(MAKE) --silent -C '%s' push %s --assume-old=%s\n",
		rig.Root(t), strings.Join(makeSettings, " "), strings.Join(programTargets, " --assume-old="))
}

// Program returns the path of kmsctl or aws-encryption-provider, as the images hold it.
func Program(t testing.TB, name string) string {
	return filepath.Join(rig.Root(t), ".cache/stage/linux/amd64", name)
}

func lockStage(t testing.TB) *os.File {
	return lockAny(t, filepath.Join(rig.Root(t), ".cache", "stage.lock"))
}

var productBuilt atomic.Bool

// buildProduct compiles all that make push needs, since the workstation can fetch no module.
func buildProduct(t testing.TB) {
	t.Helper()
	root := rig.Root(t)
	defer lockStage(t).Close()
	if productBuilt.Load() {
		return
	}
	onMachine(t, slices.Concat([]string{"make", "-C", root}, makeSettings, programTargets)...)
	onMachine(t, "env", "CGO_ENABLED=0", "go", "build", "-C", root, "-trimpath", "-buildvcs=false", "-o", os.DevNull, "./packaging")
	productBuilt.Store(true)
}

// thisRun tells this process's push from any earlier one.
var thisRun = rand.Text()

// pushProduct publishes Image and KmsctlImage. Compressing them costs as much as
// booting the nodes, so later clusters copy what the first one's registry gained.
func (c *Cluster) pushProduct() {
	c.t.Helper()
	defer lockStage(c.t).Close()
	registry, kept := filepath.Join(c.dir, "registry"), filepath.Join(rig.Root(c.t), ".cache/stage/pushed", thisRun)
	if _, err := os.Stat(kept); err == nil {
		onMachine(c.t, "cp", "--recursive", "--no-target-directory", kept, registry)
		return
	}
	c.Sh("make push IMAGE=" + Image)
	// Every other file is a link to the saved cluster's.
	const keep = `rm -rf "${2%/*}"; mkdir -p "$2"; cd "$1"; find . -type f -links 1 -exec cp --parents --target-directory "$2" {} +`
	onMachine(c.t, bash(keep, registry, kept)...)
}
