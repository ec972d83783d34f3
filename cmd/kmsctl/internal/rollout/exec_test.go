package rollout

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// TestMain lets this program be kmsctl on a node, whose file system is the folder $NODE_ROOT.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "rollout" {
		os.Exit(m.Run())
	}
	if err := (node.Host{Tree: nodefs.Tree(os.Getenv("NODE_ROOT"))}).Serve(context.Background(), os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
}

// execTo returns a node's folder, and an Exec whose command is a script that runs in it.
func execTo(t *testing.T, script, kmsctl string) (root string, e *Exec) {
	root = t.TempDir()
	file := must.WriteFile(t, filepath.Join(t.TempDir(), "ssh"), "export NODE_ROOT="+root+"; cd "+root+"\n"+script)
	if kmsctl == "" {
		kmsctl = must.Get(os.Executable())
	}
	return root, must.Get(NewExec("sh "+file+" {node}", kmsctl, time.Minute))
}

// removal is a job that needs no cluster, and the backup that it removes.
func removal(t *testing.T, root, change string) (request node.Request, backup string) {
	if runtime.GOOS != "linux" {
		t.Skip("a node runs Linux")
	}
	p := &plan.Plan{Changes: []string{change}, Stages: []plan.Stage{{}}}
	backup = filepath.Join(root, node.BackupDir(p))
	must.Do(t, os.MkdirAll(backup, 0o700))
	return node.Request{Action: node.RemoveBackup, Plan: p}, backup
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestEachFailureOfExecHasItsOwnCause(t *testing.T) {
	oldRelease := must.WriteFile(t, filepath.Join(t.TempDir(), "kmsctl"), "#!/bin/sh\necho 'json: unknown field' >&2; exit 2\n")
	must.Do(t, os.Chmod(oldRelease, 0o700))
	for name, c := range map[string]struct {
		script, kmsctl, want string
		mayMend              bool
	}{
		"refused":     {"echo 'ssh: connect to host cp1 port 22: Connection refused' >&2; exit 255", "", "Connection refused", true},
		"sudo":        {"echo 'sudo: a password is required' >&2; exit 1", "", "sudo: a password is required", true},
		"no script":   {"true", "", "must reach the node and run its standard input", true},
		"cut":         {"sh -s | head -n 1; exit 255", "", "ended before the answer", true},
		"dropped":     {"exec sleep 60", "", "as when packets are dropped", true},
		"no kmsctl":   {"sh -s", "/nowhere/kmsctl", "install it, name it with --node-kmsctl", false},
		"old release": {"sh -s", oldRelease, "needs this release", false},
	} {
		_, e := execTo(t, c.script, c.kmsctl)
		if name == "dropped" {
			e.quiet = 100 * time.Millisecond
		}
		_, err := e.Call(t.Context(), "cp1", node.Request{Action: node.Files})
		if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, ErrUnreachable) != c.mayMend || strings.Contains(err.Error(), "release") != (name == "old release") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAJobOutlivesItsConnectionAndRunsOnce(t *testing.T) {
	// The first login's whole process group is killed once the job waits for the node's lock.
	root, e := execTo(t, `test -e cut && exec sh -s
touch cut; cat >script; setsid sh script >output &
until grep -q earlier output; do sleep 0.05; done; kill -KILL -$!; cat output; exit 255`, "")
	request, backup := removal(t, root, "")
	request.ID = "one"
	lock := must.Get(os.Open(root))
	must.Do(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	if _, err := e.Call(t.Context(), "cp1", request); !errors.Is(err, ErrUnreachable) || !exists(backup) {
		t.Fatalf("got %v", err)
	}
	must.Do(t, lock.Close())
	for exists(backup) {
		must.Do(t, cluster.Sleep(t.Context(), 10*time.Millisecond))
	}

	must.Do(t, os.Mkdir(backup, 0o700))
	if answer, err := e.Call(t.Context(), "cp1", request); err != nil || answer.Error != "" || answer.Running || !exists(backup) {
		t.Errorf("the same request again gave %+v and %v, or was carried out again", answer, err)
	}
}

func TestALargePlanStaysWithinTheLimitOfSSM(t *testing.T) {
	root, e := execTo(t, "cat >script; wc -c <script >>sizes; sh script", "")
	bundle := make([]byte, 150_000)
	_, _ = rand.Read(bundle)
	var logins []int
	for range 2 {
		request, backup := removal(t, root, base64.StdEncoding.EncodeToString(bundle))
		if _, err := ask(t.Context(), e, "cp1", request, 0); err != nil || exists(backup) {
			t.Fatalf("the request was not carried out: %v", err)
		}
		logins = append(logins, len(strings.Fields(must.ReadFile(t, root, "sizes"))))
	}
	for size := range strings.FieldsSeq(must.ReadFile(t, root, "sizes")) {
		if must.Get(strconv.Atoi(size)) > 48_000 {
			t.Errorf("a script has %s bytes", size)
		}
	}
	must.Equal(t, "the logins for a plan that the node already has", logins[1]-logins[0], 1)
}

func TestFirstLoginsTakeTurns(t *testing.T) {
	root, e := execTo(t, "mkdir prompt || touch overprinted; sleep 0.2; rmdir prompt; sh -s", "")
	var wg sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		wg.Go(func() {
			if _, err := e.Call(t.Context(), name, node.Request{Action: node.Files}); err != nil {
				t.Error(err)
			}
		})
	}
	if wg.Wait(); exists(filepath.Join(root, "overprinted")) {
		t.Error("two first logins ran at once")
	}
}

func TestFilesLeaveANodeRedacted(t *testing.T) {
	const secret = "dGhpcyBpcyBhIGxvY2FsL2tleSsgb2YgMzIgYnl0ZXM="
	root, e := execTo(t, "sh -s", "")
	host := node.Host{Tree: nodefs.Tree(root)}
	must.Do(t, host.Write(plan.File{Path: "/etc/systemd/system/kube-apiserver.service"}, []byte("[Service]\nExecStart=/usr/bin/kube-apiserver --encryption-provider-config=/etc/enc.yaml\n")))
	must.Do(t, host.Write(plan.File{Path: "/etc/enc.yaml", Mode: "0640"}, []byte("apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n"+
		"resources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: one, secret: "+secret+"}]}}]}]\n")))
	files := must.Get(ask(t.Context(), e, "cp1", node.Request{Action: node.Files}, 0)).Files
	if len(files) != 2 || files[0].Path != "/etc/enc.yaml" || files[0].Mode != 0o640 || !files[0].Redacted || strings.Contains(string(files[0].Data), secret) || files[1].Redacted {
		t.Errorf("got %+v", files)
	}
}
