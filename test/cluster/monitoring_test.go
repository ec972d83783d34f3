//go:build e2e && linux

package cluster

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

// monitoringCommand returns the line of docs/monitoring.md that holds text, with its variables set.
func monitoringCommand(t *testing.T, c *bed.Cluster, text string) string {
	line := regexp.MustCompile(`(?m)^(kmsctl|kubectl) .*` + regexp.QuoteMeta(text) + `.*$`).FindString(must.ReadFile(t, rig.Root(t), "docs", "monitoring.md"))
	if line == "" {
		t.Fatalf("docs/monitoring.md has no command with %q", text)
	}
	return fmt.Sprintf("CONTEXT=$(kubectl config current-context) KEY_ARN=%s KMSCTL_IMAGE=%s\n%s", c.Key, bed.KmsctlImage, line)
}

// TestMonitoring runs the commands of docs/monitoring.md.
func TestMonitoring(t *testing.T) {
	t.Parallel()
	c := bed.Start(t, bed.Options{Setup: func(c *bed.Cluster) {
		c.Key = c.NewKey()
		c.Encrypt("--key", c.Key, "--track-key-material")
	}})
	auditFinishesARotation(t, c)
	statusThroughPods(t, c)
}

func statusThroughPods(t *testing.T, c *bed.Cluster) {
	for _, n := range c.Nodes() {
		n.StopSSH()
		n.DropFromWorkstation(6443)
	}
	c.Node("cp3").WriteFile("/var/lib/kmsctl/backup-20260101T000000Z/etcd.db", "plaintext")
	proof := monitoringCommand(t, c, "--node-image")
	screen := c.Sh(proof)
	t.Log("\n" + screen)
	must.Contain(t, screen, "\nPROVEN", "yes (3 API servers)", "backup-20260101T000000Z on cp3")
	if strings.Contains(screen, bed.Endpoint) {
		t.Error("a server was found only by luck at the load balancer")
	}

	c.Node("cp2").WriteFile("/etc/systemd/system/kms.service",
		"[Service]\nExecStart=/usr/bin/aws-encryption-provider --key="+c.Key+" --previous-encryption-context=a=b\n")
	c.Node("cp1").Etcdctl("put", rig.SecretKey("plain"), `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"plain","namespace":"default"}}`)
	result := c.Try(proof + " --servers 127.0.0.1:1")
	must.Equal(t, "exit status", result.Code, 1)
	must.Contain(t, result.Stdout, "NOT PROVEN", "stored in plaintext", "cp2:/etc/systemd/system/kms.service", "connection refused")
	c.Await("the pods to go", "test -z \"$(kubectl -n kube-system get jobs --output name | grep -v kmsctl-audit)\"")
}

func auditFinishesARotation(t *testing.T, c *bed.Cluster) {
	c.Sh(monitoringCommand(t, c, "--rewrite"))
	if applied := c.Try(monitoringCommand(t, c, "apply -f")); applied.Code != 0 || applied.Stderr != "" {
		t.Fatalf("kubectl apply says: %s", applied.Stderr)
	}
	runAudit := func() string {
		job := strings.Fields(c.Sh(monitoringCommand(t, c, "create job")))[0]
		return c.Sh(fmt.Sprintf("kubectl -n kube-system wait --for=condition=Complete --timeout=3m %s || true; kubectl -n kube-system logs %[1]s", job))
	}
	must.Contain(t, runAudit(), "\nPROVEN", "no object is stale")

	material := regexp.MustCompile(`material=\w+`)
	old := material.FindString(c.Stored(rig.SecretKey("old")))
	hash := regexp.MustCompile(`sha256:\w+`).FindString(c.Sh("kmsctl status -o json"))
	c.KMS.Rotate(c.Key)
	c.Await("every API server to have the new key id", "kmsctl status -o json > status.json && ! grep -A1 keyIDHashes status.json | grep "+hash)
	log := runAudit()
	t.Log("\n" + log)
	must.Contain(t, log, "\nPROVEN")
	if stored := c.Node("cp1").Etcdctl("get", "--prefix", "/registry/secrets/"); old == "" || strings.Contains(stored, old) || !material.MatchString(stored) {
		t.Errorf("some Secret is still under %q", old)
	}
	must.Contain(t, c.Sh("kubectl get secret old --template '{{.data.password | base64decode}}'"), bed.OldPassword)
	must.Contain(t, c.Sh("kmsctl status"), "Audit        passed")
}
