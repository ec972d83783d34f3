//go:build e2e

// Package release tests what `make dist`, `make push` and `make install` give
// to a user.
package release

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

const (
	daemon  = "aws-encryption-provider"
	version = "v1.2.3-rc.1"
	image   = "registry.example.com/kms"
	host    = "linux/" + runtime.GOARCH
)

// A build is the result of `make dist` for this machine's platform.
type build struct{ dist, stage string }

func (b build) make(t *testing.T, args ...string) rig.Command {
	return makeIn(rig.Root(t), append([]string{"VERSION=" + version, "PLATFORMS=" + host, "DIST=" + b.dist, "STAGE=" + b.stage}, args...)...)
}

func (b build) file(suffix string) string {
	return filepath.Join(b.dist, daemon+"_"+version+"_"+suffix)
}

func (b build) program(name string) string { return filepath.Join(b.stage, host, name) }

// buildLimit allows for a cold cache, with every platform to compile beside other tests.
const buildLimit = 45 * time.Minute

// makeIn runs make as from a shell, free of the make that runs these tests.
func makeIn(dir string, args ...string) rig.Command {
	return rig.Command{Path: "make", Args: append([]string{"--silent"}, args...), Dir: dir, Env: []string{"MAKEFLAGS=", "MAKELEVEL="}, Limit: buildLimit}
}

func TestRelease(t *testing.T) {
	t.Parallel()
	b := build{dist: t.TempDir(), stage: t.TempDir()}
	b.make(t, "dist", "IMAGE="+image).Output(t)
	for name, test := range map[string]func(*testing.T, build){
		"checksums": testChecksums, "sbom": testSBOM, "tarball": testTarball, "deb": testDeb, "rpm": testRPM,
		"push": testPush, "dockerfile": testDockerfile, "dpkg": testDpkg, "images' notices": testImageNotices,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, b)
		})
	}
}

func testChecksums(t *testing.T, b build) {
	checked := rig.Command{Path: "sha256sum", Args: []string{"--check", "--strict", "SHA256SUMS"}, Dir: b.dist}.Output(t)
	entries, err := os.ReadDir(b.dist)
	must.Do(t, err)
	if len(entries) != 7 {
		t.Errorf("want a tarball, a deb, an rpm, two images, the SBOM and the checksums; got %v", entries)
	}
	for _, entry := range entries {
		if entry.Name() != "SHA256SUMS" && !strings.Contains(checked, entry.Name()+": OK") {
			t.Errorf("%s has no checksum", entry.Name())
		}
	}
}

func testSBOM(t *testing.T, b build) {
	var bom cdx.BOM
	must.Do(t, json.Unmarshal([]byte(must.ReadFile(t, b.file("sbom.cdx.json"))), &bom))
	components := map[string]cdx.Component{}
	for _, c := range *bom.Components {
		components[c.BOMRef] = c
	}
	needs := map[string][]string{}
	for _, d := range *bom.Dependencies {
		for _, ref := range *d.Dependencies {
			needs[d.Ref] = append(needs[d.Ref], components[ref].Name+" "+components[ref].Version)
		}
	}
	if !slices.ContainsFunc(needs[daemon], func(part string) bool { return strings.Contains(part, "x509roots") }) {
		t.Errorf("the release's parts lack the CA roots: %q", needs[daemon])
	}
	for _, program := range []string{daemon, "kmsctl"} {
		ref := host + "/" + program
		if got, want := (*components[ref].Hashes)[0].Value, sum(t, b.program(program)); got != want {
			t.Errorf("%s has the hash %s, want %s", ref, got, want)
		}
		report := rig.Cmd("go", "version", "-m", b.program(program)).Output(t)
		want := []string{"stdlib " + strings.TrimPrefix(strings.Fields(report)[1], "go")}
		for line := range strings.Lines(report) {
			if fields := strings.Fields(line); fields[0] == "dep" {
				want = append(want, fields[1]+" "+fields[2])
			}
		}
		if !slices.Equal(needs[ref], want) {
			t.Errorf("%s needs\n%q\nand go version -m says\n%q", ref, needs[ref], want)
		}
	}
}

func testTarball(t *testing.T, b build) {
	dir, base := t.TempDir(), b.file("linux_"+runtime.GOARCH)
	rig.Cmd("tar", "-xzf", base+".tar.gz", "-C", dir).Output(t)
	wantDemo(t, filepath.Join(dir, filepath.Base(base)), version)
	wantNotices(t, b, filepath.Join(dir, filepath.Base(base)), daemon, "kmsctl")
}

// wantDemo runs the programs in bin away from the checkout, with no Go and no
// other copy of the daemon in reach.
func wantDemo(t *testing.T, bin, version string) {
	t.Helper()
	run := func(program, arg string) string {
		return rig.Command{Path: filepath.Join(bin, program), Args: []string{arg}, Dir: t.TempDir(), Env: []string{"PATH=" + t.TempDir()}}.Output(t)
	}
	for _, program := range []string{daemon, "kmsctl"} {
		wantText(t, program+" --version", run(program, "--version"), version)
	}
	wantText(t, "kmsctl demo", run("kmsctl", "demo"), "k8s:enc:kms:v1:", "k8s:enc:kms:v2:")
}

func TestWorkflow(t *testing.T) {
	t.Parallel()
	actionlint := rig.Find(t, rig.Tool{Name: "actionlint", Package: "actionlint", Version: "1.7.12"})
	rig.Cmd(actionlint, filepath.Join(rig.Root(t), ".github/workflows/ci.yml")).Output(t)
}

// debian returns the path of a program from a Debian package.
func debian(t *testing.T, program, pkg string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		t.Fatalf("%v; on Debian, install %s", err, pkg)
	}
	return path
}

func wantText(t *testing.T, what, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, got)
		}
	}
}

func sum(t *testing.T, path string) string {
	t.Helper()
	return fmt.Sprintf("%x", sha256.Sum256([]byte(must.ReadFile(t, path))))
}
