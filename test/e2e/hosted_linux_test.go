//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const (
	podUser = 1001
	// podVar tells a test that it is in its own network, and whether it was
	// started by root.
	podVar = "TEST_POD_STARTED_BY"
)

// A pod is a network of the test's own, for the ports that hosts fix, and a
// folder in place of the volumes.
type pod struct {
	t   *testing.T
	kms *kmsemu.Server
	dir string
	// exec runs the daemon as a user that is not root.
	exec []string
}

// inPod runs the test again in a new network namespace, and there calls test.
func inPod(t *testing.T, test func(*pod)) {
	daemon := rig.Daemon(t)
	if os.Getenv(podVar) == "" {
		rig.KubeTool(t, "kube-apiserver", rig.Kubernetes) // while there is a network
		rig.EtcdTool(t, "etcd")
		rig.Kmsctl(t)
		runAgainInNewNetwork(t)
		return
	}
	raiseLoopback(t)
	p := &pod{t: t, kms: rig.StartKMS(t), dir: rig.TempDir(t), exec: []string{daemon}}
	if os.Getenv(podVar) == "0" {
		must.Do(t, os.Chmod(p.dir, 0o777)) // as an emptyDir is
		p.exec = []string{"setpriv", fmt.Sprint("--reuid=", podUser), "--regid=0", "--clear-groups", "--pdeathsig=keep", p.write("daemon", must.ReadFile(t, daemon), 0o755)}
	}
	test(p)
}

func runAgainInNewNetwork(t *testing.T) {
	var output bytes.Buffer
	cmd := exec.CommandContext(t.Context(), must.Get(os.Executable()), "-test.v", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	cmd.Env, cmd.Stdout, cmd.Stderr = rig.Env(fmt.Sprint(podVar, "=", os.Getuid())), &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	if err := cmd.Start(); err != nil {
		t.Skipf("NOT RUN: this machine gives no network namespace: %v", err)
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &output)
	}
	if !strings.Contains(output.String(), "--- PASS: "+t.Name()) {
		t.Skip(output.String())
	}
	t.Log(output.String())
}

func raiseLoopback(t *testing.T) {
	fd := must.Get(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0))
	defer unix.Close(fd)
	loopback := must.Get(unix.NewIfreq("lo"))
	loopback.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, loopback); err != nil {
		t.Skipf("NOT RUN: this machine allows no loopback in a network namespace: %v", err)
	}
}

func (p *pod) path(name string) string { return filepath.Join(p.dir, name) }

func (p *pod) write(name, text string, mode os.FileMode) string {
	must.Do(p.t, os.WriteFile(p.path(name), []byte(text), mode))
	must.Do(p.t, os.Chmod(p.path(name), mode))
	return p.path(name)
}

// start runs the daemon with exactly args, and no credentials but those that env
// leads to.
func (p *pod) start(socket string, healthPort int, env []string, args ...string) *rig.Plugin {
	plugin := rig.NewPlugin(p.t, rig.PluginOptions{Socket: socket})
	plugin.HealthAddr = fmt.Sprint("127.0.0.1:", healthPort)
	plugin.Command = rig.Command{
		Path: p.exec[0], Args: append(p.exec[1:len(p.exec):len(p.exec)], args...),
		Env: append([]string{"AWS_ENDPOINT_URL=" + p.kms.URL(), "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="}, env...),
	}
	plugin.Process.Start()
	plugin.WaitProbe("/livez", 200)
	if owner := must.Get(os.Stat(socket)).Sys().(*syscall.Stat_t).Uid; len(p.exec) > 1 && owner != podUser {
		p.t.Fatalf("the socket belongs to user %d", owner)
	}
	return plugin
}

const hyperShiftsPrefix = "--etcd-prefix=kubernetes.io"

