//go:build e2e && linux

package bed

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"mvdan.cc/sh/v3/syntax"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// files/htpasswd and the nodes' containerd have these too.
const registryUser, registryPassword = "ops", "dummy"

const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// startWorkstation makes the namespaces that hold the bridge. The workstation
// sees the machine's files, but for its own home, hosts and users.
func (c *Cluster) startWorkstation() {
	t := c.t
	c.furnishWorkstation()

	attributes := c.cgroup.child("workstation").create(t)
	env := c.workstationEnv()
	first := attributes
	first.Cloneflags = syscall.CLONE_NEWNET | syscall.CLONE_NEWNS
	registry := c.startLogged(c.dir, &first, bash(render("workstation.sh"), filepath.Join(c.parts.debian, "usr/bin/docker-registry")))
	t.Cleanup(func() { end(registry) })

	pid := strconv.Itoa(registry.Process.Pid)
	c.network = &network{must.Get(os.Open("/proc/" + pid + "/ns/net"))}
	t.Cleanup(func() { c.network.namespace.Close() })
	rig.Eventually(t, "the registry", func() error {
		conn, err := c.network.dialer(workstationIP)(t.Context(), "tcp", Registry+":443")
		if err != nil {
			return fmt.Errorf("%w\n%s", err, must.ReadFile(t, c.dir, "console.log"))
		}
		return conn.Close()
	})

	// With --wd, nsenter would open the folder before it joins the mounts.
	c.enter = []string{"nsenter", "--target", pid, "--net", "--mount", "env", "--chdir", c.Home}
	c.Shell = Shell{t, "workstation", func(args []string) *exec.Cmd {
		cmd := exec.Command(c.enter[0], slices.Concat(c.enter[1:], args)...)
		own := attributes
		cmd.Env, cmd.SysProcAttr = slices.Clone(env), &own
		return cmd
	}}
}

// EntryScript returns a script that runs its arguments on the workstation, or
// else a shell, with more variables in the environment.
func (c *Cluster) EntryScript(variables ...string) string {
	var words []string
	for _, word := range slices.Concat(c.workstationEnv(), variables, c.enter) {
		words = append(words, must.Get(syntax.Quote(word, syntax.LangBash)))
	}
	return fmt.Sprintf(`#!/bin/bash -e
members=%s/cgroup.procs
grep -qs . "$members" || { echo "the cluster has ended; run make cluster" >&2; exit 1; }
echo $$ >"$members" # to end with the cluster
(($# > 0)) || set -- bash --norc
exec env -i TERM="${TERM:-dumb}" PS1='workstation:\W\$ ' %s "$@"
`, c.cgroup.child("workstation"), strings.Join(words, " "))
}

func (c *Cluster) furnishWorkstation() {
	t := c.t
	login := base64.StdEncoding.EncodeToString([]byte(registryUser + ":" + registryPassword))
	for name, content := range map[string]string{
		"etc/hosts":         render("root/etc/hosts"),
		"etc/resolv.conf":   render("root/etc/resolv.conf"),
		"etc/htpasswd":      render("htpasswd"),
		"etc/registry.yaml": render("registry.yaml"),
		// ssh finds its folder through this file, so it never sees the machine's keys.
		"etc/passwd": "root:x:0:0::" + c.Home + ":/bin/bash\n",

		"home/.ssh/config":         "Host cp*\n  User ops\n  IdentitiesOnly yes\n",
		"home/.ssh/id_ed25519":     must.ReadFile(t, c.parts.keys, "id_ed25519"),
		"home/.ssh/known_hosts":    "cp* " + must.ReadFile(t, c.parts.debian, "etc/ssh/ssh_host_ed25519_key.pub"),
		"home/.docker/config.json": fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, Registry, login),
		"home/Makefile":            pushRule(t),
	} {
		must.WriteFile(t, filepath.Join(c.dir, name), content)
	}
	must.Do(t, os.Symlink(c.parts.keys, filepath.Join(c.dir, "keys")))

	must.Do(t, os.Mkdir(filepath.Join(c.Home, "bin"), 0o755))
	for _, program := range []string{
		Program(t, "kmsctl"), Program(t, "aws-encryption-provider"), kubeTool(t, "kubectl"), etcdTool(t, "etcdctl"),
	} {
		c.link(program)
	}
}

func (c *Cluster) link(program string) {
	must.Do(c.t, os.Symlink(program, filepath.Join(c.Home, "bin", filepath.Base(program))))
}

// InstallAWSCLI puts aws on the workstation.
func (c *Cluster) InstallAWSCLI() {
	c.t.Helper()
	bin := filepath.Join(rig.Tool{Name: "aws", Package: "awscli", Version: "2.36.47"}.Install(c.t), "bin")
	// Under a long prefix the program finds its Python through PATH.
	wrapper := c.WriteFile("bin/aws", fmt.Sprintf("#!/bin/sh\nPATH='%s':$PATH exec aws \"$@\"\n", bin))
	must.Do(c.t, os.Chmod(wrapper, 0o755))
}

// workstationEnv takes nothing from the machine's but where Go keeps its files.
func (c *Cluster) workstationEnv() []string {
	goEnv := strings.Split(onMachine(c.t, "go", "env", "GOROOT", "GOCACHE", "GOMODCACHE"), "\n")
	return slices.Concat(awsEnv, []string{
		"HOME=" + c.Home,
		"PATH=" + filepath.Join(c.Home, "bin") + ":" + filepath.Join(goEnv[0], "bin") + ":" + systemPath,
		"LANG=C.UTF-8",
		"SSL_CERT_FILE=" + filepath.Join(c.parts.keys, "registry.crt"),
		"GOCACHE=" + goEnv[1],
		"GOMODCACHE=" + goEnv[2],
		"GOPROXY=off",
	})
}

// startLogged starts the first process of new namespaces, with its output in dir/console.log.
func (c *Cluster) startLogged(dir string, attributes *syscall.SysProcAttr, args []string) *exec.Cmd {
	c.t.Helper()
	log, err := os.Create(filepath.Join(dir, "console.log"))
	must.Do(c.t, err)
	defer log.Close()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = dir, append(slices.Clone(awsEnv), "PATH="+systemPath), attributes
	cmd.Stdout, cmd.Stderr = log, log
	must.Do(c.t, cmd.Start())
	return cmd
}

func end(cmd *exec.Cmd) {
	_ = cmd.Process.Kill() // It may have ended already.
	_ = cmd.Wait()
}
