//go:build e2e && linux

package cluster

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

// TestRehearsal runs the tests of package rehearse that need a kubelet and systemd.
func TestRehearsal(t *testing.T) {
	t.Parallel()
	tests := filepath.Join(t.TempDir(), "rehearse.test")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-tags=e2e", "-o", tests, "./cmd/kmsctl/internal/rehearse")
	build.Dir, build.Env = rig.Root(t), append(build.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	c := bed.Start(t, bed.Options{Nodes: 1, Setup: bed.Encrypted})
	node := c.Node("cp1")
	node.Install("rehearse.test", tests)
	node.Install("aws-encryption-provider", bed.Program(t, "aws-encryption-provider"))
	node.WriteFile("/root/packaged.service", must.ReadFile(t, rig.Root(t), "packaging/systemd/aws-encryption-provider.service"))
	_, recipients := storagetest.KeyPair(t)

	traffic := c.StartTraffic()
	output := node.Sh("REHEARSAL_NODE_KEY=" + c.Key + " REHEARSAL_NODE_RECIPIENT=" + must.ReadFile(t, recipients) + " rehearse.test -test.v -test.run=OnANode")
	traffic.Stop().WantNoFailure("cp1")
	must.Equal(t, "tests that ran", strings.Count(output, "\n--- PASS"), 4)
	must.Equal(t, "mirror pods of spares", strings.Contains(c.Sh("kubectl get pods --all-namespaces"), "rehearsal"), false)
}

func TestDoctorOnEveryNode(t *testing.T) {
	t.Parallel()
	c := bed.Start(t, bed.Options{Setup: bed.Encrypted})
	doctor := func(code int, flags string, texts ...string) {
		t.Helper()
		result := c.Try("kmsctl doctor --node-image " + flags)
		must.Equal(t, "the exit status", result.Code, code)
		must.Contain(t, result.Stdout+result.Stderr, texts...)
	}
	c.Sh("kubectl create secret generic new --from-literal=a=b")
	c.Node("cp3").WriteFile("/var/lib/kmsctl/backup-0123/etcd.db", "")
	doctor(0, bed.KmsctlImage, "3 of 3 nodes passed", "== cp2", "KMS opens the", "user 0 may open", "rm -r /var/lib/kmsctl/backup-0123")

	t.Log("one node has a second plugin, which is down and has a wrong key")
	c.Node("cp2").WriteFile("/etc/systemd/system/kms.service", "[Service]\nExecStart=/usr/bin/aws-encryption-provider --listen=/run/other.sock --health-port=0 --key=alias/typo --region="+bed.Region+"\n")
	doctor(1, bed.KmsctlImage, "2 of 3 nodes passed", "alias/typo", "there are errors on cp2")
	doctor(2, bed.KmsctlImage+"-typo", "0 of 3 nodes passed", bed.KmsctlImage+"-typo")
}
