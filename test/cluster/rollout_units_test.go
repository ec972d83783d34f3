//go:build e2e && linux

package cluster

import (
	"strings"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

// runAPIServersAsUnits is a Setup. It also leaves two drop-ins in each node's /root:
// one that repeats today's ExecStart, and one that makes kube-apiserver another user.
func runAPIServersAsUnits(t *testing.T, c *bed.Cluster) {
	for _, n := range c.Nodes() {
		n.Install("kube-apiserver", rig.KubeTool(t, "kube-apiserver", rig.Kubernetes))
		n.Install("aws-encryption-provider", bed.Program(t, "aws-encryption-provider"))
		n.Sh(`manifest=/etc/kubernetes/manifests/kube-apiserver.yaml
start="ExecStart=/usr/bin/kube-apiserver $(sed -n 's/^ *- --/--/p' $manifest | xargs)"
rm $manifest
chmod -R a+rX /etc/kubernetes/pki
mkdir /etc/systemd/system/kube-apiserver.service.d
printf '[Service]\n%s\nRestart=always\nTimeoutStopSec=10\n' "$start" >/etc/systemd/system/kube-apiserver.service
printf '[Service]\nExecStart=\n%s\n' "$start" >/root/override.conf
printf '[Service]\nUser=nobody\n' >/root/nobody.conf
systemctl daemon-reload
systemctl start kube-apiserver`)
	}
}

// TestRolloutJudgesRunningProcesses gives one node a kube-apiserver that is not
// what the plan was made from. That is refused if it is so before the rehearsal,
// and put back if it comes after.
func TestRolloutJudgesRunningProcesses(t *testing.T) {
	t.Parallel()
	const dropIns = "/etc/systemd/system/kube-apiserver.service.d"
	c := bed.Start(t, bed.Options{Kmsctl: true, NoPush: true, Setup: func(c *bed.Cluster) { runAPIServersAsUnits(t, c) }})
	cp1 := c.Node("cp1")
	planFromFirstNode(c, "systemd", "plan", "--key "+c.NewKey()+" --kubernetes-version "+rig.Kubernetes)
	traffic := c.StartTraffic()

	// The second leaves kube-apiserver running as that user, which the rehearsal then finds.
	for _, fault := range []struct{ dropIn, cause string }{
		{"override.conf", "without --encryption-provider-config"},
		{"nobody.conf", "it runs as user 65534"},
	} {
		var began, ended time.Time
		run := watchRollout(t, c, func(line string) bool {
			if strings.Contains(line, "cp1: starting the new plugin") {
				began = time.Now()
			} else if strings.Contains(line, "cp1: running --after-node") {
				ended = time.Now()
			}
			return false
		}, "plan", "--before-node", `ssh "$NODE" sudo cp /root/`+fault.dropIn+" "+dropIns, "--after-node", "true")
		// As another user, kube-apiserver may end before it is seen, since it cannot read its configuration either.
		run.want(t, 1, "cp1: going back, since kube-apiserver", "back at stage 0, and ready")
		if took := ended.Sub(began); took > time.Minute {
			t.Errorf("%s: cp1 was back after %s", fault.dropIn, took)
		}
		must.Equal(t, "what is left on cp1", cp1.Sh("find /var/lib/kmsctl /etc/kubernetes -path '*/kms*/*' -type f ! -name last-plan; pgrep -f ^/usr/bin/aws-encryption-provider || true"), "")
		must.Contain(t, c.Try("kubectl -n kube-system get configmap kmsctl-rollout").Stderr, "NotFound")

		server := cp1.Sh("pgrep kube-apiserver")
		watchRollout(t, c, nil, "plan").want(t, 2, "nothing was stopped", fault.cause)
		must.Equal(t, "cp1's kube-apiserver", cp1.Sh("pgrep kube-apiserver"), server)
		cp1.Sh("rm " + dropIns + "/*; systemctl daemon-reload")
	}
	report := traffic.Stop()
	report.WantNoLoss()
	report.WantNoFailure("cp2", "cp3")
}
