//go:build e2e && linux

// Package cluster tests the product on real kubeadm control planes.
package cluster

import (
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

// TestBed checks that the faults are real, and that the traffic notices them.
func TestBed(t *testing.T) {
	t.Parallel()
	c := bed.Start(t, bed.Options{})
	cp1, cp2 := c.Node("cp1"), c.Node("cp2")
	traffic := c.StartTraffic()

	must.Equal(t, "the user behind sudo", c.Sh("echo whoami | "+strings.Replace(bed.Exec, "{node}", "cp1", 1)), "root")
	must.Equal(t, "logins", cp1.Logins(), 1)
	must.Contain(t, c.Stored("/registry/secrets/default/old"), bed.OldPassword)
	cp1.Sh("findmnt --noheadings --output OPTIONS /proc/sys | grep ^ro; findmnt --noheadings --output OPTIONS /sys | grep ^ro")

	c.WriteFile("job.yaml", `{apiVersion: batch/v1, kind: Job, metadata: {name: version}, spec: {template: {spec: {
  nodeName: cp2, hostNetwork: true, hostPID: true, restartPolicy: Never,
  containers: [{name: kmsctl, image: "`+bed.KmsctlImage+`", args: [--version], securityContext: {privileged: true}}]}}}}`)
	c.Sh("kubectl create -f job.yaml; kubectl wait --for=condition=Complete --timeout=3m job/version")
	must.Equal(t, "the Job's log", c.Sh("kubectl logs job/version"), c.Sh("kmsctl --version"))
	must.Contain(t, c.Sh("kubectl -n kube-system exec etcd-cp2 -- etcd --version"), "etcd Version")

	const ssh = "ssh -o ConnectTimeout=3 cp1 true"
	restore := cp1.DropFromWorkstation(22)
	must.Contain(t, c.Try(ssh).Stderr, "timed out")
	restore()
	cp1.StopSSH()
	must.Contain(t, c.Try(ssh).Stderr, "refused")
	traffic.Stop().WantNoFailure("cp1", "cp2", "cp3")

	traffic = c.StartTraffic()
	restore = cp2.DropPackets()
	if cp2.Ready() == nil {
		t.Error("cp2 answers while its packets are dropped")
	}
	restore()
	cp2.Reboot()
	fourth := c.NewNode()
	fourth.Join()
	cp1.Remove()
	must.Equal(t, "nodes", strings.Join(strings.Fields(c.Sh("kubectl get nodes --output name")), " "), "node/cp2 node/cp3 node/cp4")
	must.Equal(t, "members of etcd", strings.Count(fourth.Etcdctl("member", "list"), "started"), 3)
	report := traffic.Stop()
	report.WantNoLoss()
	if len(report.Nodes["cp2"].Failures) == 0 || report.Nodes["cp4"].Writes == 0 {
		t.Errorf("the traffic missed the faults of cp2, or the arrival of cp4: %v", report)
	}

	c.Sh("kubectl delete secret old")
	must.Equal(t, "nodes that miss a deleted Secret", len(traffic.Stop().Lost), 3)
}