// HyperShift's token is minted by the very kube-apiserver that the sidecars
// serve, so that must start without them.
func TestHyperShiftsSidecars(t *testing.T) {
	each(t, []target{v1, v2}, func(t *testing.T, tg target) {
		inPod(t, func(p *pod) {
			oldKey, newKey := p.kms.CreateKey(region), p.kms.CreateKey(region)
			token := p.path("token")
			env := []string{"AWS_SDK_LOAD_CONFIG=true", "AWS_SHARED_CREDENTIALS_FILE=" + p.write("credentials",
				"[default]\nrole_arn = arn:aws:iam::111122223333:role/kms\nweb_identity_token_file = "+token+"\nsts_regional_endpoints = regional\nregion = "+region+"\n", 0o644)}
			etcd, all := rig.StartEtcd(t), rig.Secrets{}

			// The second start is a rotation: the first's key becomes the backup.
			for _, keys := range [][]string{{oldKey}, {newKey, oldKey}} {
				var sidecars []*rig.Plugin
				var providers []rig.Provider
				for i, key := range keys {
					socket := p.path([]string{"awskmsactive.sock", "awskmsbackup.sock"}[i])
					sidecars = append(sidecars, p.start(socket, 8080+i, env, "--key="+key, "--region="+region, "--listen="+socket, fmt.Sprint("--health-port=:", 8080+i)))
					provider := tg.provider(socket)
					provider.KMS.Name, provider.KMS.Timeout = "awskmskey-"+filepath.Base(key), "35s"
					providers = append(providers, provider)
				}
				api := rig.NewAPIServer(t, rig.APIServerOptions{Etcd: etcd, Providers: append(providers, rig.Identity()), Args: []string{hyperShiftsPrefix}})
				began := time.Now()
				api.Launch()
				api.Await("kube-apiserver to serve", func() error {
					_, err := api.Do("GET", "/api/v1/namespaces", nil)
					return err
				})
				t.Logf("with %d sidecars and no token, kube-apiserver served after %s", len(keys), time.Since(began))
				for _, sidecar := range sidecars {
					const slowest = "le=16384" // the last bucket, in milliseconds
					metrics := sidecar.Metrics()
					t.Logf("a sidecar took %.0f ms for %.0f calls", metrics.Sum("aws_encryption_provider_kms_operation_latency_ms_sum"),
						metrics.Sum("aws_encryption_provider_kms_operations_total"))
					must.Equal(t, "calls that did not wait for the token", metrics.Sum("aws_encryption_provider_kms_operation_latency_ms_bucket", slowest),
						metrics.Sum("aws_encryption_provider_kms_operations_total"))
					sidecar.Await("the log to name the token", func() error { return contains(sidecar.Log(), "no web-identity token") })
				}

				p.write("token", "a.web.token", 0o644)
				api.WaitReady()
				for name, value := range api.Fill(fmt.Sprint("with-", len(keys)), 5) {
					all[name] = value
					must.Contain(t, string(etcd.Get("/kubernetes.io/secrets/default/"+name)), providers[0].Prefix())
				}
				api.WantSecrets(all)
				if len(keys) > 1 {
					p.finishRotation(api, oldKey, newKey)
				}
				api.Kill()
				for _, sidecar := range sidecars {
					sidecar.WaitProbe("/healthz", 200)
					sidecar.Stop()
				}
				must.Do(t, os.Remove(token))
			}
		})
	})
}

// finishRotation runs the commands of docs/hosted.md.
func (p *pod) finishRotation(api *rig.APIServer, oldKey, newKey string) {
	kmsctl := func(code int, args ...string) string {
		cmd := rig.Cmd(rig.Kmsctl(p.t), args...)
		cmd.Env = []string{"KUBECONFIG=" + api.Kubeconfig, "AWS_ENDPOINT_URL=" + p.kms.URL()}
		result := cmd.Run(p.t)
		if result.Code != code {
			p.t.Fatalf("kmsctl %q exits with %d, and not %d:\n%s%s", args, result.Code, code, result.Stdout, result.Stderr)
		}
		return result.Stdout
	}
	prove := func(code int) {
		kmsctl(code, "inspect", "--snapshot", api.Etcd.Snapshot(), hyperShiftsPrefix, "--require-key", newKey, "--require-unused", oldKey)
	}
	prove(1)
	kmsctl(0, "migrate", "--servers", api.URL, "--resources", "secrets")
	must.Contain(p.t, kmsctl(0, "status", "--servers", api.URL), "awskmskey-"+filepath.Base(newKey))
	prove(0)
}

func contains(text, want string) error {
	if !strings.Contains(text, want) {
		return fmt.Errorf("no %q in %q", want, text)
	}
	return nil
}

// A DaemonSet's pod starts after kube-apiserver, and its credentials may be
// written later still.
func TestEKSAnywheresDaemonSet(t *testing.T) {
	t.Parallel()
	inPod(t, func(p *pod) {
		key, socket := p.kms.CreateKey(region), p.path("kmsplugin/socket.sock")
		provider := v1.provider(socket)
		provider.KMS.Timeout, provider.KMS.CacheSize = "3s", 1000
		api := rig.NewAPIServer(t, rig.APIServerOptions{Providers: []rig.Provider{provider, rig.Identity()}})
		api.Launch()
		api.Await("kube-apiserver to serve", func() error {
			_, err := api.Do("GET", "/api/v1/namespaces", nil)
			return err
		})
		start := func() *rig.Plugin {
			return p.start(socket, 8080, []string{"HOME=" + p.dir, "AWS_SHARED_CREDENTIALS_FILE="}, "--key="+key, "--region="+region, "--listen="+socket)
		}
		plugin := start()
		plugin.WaitState("unreachable")

		must.Do(t, os.Mkdir(p.path(".aws"), 0o755))
		p.write(".aws/credentials", "[default]\naws_access_key_id = MOUNTED\naws_secret_access_key = secret\n", 0o644)
		plugin.WaitProbe("/healthz", 200)
		api.WaitReady()
		all := rig.Secrets{}
		(&node{t: t, api: api}).write("first", all)
		must.Equal(t, "the signer", p.kms.LastRequest(kmsemu.Encrypt).AccessKey, "MOUNTED")

		api.Kill()
		plugin.Kill()
		start().WaitProbe("/healthz", 200)
		api.Start()
		api.WantSecrets(all)
	})
}
