package rehearse

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// spareOf returns the manifest or unit of the spare for a stage's one plugin.
func spareOf(t *testing.T, besideRunning bool, files ...PendingFile) (string, error) {
	t.Helper()
	stage := StagedNode{Tree: nodefs.Tree(t.TempDir()), Files: files}
	p := must.Get(stage.Load()).Plugins[0]
	s := must.Get(claim(stage.Tree, nodefs.RehearsalPrefix+"x"))
	defer s.lock.Close()
	v := must.Get(s.vary(t.Context(), stage, p))
	v.besideRunning = besideRunning
	if p.Unit != nil {
		text := must.Get(s.unitText(stage, p, v, newRehearsal().arguments(p)))
		return string(text), v.check(s.unitFile(), text, stage.Tree)
	}
	pod, err := s.pod(stage, p, v, newRehearsal().arguments)
	if err != nil {
		return "", err
	}
	text := must.Get(json.Marshal(pod))
	return string(text), v.check(s.manifest(), text, stage.Tree)
}

func mustLack(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in %s", part, text)
		}
	}
}

func TestASparePodNeverHasTheRealSocketOrPort(t *testing.T) {
	for command, keeps := range map[string]string{
		`args: [--key=alias/k, --listen=/run/kms/real.sock, --health-port=:8083]`:                                          `"args":["--key=alias/k"`,
		`command: [/aws-encryption-provider, -listen, /run/kms/real.sock, --key, alias/k]`:                                 `"--key","alias/k"`,
		`command: [/go-runner, /aws-encryption-provider, --key=alias/k, "--listen=$(DIR)/real.sock"]`:                      `["/go-runner",`,
		`args: [--key=alias/k, --key=alias/l, "--listen=/run/kms/real.sock,@real.sock"]`:                                   `--listen=@.rehearsal-x-1`,
		`command: [/bin/sh, -c, "rm $DIR/real.sock; exec /aws-encryption-provider --key=alias/k --listen=$DIR/real.sock"]`: `["/bin/sh","-c"`,
	} {
		manifest := PendingFile{Path: pluginManifest, Data: []byte(`apiVersion: v1
kind: Pod
metadata: {name: kms, namespace: kube-system, labels: {app: real}}
spec:
  initContainers: [{name: tidy, image: busybox, command: [rm, -r, /run/kms]}]
  containers:
  - {name: kube-apiserver-proxy, image: proxy}
  - name: kms
    image: example.com/aws-encryption-provider:v9
    ` + command + `
    env: [{name: DIR, value: /run/kms}]
    ports: [{containerPort: 8083}]
    livenessProbe: {httpGet: {port: 8083}}
    resources: {limits: {memory: 1Gi}}
    securityContext: {runAsUser: 1234}
    volumeMounts: [{name: s, mountPath: /run/kms}]
  volumes: [{name: s, hostPath: {path: /run/kms}}]
`)}
		text, err := spareOf(t, true, manifest)
		must.Do(t, err)
		must.Contain(t, text, keeps, "--listen=/run/kms/.rehearsal-x-0", "aws-encryption-provider:v9", `"runAsUser":1234`, `"requests":{"memory":"0"}`)
		mustLack(t, text, "real", "kube-system", "busybox", "proxy", `"ports"`, "livenessProbe")
		must.Contain(t, must.Get(spareOf(t, false, manifest)), "busybox", "proxy")
	}
}

func TestASparePodMountsWhatTheStageWillPlace(t *testing.T) {
	manifest := PendingFile{Path: pluginManifest, Data: pluginPod("--key=alias/k", "--kek-file=/etc/kms/keks")}
	_, err := spareOf(t, false, manifest)
	wantError(t, err, "it mounts /etc/kms, which this node lacks")

	text, err := spareOf(t, false, manifest, PendingFile{Path: "/etc/kms/keks", Data: []byte("new")})
	must.Do(t, err)
	var pod corev1.Pod
	must.Do(t, json.Unmarshal([]byte(text), &pod))
	args := pod.Spec.Containers[0].Args
	must.Equal(t, "the KEK file", must.ReadFile(t, strings.TrimPrefix(args[len(args)-1], "--kek-file=")), "new")
	must.Equal(t, "the folder's type", *pod.Spec.Volumes[1].HostPath.Type, corev1.HostPathDirectoryOrCreate)
}

