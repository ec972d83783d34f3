//go:build e2e && linux

package bed

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// files holds templates of the scripts, and under root/ of the nodes' own files.
//
//go:embed files
var files embed.FS

// render fills in one of files.
func render(name string) string {
	nodes := map[string]string{}
	for number := 1; number <= maxNodes; number++ {
		nodes[nodeName(number)] = nodeIP(number)
	}
	values := struct {
		Registry, Endpoint, Kubernetes string
		Workstation, Balancer, Service string
		Nodes                          map[string]string
		AWS                            []string
	}{Registry, Endpoint, rig.Kubernetes, workstationIP, balancerIP, serviceIP, nodes, awsEnv}

	var text strings.Builder
	source := string(must.Get(files.ReadFile("files/" + name)))
	parsed := template.Must(template.New(name).Funcs(template.FuncMap{"join": strings.Join}).Parse(source))
	if err := parsed.Execute(&text, values); err != nil {
		panic(err)
	}
	return text.String()
}

// filesUnder lists the names that render takes in a folder of files.
func filesUnder(t testing.TB, folder string) (names []string) {
	must.Do(t, fs.WalkDir(files, filepath.Join("files", folder), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, strings.TrimPrefix(path, "files/"))
		}
		return err
	}))
	return names
}

// parts are the folders from which every cluster is made.
type parts struct {
	debian string // the nodes' operating system
	layer  string // what lies over it: Kubernetes's programs and the nodes' settings
	keys   string // the operator's ssh key and the registry's certificate
	// edition is part of the name of all that depends on files. It changes with
	// them, and each month, so that no saved certificate has expired.
	edition string
}

func findParts(t testing.TB) *parts {
	t.Helper()
	if os.Geteuid() != 0 || runtime.GOARCH != "amd64" {
		t.Fatal("a cluster needs root on linux/amd64")
	}
	for _, program := range []string{"mmdebstrap", "ip", "nsenter", "openssl", "ssh", "make"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Fatalf("%v; install mmdebstrap, iproute2, util-linux, openssl, openssh-client and make", err)
		}
	}

	contents := recipe + time.Now().Format("2006-01")
	for _, name := range filesUnder(t, ".") {
		contents += name + render(name)
	}
	p := &parts{edition: digest(contents)}
	install := render("debian.sh")
	p.debian = cached(t, "debian-"+digest(install), func(dir string) { onMachine(t, bash(install, dir)...) })
	own := cached(t, "layer-"+p.edition, func(dir string) { makeLayer(t, dir) })
	p.layer, p.keys = filepath.Join(own, "root"), filepath.Join(own, "keys")
	return p
}

func makeLayer(t testing.TB, dir string) {
	for _, name := range filesUnder(t, "root") {
		must.Do(t, os.Chmod(must.WriteFile(t, filepath.Join(dir, name), render(name)), 0o644))
	}
	bin := filepath.Join(dir, "root/usr/bin")
	must.Do(t, os.MkdirAll(bin, 0o755))
	onMachine(t, "install", "--target-directory", bin,
		kubeTool(t, "kubelet"), kubeTool(t, "kubeadm"), kubeTool(t, "kubectl"), etcdTool(t, "etcdctl"))
	onMachine(t, bash(render("layer.sh"), filepath.Join(dir, "root"), filepath.Join(dir, "keys"))...)
}

// kubeTool and etcdTool never take the machine's own copy, which may be of
// another release or need libraries that a node lacks.
func kubeTool(t testing.TB, name string) string {
	tool := rig.Tool{Name: name, Package: "kubernetes-server", Version: rig.Kubernetes}
	if name == "kubectl" {
		tool.Package = "kubernetes-client"
	}
	return filepath.Join(tool.Install(t), "bin", name)
}

func etcdTool(t testing.TB, name string) string {
	return filepath.Join(rig.Tool{Name: name, Package: "etcd", Version: "3.4.16"}.Install(t), "bin", name)
}

func digest(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }
