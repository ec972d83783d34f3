//go:build e2e && linux

package bed

import (
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// makeSettings give the workstation, the nodes and the images one build. Its
// version is fixed, so that a commit does not make it stale.
var makeSettings = []string{"VERSION=v0.0.0-bed", "PLATFORMS=linux/amd64", "STAGE=.cache/stage"}

// Program returns the path of kmsctl or aws-encryption-provider, as the images hold it.
func Program(t testing.TB, name string) string {
	return filepath.Join(rig.Root(t), ".cache/stage/linux/amd64", name)
}

var productBuilt atomic.Bool

// buildProduct compiles all that make push needs, since the workstation can fetch no module.
func buildProduct(t testing.TB) {
	t.Helper()
	root := rig.Root(t)
	defer lockAny(t, filepath.Join(root, ".cache", "stage.lock")).Close()
	if productBuilt.Load() {
		return
	}
	targets := []string{"stage-daemon/linux/amd64", "stage-kmsctl/linux/amd64"}
	onMachine(t, slices.Concat([]string{"make", "-C", root}, makeSettings, targets)...)
	onMachine(t, "env", "CGO_ENABLED=0", "go", "build", "-C", root, "-trimpath", "-buildvcs=false", "-o", os.DevNull, "./packaging")
	productBuilt.Store(true)
}