func TestASpareUnitKeepsTheSandboxAndLeavesTheRunningOneAlone(t *testing.T) {
	const unit = "/etc/systemd/system/kms.service"
	files := []PendingFile{{Path: unit, Data: []byte(`[Unit]
Conflicts=other.service
[Service]
EnvironmentFile=/etc/default/kms
ExecStartPre=/bin/rm -f /run/kms/real.sock
ExecStart=/usr/bin/aws-encryption-provider $ARGS "--encryption-context=a=5%% $$x"
ExecStopPost=/bin/rm -r /run/kms
RuntimeDirectory=kms
CapabilityBoundingSet=
Restart=always
`)},
		{Path: unit + ".d/user.conf", Data: []byte("[Service]\nUser=kms\n")},
		{Path: "/etc/default/kms", Data: []byte("ARGS=--key=alias/k --listen /run/kms/real.sock\n")},
	}
	text, err := spareOf(t, true, files...)
	must.Do(t, err)
	must.Contain(t, text, "User=kms\n", "CapabilityBoundingSet=\n", "Restart=no\n", "ReadWritePaths=-/run/kms\n", "kmsctl-rehearsal-x/file-2\n",
		`"--key=alias/k" "--encryption-context=a=5%% $$x" "--health-port=127.0.0.1:0" "--listen=/run/kms/.rehearsal-x-0"`)
	mustLack(t, text, "real.sock", "/bin/rm", "Conflicts", "RuntimeDirectory=")

	text = must.Get(spareOf(t, false, files...))
	must.Contain(t, text, "ExecStartPre=", "RuntimeDirectory=kms\n", "RuntimeDirectoryPreserve=yes\n")
	mustLack(t, text, "ExecStopPost")
}

func TestReachIsDecidedByUserGroupsAndMount(t *testing.T) {
	tree := nodefs.Tree(must.Get(os.MkdirTemp("", "reach"))) // short enough for a socket
	defer os.RemoveAll(string(tree))
	must.Do(t, os.MkdirAll(tree.Name("/run/kms"), 0o755))
	listener := must.Get(net.Listen("unix", tree.Name(socket)))
	defer listener.Close()
	must.Do(t, errors.Join(os.Chmod(tree.Name(socket), 0o660), os.Chmod(tree.Name("/run"), 0o700), os.Chmod(tree.Name("/run/kms"), 0o755)))

	stranger, member := Caller{UID: 54321, Groups: []int{54321}}, Caller{UID: 54321, Groups: []int{54321, os.Getegid()}}
	wantError(t, stranger.Reach(tree, "/run/kms", socket), "user 54321", "mode 0660", "--socket-group=54321")
	must.Do(t, member.Reach(tree, "/run/kms", socket))
	wantError(t, member.Reach(tree, "/run", socket), "chmod go+x /run")
	stranger.Overrides = true
	must.Do(t, stranger.Reach(tree, "/run", socket))
	// No thread that goes on running has lost its root or its user.
	for range 100 {
		must.Get(os.Stat(tree.Name(socket)))
		runtime.Gosched()
	}
}

func TestReachFromARunningProcess(t *testing.T) {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		t.Skip("needs root on Linux")
	}
	dir := must.Get(os.MkdirTemp("", "reach"))
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "s")
	listener := must.Get(net.Listen("unix", path))
	defer listener.Close()
	server := exec.CommandContext(t.Context(), "sleep", "60")
	server.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1001, Gid: 1002, Groups: []uint32{1003}}}
	must.Do(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })

	must.Do(t, errors.Join(os.Chmod(dir, 0o755), os.Chmod(path, 0o660)))
	wantError(t, ReachFrom(server.Process.Pid, path), "user 1001", "--socket-group=1002")
	must.Do(t, os.Chown(path, 0, 1003))
	must.Do(t, ReachFrom(server.Process.Pid, path))
	must.Do(t, listener.Close())
	wantError(t, ReachFrom(server.Process.Pid, path), "no such file")
}
