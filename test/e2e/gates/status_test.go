//go:build e2e

package gates_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// wantStatusScreen needs servers that have both written.
func (c *cluster) wantStatusScreen() {
	t, viewer := c.t, c.status("kmsctl-status")
	want(t, 0, viewer, "Agreement    yes", "right: unknown, with the hash", "plugin     unknown", "Stored       unknown", "none has finished")
	want(t, 0, c.statusProof("kmsctl-status"), "\nPROVEN", "does not cover", "kmsctl doctor")
	snapshot := c.etcd.Snapshot()
	want(t, 1, c.status("admin", "--require-key", c.key, "--snapshot", snapshot), "In the file", "a snapshot does not show what is stored now")
	want(t, 0, c.status("admin", "--resources=*.scheduling.k8s.io", "--snapshot", snapshot), "2 priorityclasses with identity (plaintext)")
	want(t, 1, c.status("admin", "--require-key", c.key), "what is stored is unknown")
	want(t, 1, c.statusProof("kmsctl-migrate"), "could not be listed", "unknown whether a plugin has a previous", "unknown whether this etcd is that of")

	root := t.TempDir()
	must.Do(t, os.MkdirAll(filepath.Join(root, "var/lib/kmsctl/backup-20260101"), 0o700))
	must.Do(t, os.Link(snapshot, filepath.Join(root, "var/lib/kmsctl/backup-20260101/etcd.db")))
	want(t, 0, c.statusProof("kmsctl-status", "--root", root), "Backup left", "/var/lib/kmsctl/backup-20260101", "plaintext Secrets")

	const pods = "/api/v1/namespaces/kube-system/pods"
	c.send(http.MethodPost, pods, `{"metadata":{"name":"kms-a","annotations":{"kubernetes.io/config.mirror":"x"}},"spec":{"nodeName":"a","containers":[
		{"name":"kms","image":"registry.example.com/kms:v7","command":["/kms","--key=%s","--format","envelope","--role-external-id=hush","--x=\u001b[2J"]}]}}`, c.key)
	c.send(http.MethodPatch, pods+"/kms-a/status", `{"status":{"hostIP":"127.0.0.1","hostIPs":[{"ip":"127.0.0.1"}]}}`)
	c.finishAudit("old", 50*time.Hour, `"succeeded":1,"completionTime":%[1]q,"conditions":[
		{"type":"SuccessCriteriaMet","status":"True"},{"type":"Complete","status":"True","lastTransitionTime":%[1]q}]`)
	screen := want(t, 0, viewer, "right: "+c.keyID, "registry.example.com/kms:v7", "--format envelope", "as above", "passed 2d2h ago, and is OVERDUE, for "+c.key)
	t.Log("\n" + screen)
	if strings.Contains(screen, "hush") || strings.Contains(screen, "\x1b") || strings.Count(screen, "\n") > 24 {
		t.Errorf("the screen shows an external id or a control character, or is too long:\n%s", screen)
	}

	c.finishAudit("new", time.Hour, `"conditions":[{"type":"FailureTarget","status":"True"},{"type":"Failed","status":"True","lastTransitionTime":%[1]q}]`)
	var report struct {
		Agree   bool
		Servers []struct {
			KeyIDs  map[string]string
			Plugins []struct{ Image string }
		}
		Stored struct{ Groups []struct{ Count int } }
		Audit  struct {
			Job        string
			Passed     bool
			AgeSeconds int
		}
	}
	text := want(t, 0, c.status("kmsctl-status", "-o", "json", "--snapshot", snapshot))
	must.Do(t, json.Unmarshal([]byte(text), &report))
	if !report.Agree || len(report.Servers) != 2 || report.Servers[1].KeyIDs["right"] != c.keyID || len(report.Servers[1].Plugins) != 1 ||
		fmt.Sprint(report.Stored.Groups) != "[{10}]" || report.Audit.Job != "new" || report.Audit.Passed || report.Audit.AgeSeconds < 3600 {
		t.Errorf("the report is wrong:\n%s", text)
	}

	// Another cluster differs in nothing but the UID of kube-system, and its servers' leases.
	other, values := rig.StartEtcd(t), c.etcd.List("/registry/")
	uid := c.kubectl("", "get", "namespace", "kube-system", "-o", "jsonpath={.metadata.uid}")
	const system = "/registry/namespaces/kube-system"
	values[system] = bytes.ReplaceAll(values[system], []byte(uid), bytes.Repeat([]byte("0"), len(uid)))
	maps.DeleteFunc(values, func(key string, _ []byte) bool { return strings.HasPrefix(key, "/registry/leases/") })
	other.Put(values)
	want(t, 1, c.status("kmsctl-status", "--require-key", c.key, "--etcd-endpoints", other.URL), "what is stored is unknown")
	other.Kill()
}

// finishAudit does what the controllers would: it makes a Job of the CronJob, and ends it.
func (c *cluster) finishAudit(name string, ago time.Duration, status string) {
	c.kubectl("", "-n", "kube-system", "create", "job", name, "--from=cronjob/kmsctl-audit")
	c.send(http.MethodPatch, "/apis/batch/v1/namespaces/kube-system/jobs/"+name+"/status",
		`{"status":{"startTime":%[1]q,`+status+`}}`, time.Now().Add(-ago).UTC().Format(time.RFC3339))
}

func (c *cluster) send(method, path, format string, values ...any) {
	c.t.Helper()
	_, err := c.first.Do(method, path, fmt.Appendf(nil, format, values...))
	must.Do(c.t, err)
}

func (c *cluster) exitsWith(code int, cmd rig.Command) error {
	if result := cmd.Run(c.t); result.Code != code {
		return fmt.Errorf("exit status %d: %s%s", result.Code, result.Stdout, result.Stderr)
	}
	return nil
}
