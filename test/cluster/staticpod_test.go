//go:build e2e && linux

package cluster

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

// probeMetrics are the kubelet's counts of its probes.
func probeMetrics(n *bed.Node) string {
	return "kubectl get --raw /api/v1/nodes/" + n.Name + "/proxy/metrics/probes"
}

func awaitLiveness(n *bed.Node, pod string) {
	n.Await(pod+" to pass a liveness probe",
		probeMetrics(n)+` | grep '^prober_probe_total.*pod="`+pod+"-"+n.Name+`".*probe_type="Liveness",result="successful"'`)
}

func restartsOf(n *bed.Node, pod string) int {
	return must.Get(strconv.Atoi(n.Sh("kubectl --namespace kube-system get pod " + pod + "-" + n.Name +
		" --output 'jsonpath={.status.containerStatuses[0].restartCount}'")))
}

// TestOutageUnderAKubelet runs the image from the generated manifest, and from
// each shape of the upstream plugin's. An outage of KMS restarts none of them.
func TestOutageUnderAKubelet(t *testing.T) {
	t.Parallel()
	// kube-apiserver asks a plugin for its status once a minute.
	const outage = 90 * time.Second
	survivors := []string{"aws-encryption-provider", "kube-apiserver"}
	var casualties []string
	c := bed.Start(t, bed.Options{Nodes: 1, Setup: func(c *bed.Cluster) {
		bed.Encrypted(c)
		port := 8083
		add := func(name, file string, edits ...string) string {
			port++
			edits = append(edits, "name: aws-encryption-provider", "name: "+name, "socket.sock", name+".sock", "8083", strconv.Itoa(port))
			c.WriteOnNodes("/etc/kubernetes/manifests/"+name+".yaml", oldManifest(t, c, file, edits...))
			return name
		}
		survivors = append(survivors,
			add("one-dash", "old-manifest.yaml"),
			add("other-path", "old-manifest.yaml", "- /aws-", "- /usr/bin/aws-"),
			add("args-alone", "args-manifest.yaml"),
			add("path-in-args", "args-manifest.yaml", "args:\n", "args:\n    - /aws-encryption-provider\n"))
		// These show that the outage is real, and that this kubelet would restart a pod for it.
		casualties = append(casualties, add("live-on-readyz", "args-manifest.yaml", "/healthz", "/readyz"))
		if peer := rig.Peer(t); peer != "" {
			pushPeer(c, peer)
			casualties = append(casualties, add("upstream", "args-manifest.yaml", "IMAGE", peerImage))
		}
	}})
	n := c.Node("cp1")
	restarts := map[string]int{}
	for _, pod := range slices.Concat(survivors, casualties) {
		awaitLiveness(n, pod)
		n.Await("the mirror pod of "+pod, "kubectl --namespace kube-system get pod "+pod+"-cp1 | grep Running")
		restarts[pod] = restartsOf(n, pod)
	}
	must.Contain(t, n.Sh("kubectl --namespace kube-system get pod aws-encryption-provider-cp1 --output 'jsonpath={.spec.priorityClassName}'"), "system-node-critical")

	traffic := c.StartTraffic()
	end := c.KMS.Inject(kmsemu.Fault{Hang: true})
	time.Sleep(outage)
	for _, pod := range casualties {
		n.Await(pod+" to restart", fmt.Sprintf("(( $(kubectl --namespace kube-system get pod %s-cp1 --no-headers | awk '{print $4}') > %d ))", pod, restarts[pod]))
	}
	for _, pod := range survivors {
		must.Equal(t, "the restarts of "+pod, restartsOf(n, pod), restarts[pod])
	}
	must.Do(t, n.Ready())
	traffic.Stop().WantNoFailure("cp1")

	end()
	n.Reboot()
	traffic.Stop().WantNoLoss()
}

// TestKopsFiles runs the files for kops beside a kube-apiserver that, as there,
// mounts only one folder.
func TestKopsFiles(t *testing.T) {
	t.Parallel()
	for api, release := range map[string]string{"v1": "1.22.4", "v2": rig.Kubernetes} {
		t.Run(api, func(t *testing.T) {
			t.Parallel()
			c := bed.Start(t, bed.Options{Nodes: 1, Setup: func(c *bed.Cluster) {
				c.Sh(strings.Join([]string{
					"kmsctl generate kops --out kops --key", c.NewKey(), "--image", bed.Image, "--kubernetes-version", release, "--kops-version", release,
				}, " "))
				var cluster struct {
					Spec struct {
						FileAssets []struct{ Path, Content string }
					}
				}
				must.Do(t, yaml.Unmarshal([]byte(must.ReadFile(t, c.Home, "kops/cluster.yaml")), &cluster))
				for _, asset := range cluster.Spec.FileAssets {
					c.WriteOnNodes(asset.Path, asset.Content)
				}
				c.WriteOnNodes("/srv/kubernetes/kube-apiserver/encryptionconfig.yaml", must.ReadFile(t, c.Home, "kops/encryption-config.yaml"))
				c.ConfigureAPIServer(must.ReadFile(t, "testdata/kops-apiserver.yaml"))
			}})
			must.Contain(t, c.Stored("/registry/secrets/default/old"), "k8s:enc:kms:"+api+":")
			awaitLiveness(c.Node("cp1"), "aws-encryption-provider")
			c.Reboot()
			c.StartTraffic().Stop().WantNoHarm()
		})
	}
}
