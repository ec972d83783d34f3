package rig

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
)

// Kubernetes is the release that tests use unless they name another.
const Kubernetes = "1.34.3"

// A Tool is a program that conda-forge packages.
type Tool struct {
	Name    string // the program, such as "etcdctl"
	Package string // the package that holds it, such as "etcd"
	Version string // the version to install

	// VersionArgs make the program print its version; the default is --version.
	VersionArgs []string
	// AnyVersion accepts whichever copy the machine has. Otherwise its major
	// and minor version must be those of Version.
	AnyVersion bool
}

// KubeTool returns the path of a Kubernetes program, such as kube-apiserver,
// kubeadm, kubelet or kubectl, at the given release.
func KubeTool(t testing.TB, name, version string) string {
	t.Helper()
	if name == "kube-apiserver" && version == NewestKubernetes {
		return newestAPIServer(t)
	}
	tool := Tool{Name: name, Package: "kubernetes-server", Version: version}
	switch name {
	case "kubectl":
		tool.Package, tool.VersionArgs = "kubernetes-client", []string{"version", "--client"}
	case "kubeadm":
		tool.VersionArgs = []string{"version", "-o", "short"}
	}
	return Find(t, tool)
}

// EtcdTool returns the path of etcd or etcdctl.
func EtcdTool(t testing.TB, name string) string {
	t.Helper()
	return Find(t, Tool{Name: name, Package: "etcd", Version: "3.4.16", AnyVersion: true})
}

// Find returns the path of tool. It takes a copy that fits from
// KUBEBUILDER_ASSETS or PATH; failing that it installs one with micromamba
// under ToolsDir; failing that it fails the test.
func Find(t testing.TB, tool Tool) string {
	t.Helper()
	candidates := []string{tool.Name}
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		candidates = []string{filepath.Join(assets, tool.Name), tool.Name}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil && tool.fits(path) {
			return path
		}
	}

	prefix := tool.Install(t)
	path, err := exec.LookPath(filepath.Join(prefix, "bin", tool.Name))
	if err != nil {
		t.Fatalf("%v; remove %s to install it again", err, prefix)
	}
	return path
}

// Install returns the folder under ToolsDir that holds the tool's package.
func (tool Tool) Install(t testing.TB) string {
	t.Helper()
	prefix := filepath.Join(ToolsDir(t), tool.Package+"-"+tool.Version)
	defer lock(t, prefix+".lock")()
	if err := tool.install(prefix); err != nil {
		t.Fatalf("this test needs %s %s. Put it on PATH or in KUBEBUILDER_ASSETS, or install micromamba "+
			"so that the tests can fetch conda-forge's %s=%s: %v", tool.Name, tool.Version, tool.Package, tool.Version, err)
	}
	return prefix
}

// ToolsDir returns the folder that keeps installed programs between runs:
// TEST_TOOLS_DIR, or .cache/tools in the checkout.
func ToolsDir(t testing.TB) string {
	t.Helper()
	dir := cmp.Or(os.Getenv("TEST_TOOLS_DIR"), filepath.Join(".cache", "tools"))
	if filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(Root(t), dir)
}

func (tool Tool) fits(path string) bool {
	if tool.AnyVersion {
		return true
	}
	args := tool.VersionArgs
	if args == nil {
		args = []string{"--version"}
	}
	cmd := exec.Command(path, args...)
	cmd.Env = Env()
	out, err := cmd.CombinedOutput()
	return err == nil && releaseOf(string(out)) == releaseOf(tool.Version)
}

// install makes prefix a finished installation. Packages embed their prefix, so
// it cannot be built elsewhere and renamed: a marker beside it says instead
// that an installation began and did not end.
func (tool Tool) install(prefix string) error {
	marker := prefix + ".unfinished"
	if exists(prefix) && !exists(marker) {
		return nil
	}
	micromamba, err := exec.LookPath("micromamba")
	if err != nil {
		return err
	}
	if err := os.WriteFile(marker, nil, 0o644); err != nil {
		return err
	}
	if err := os.RemoveAll(prefix); err != nil {
		return err
	}
	cmd := exec.Command(micromamba, "create", "--yes", "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", tool.Package+"="+tool.Version)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w\n%s", cmd, err, tail(string(out), 20))
	}
	return os.Remove(marker)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

type release struct{ major, minor int }

var versionPattern = regexp.MustCompile(`(\d+)\.(\d+)`)

// releaseOf reads the first version number in text.
func releaseOf(text string) (r release) {
	if match := versionPattern.FindStringSubmatch(text); match != nil {
		r.major, _ = strconv.Atoi(match[1])
		r.minor, _ = strconv.Atoi(match[2])
	}
	return r
}
