//go:build e2e

package release

import (
	"debug/buildinfo"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// clone checks out the commit under test from a git URL, under a umask.
func clone(t *testing.T, dir, umask string) string {
	t.Helper()
	if !rig.Full() {
		t.Skip("it compiles for minutes; run make e2e-full")
	}
	rig.Cmd("sh", "-c", `umask "$1" && git clone --quiet "file://$2" "$3"`, "sh", umask, rig.Root(t), dir).Output(t)
	return dir
}

func TestCloneAndInstall(t *testing.T) {
	t.Parallel()
	src, prefix := clone(t, filepath.Join(t.TempDir(), "src"), "022"), t.TempDir()
	makeIn(src, "install", "PREFIX="+prefix).Output(t)
	described := rig.Cmd("git", "-C", src, "describe", "--tags", "--always").Output(t)
	wantDemo(t, filepath.Join(prefix, "bin"), strings.TrimSpace(described))
}

func TestTwoBuildsOfEveryPlatformAreIdentical(t *testing.T) {
	t.Parallel()
	dist := func(dir, umask, zone string) build {
		src := clone(t, filepath.Join(t.TempDir(), dir), umask)
		rig.Command{
			Path: "sh", Args: []string{"-c", `umask "$1" && make dist VERSION="$2"`, "sh", umask, version},
			Dir: src, Env: []string{"MAKEFLAGS=", "TZ=" + zone}, Limit: buildLimit,
		}.Output(t)
		return build{dist: filepath.Join(src, "dist")}
	}
	first, second := dist("one", "022", "UTC"), dist("another/longer path", "077", "Asia/Tokyo")
	sums := must.ReadFile(t, filepath.Join(first.dist, "SHA256SUMS"))
	if again := must.ReadFile(t, filepath.Join(second.dist, "SHA256SUMS")); sums != again {
		t.Errorf("the first build gave\n%s\nand the second\n%s", sums, again)
	}
	t.Logf("both builds:\n%s", sums)

	_, index := archived(t, first.file("image.tar"))
	for _, arch := range []string{"amd64", "arm64"} {
		wantText(t, "SHA256SUMS", sums, "_linux_"+arch+".deb\n", "_linux_"+arch+".rpm\n")
		wantPlatform(t, filepath.Join(unpack(t, index, arch), daemon), "linux", arch)
		for goos, programs := range map[string][]string{"linux": {daemon, "kmsctl"}, "darwin": {"kmsctl"}} {
			dir := t.TempDir()
			rig.Cmd("tar", "-xzf", first.file(goos+"_"+arch+".tar.gz"), "--strip-components=1", "-C", dir).Output(t)
			for _, program := range programs {
				wantPlatform(t, filepath.Join(dir, program), goos, arch)
			}
		}
	}
}

func wantPlatform(t *testing.T, program, goos, arch string) {
	t.Helper()
	info, err := buildinfo.ReadFile(program)
	must.Do(t, err)
	for key, value := range map[string]string{"GOOS": goos, "GOARCH": arch, "CGO_ENABLED": "0"} {
		if !slices.Contains(info.Settings, debug.BuildSetting{Key: key, Value: value}) {
			t.Errorf("%s was not built with %s=%s: %v", program, key, value, info.Settings)
		}
	}
}
