//go:build e2e && linux

package rehearse

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

const (
	realManifest = "/etc/kubernetes/manifests/aws-encryption-provider.yaml"
	realSocket   = "/run/kmsplugin/socket.sock"
)

// onANode returns the key of the node that test/cluster runs these tests on. When
// the test ends, the plugin on socket must be the same, and nothing may be left.
func onANode(t *testing.T, socket string) (key string) {
	if key = os.Getenv("REHEARSAL_NODE_KEY"); key == "" {
		t.Skip("test/cluster runs this on a node")
	}
	before := must.Get(os.Stat(socket))
	t.Cleanup(func() {
		after := must.Get(os.Stat(socket))
		must.Equal(t, "the running plugin's socket is the same", os.SameFile(before, after) && before.ModTime().Equal(after.ModTime()), true)
		must.Equal(t, "spares", strings.Join(spareNames("/"), " "), "")
		for _, pattern := range []string{filepath.Dir(socket) + "/.rehearsal*", "/run/systemd/system/kmsctl-*"} {
			must.Equal(t, pattern, len(must.Get(filepath.Glob(pattern))), 0)
		}
	})
	return key
}

// edited returns a file of the node with old and new texts exchanged in turn.
func edited(t *testing.T, path string, pairs ...string) PendingFile {
	text := must.ReadFile(t, path)
	must.Contain(t, text, pairs[0])
	return PendingFile{Path: path, Data: []byte(strings.NewReplacer(pairs...).Replace(text))}
}

// try rehearses files, and uses the key on socket.
func try(t *testing.T, socket string, files ...PendingFile) (Sample, error) {
	began := time.Now()
	r, err := Start(t.Context(), StagedNode{Tree: "/", Files: files, Sockets: []string{socket}})
	var sample Sample
	if err == nil {
		sample, err = r.Try(t.Context(), socket)
		must.Do(t, r.Close())
	}
	t.Logf("after %s: %v", time.Since(began).Round(100*time.Millisecond), err)
	return sample, err
}

func TestOnANodeAPod(t *testing.T) {
	key := onANode(t, realSocket)
	sample, err := try(t, realSocket, edited(t, realManifest, "- --key=", "- --key-id-suffix=next\n    - --key="))
	must.Do(t, err)
	must.Contain(t, sample.KeyID, key, "next")
	must.Do(t, Open(t.Context(), realSocket, sample))

	for _, c := range []struct{ old, new, cause string }{
		{"provider:v1", "provider:typo", "cannot pull the image registry.example.com/aws-encryption-provider:typo"},
		{"- /aws-encryption-provider", "- /opt/aws-encryption-provider", "no such file"},
		{"- --key=", "- --cache-sise=1\n    - --key=", "did you mean --cache-size"},
		{key, key[:len(key)-12] + "000000000000", "not found"},
		{"- --key=", "- --kek-file=/etc/kubernetes/keks\n    - --key=", "--kek-file"},
	} {
		_, err := try(t, realSocket, edited(t, realManifest, c.old, c.new))
		wantError(t, err, c.cause)
	}
}

func TestOnANodeANewFileAndAServerThatIsNotRoot(t *testing.T) {
	onANode(t, realSocket)
	server := edited(t, serverManifest, "\n  securityContext:\n", "\n  securityContext:\n    runAsUser: 1001\n    runAsGroup: 1002\n")
	_, err := try(t, realSocket, server)
	wantError(t, err, "kube-apiserver could not open", "user 1001", "--socket-group=1002")

	recipients := PendingFile{Path: "/etc/kms-new/recipients", Data: []byte(os.Getenv("REHEARSAL_NODE_RECIPIENT"))}
	sample, err := try(t, realSocket, server, recipients, edited(t, realManifest,
		"- --key=", "- --socket-group=1002\n    - --recovery-recipients-file="+recipients.Path+"\n    - --key=",
		"runAsUser: 0\n", "runAsUser: 0\n    supplementalGroups: [1002]\n",
		"volumeMounts:\n", "volumeMounts:\n    - {name: new, mountPath: /etc/kms-new, readOnly: true}\n",
		"volumes:\n", "volumes:\n  - {name: new, hostPath: {path: /etc/kms-new, type: Directory}}\n"))
	must.Do(t, err)
	must.Contain(t, sample.KeyID, "#")
}

func TestOnANodeAfterAKill(t *testing.T) {
	onANode(t, realSocket)
	if os.Getenv("REHEARSAL_VICTIM") != "" {
		must.Get(Start(t.Context(), StagedNode{Tree: "/"}))
		must.Do(t, must.Get(os.FindProcess(os.Getpid())).Kill())
	}
	victim := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "REHEARSAL_VICTIM=1")
	output, _ := victim.CombinedOutput()
	if left := Abandoned("/"); len(left) != 1 {
		t.Fatalf("the killed process left %q: %s", left, output)
	}
	must.Get(try(t, realSocket))
}

// The unit is the package's, with a folder of its own.
func TestOnANodeAUnit(t *testing.T) {
	const (
		socket      = "/run/kmsunit/socket.sock"
		unit        = "/etc/systemd/system/kms.service"
		environment = "/etc/default/aws-encryption-provider"
	)
	key := onANode(t, realSocket)
	service := edited(t, "/root/packaged.service", "RuntimeDirectory=kmsplugin", "RuntimeDirectory=kmsunit\nExecStartPre=/bin/rm -f "+socket)
	service.Path = unit
	flags := "ARGS=--health-port=127.0.0.1:18083 --listen=" + socket + " --key=" + key
	must.Get(try(t, socket, service, PendingFile{Path: environment, Data: []byte(flags)}))

	must.WriteFile(t, unit, service.Data)
	must.WriteFile(t, environment, flags)
	must.Get(run(t.Context(), "systemctl", "start", "kms.service"))
	t.Run("beside the running one", func(t *testing.T) {
		onANode(t, socket)
		sample, err := try(t, socket, PendingFile{Path: environment, Data: []byte(flags + " --key-id-suffix=next")})
		must.Do(t, err)
		must.Contain(t, sample.KeyID, "next")
		_, err = try(t, socket, edited(t, unit, "/usr/bin/aws", "/opt/aws"))
		wantError(t, err, "/opt/aws-encryption-provider", "No such file")
		_, err = try(t, socket, PendingFile{Path: unit + ".d/user.conf", Data: []byte("[Service]\nUser=nobody\n")})
		wantError(t, err, "permission denied")
	})
	must.Get(run(t.Context(), "systemctl", "stop", "kms.service"))
	must.Do(t, os.Remove(unit))
}
