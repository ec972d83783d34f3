package doctor

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

func mirrorTests(api *cluster.Options, node *deployment.Node, report *finding.Report) []test {
	var pods []*deployment.Pod
	for _, plugin := range node.Plugins {
		if plugin.Pod != nil && !slices.Contains(pods, plugin.Pod) {
			pods = append(pods, plugin.Pod)
		}
	}
	switch {
	case api == nil && len(pods) > 0:
		report.Notef("not checked: the mirror pods of the control-plane nodes; give --kubeconfig")
	case api != nil && len(pods) == 0:
		report.Notef("not checked: mirror pods, since no static pod runs the plugin here")
	case api != nil:
		return []test{{finding.MirrorPod, "the API server", func(ctx context.Context, report *finding.Report) { testMirrors(ctx, *api, pods, report) }}}
	}
	return nil
}

func testMirrors(ctx context.Context, api cluster.Options, pods []*deployment.Pod, report *finding.Report) {
	fail := func(what string, err error) {
		report.Add(finding.MirrorPod, finding.Error, yamlfile.Pos{}, "cannot "+what+": "+opener.Brief(err.Error()),
			"start the API server, or give a --kubeconfig whose user may list nodes and get pods")
	}
	c, err := cluster.Connect(ctx, api)
	var nodes []string
	if err == nil {
		nodes, err = c.ControlPlane(ctx)
	}
	if err != nil {
		fail("list the nodes", err)
		return
	}
	if len(nodes) == 0 {
		report.Add(finding.MirrorPod, finding.Error, yamlfile.Pos{}, "no node has a control-plane label, so no mirror pod was looked for",
			"give this cluster's --kubeconfig, or give its control-plane nodes the label "+cluster.ControlPlaneLabels[0])
	}
	for _, node := range nodes {
		for _, pod := range pods {
			name := pod.Name() + "-" + node
			mirror := new(corev1.Pod)
			switch err := c.Get(ctx, "/api/v1/namespaces/"+url.PathEscape(pod.Namespace())+"/pods/"+url.PathEscape(name), mirror); {
			case apierrors.IsNotFound(err):
				report.Add(finding.MirrorPod, finding.Error, pod.Pos(), fmt.Sprintf("node %s has no mirror pod %s/%s", node, pod.Namespace(), name),
					"put the manifest on that node; if it is there, lift the refusal that this shows: journalctl -u kubelet | grep -i 'mirror pod'")
			case err != nil:
				fail("get pod "+name, err)
				return
			default:
				judgeMirror(mirror, node, pod.Pos(), report)
			}
		}
	}
}

func judgeMirror(mirror *corev1.Pod, node string, at yamlfile.Pos, report *finding.Report) {
	for _, container := range mirror.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			report.Add(finding.MirrorPod, finding.Error, at, fmt.Sprintf("on node %s the container %s is not running: %s", node, container.Name, waiting.Reason),
				fmt.Sprintf("correct the image, mount or flag that the status of the pod %s/%s names, in that node's manifest", mirror.Namespace, mirror.Name))
			return
		}
	}
	report.Passf(finding.MirrorPod, "node %s has its mirror pod %s/%s", node, mirror.Namespace, mirror.Name)
}
