package doctor

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

// cluster is the API that --kubeconfig names. It is nil without the flag.
type cluster struct{ api dynamic.Interface }

func openCluster(kubeconfig string) (*cluster, error) {
	settings, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	var api dynamic.Interface
	if err == nil {
		settings.WarningHandler, settings.QPS = rest.NoWarnings{}, -1
		api, err = dynamic.NewForConfig(settings)
	}
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig %s: %w; name one such as /etc/kubernetes/admin.conf", kubeconfig, err)
	}
	return &cluster{api}, nil
}

func (c *cluster) mirrorTests(node *deployment.Node, report *finding.Report) []test {
	var pods []*deployment.Pod
	for _, plugin := range node.Plugins {
		if plugin.Pod != nil && !slices.Contains(pods, plugin.Pod) {
			pods = append(pods, plugin.Pod)
		}
	}
	switch {
	case c == nil && len(pods) > 0:
		report.Notef("not checked: the mirror pods of the control-plane nodes; give --kubeconfig")
	case c != nil && len(pods) == 0:
		report.Notef("not checked: mirror pods, since no static pod runs the plugin here")
	case c != nil:
		return []test{{finding.MirrorPod, "the API server", func(ctx context.Context, report *finding.Report) { c.mirrors(ctx, pods, report) }}}
	}
	return nil
}

// controlPlaneLabels select the nodes that run kube-apiserver, under any installer and release.
var controlPlaneLabels = []string{
	"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "node-role.kubernetes.io/api-server", "kubernetes.io/role=master",
}

func (c *cluster) mirrors(ctx context.Context, pods []*deployment.Pod, report *finding.Report) {
	fail := func(what string, err error) {
		report.Add(finding.MirrorPod, finding.Error, yamlfile.Pos{}, "cannot "+what+": "+opener.Brief(err.Error()),
			"start the API server, or give a --kubeconfig whose user may list nodes and get pods")
	}
	var nodes []string
	for _, label := range controlPlaneLabels {
		list, err := c.api.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List(ctx, metav1.ListOptions{LabelSelector: label})
		if err != nil {
			fail("list the nodes", err)
			return
		}
		for _, node := range list.Items {
			nodes = append(nodes, node.GetName())
		}
	}
	if len(nodes) == 0 {
		report.Add(finding.MirrorPod, finding.Error, yamlfile.Pos{}, "no node has a control-plane label, so no mirror pod was looked for",
			"give this cluster's --kubeconfig, or give its control-plane nodes the label "+controlPlaneLabels[0])
	}
	slices.Sort(nodes)
	for _, node := range slices.Compact(nodes) {
		for _, pod := range pods {
			name := pod.Name() + "-" + node
			mirror, err := c.pod(ctx, pod.Namespace(), name)
			switch {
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

func (c *cluster) pod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	object, err := c.api.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	pod := new(corev1.Pod)
	return pod, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, pod)
}

func judgeMirror(mirror *corev1.Pod, node string, at yamlfile.Pos, report *finding.Report) {
	for _, container := range mirror.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			report.Add(finding.MirrorPod, finding.Error, at, fmt.Sprintf("on node %s the container %s is not running: %s", node, container.Name, waiting.Reason),
				fmt.Sprintf("correct the image, mount or flag that 'kubectl -n %s describe pod %s' names, in that node's manifest", mirror.Namespace, mirror.Name))
			return
		}
	}
	report.Passf(finding.MirrorPod, "node %s has its mirror pod %s/%s", node, mirror.Namespace, mirror.Name)
}
