package planner

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
)

// ErrKopsNode says that the files are those of a node that kops owns, and would put back.
var ErrKopsNode = errors.New("these are the files of a node that kops owns; plan from the Cluster with 'kmsctl generate kops --from'")

// whatToName says which files a plan for a target is made from.
func whatToName(t render.Target) string {
	const getCluster = "give the output of 'kops get cluster --name CLUSTER -o yaml', and the EncryptionConfiguration if there is one"
	switch {
	case t.Kops && !t.Embeds:
		return ".tf files are not read, so " + getCluster
	case t.Kops:
		return getCluster
	case t.Name == render.ClusterAPI:
		return "give the KubeadmControlPlane, and each Secret that its files come from"
	case t.Unit:
		return "give the units, or kube-apiserver's manifest, at their paths on a node"
	}
	return "on a kubeadm node give --from /etc/kubernetes"
}

// targetFor returns the target that was asked for, or else the one that the files show.
func targetFor(now *current.Cluster, o Options) (t render.Target, err error) {
	if t = o.Target; t.Name == "" {
		if now.Installer == nil && now.Server != nil && path.Base(now.Server.Source.Path) == "kube-apiserver.manifest" && kopsWrote(now.Server.APIServer.Pod) {
			return t, ErrKopsNode
		}
		t = render.TargetNamed(targetShown(now, o))
	}
	if err := fits(t, now); err != nil {
		return t, err
	}
	if installer := now.Installer; installer != nil && installer.Installer == deployment.ClusterAPI {
		return t, editableControlPlane(installer)
	}
	return t, nil
}

// kopsWrote tells kops's manifest of kube-apiserver from an old kubespray's of the same name.
func kopsWrote(pod *deployment.Pod) bool {
	return pod != nil && strings.Contains(current.Text(pod.Node), releases.KopsMount(releases.Version{}))
}

func installerOf(now *current.Cluster) deployment.Installer {
	if now.Installer == nil {
		return deployment.Direct
	}
	return now.Installer.Installer
}

func targetShown(now *current.Cluster, o Options) string {
	server, plugin := now.APIServer(), now.Plugin()
	wantsUnit := o.Binary != "" || o.Image == "" && server != nil && server.Unit != nil
	switch installer := installerOf(now); {
	case installer == deployment.Kops:
		return "kops"
	case installer == deployment.ClusterAPI:
		return render.ClusterAPI
	case plugin != nil && plugin.Pod == nil, plugin == nil && wantsUnit:
		return "systemd"
	case installer == deployment.Kubeadm, server != nil && server.Pod != nil && current.WrittenByKubeadm(server.Pod):
		return "kubeadm"
	}
	return "pod"
}

// fits refuses a target that is not how today's cluster is installed.
func fits(t render.Target, now *current.Cluster) error {
	switch installer, plugin := installerOf(now), now.Plugin(); {
	case installer == deployment.Kops && !t.Kops:
		return errors.New(now.Installer.File() + " is a kops Cluster; use the target kops or terraform")
	case installer == deployment.ClusterAPI && t.Name != render.ClusterAPI:
		return errors.New(now.Installer.File() + " is a KubeadmControlPlane; use the target " + render.ClusterAPI)
	case installer == deployment.Kubeadm && t.Kops:
		return errors.New(now.Installer.File() + " is kubeadm's; use the target kubeadm")
	case t.Kops && t.Embeds && installer != deployment.Kops:
		return errors.New("no kops Cluster is among the files; " + whatToName(t))
	case t.Name == render.ClusterAPI && installer != deployment.ClusterAPI:
		return errors.New("no KubeadmControlPlane is among the files; add its manifest to --from")
	case plugin == nil:
	case plugin.Pod == nil && (!t.Unit || plugin.Source.File != nil):
		return errors.New(plugin.Pos.File + " runs the plugin as a service; use the target systemd, with a node's own files")
	case plugin.Pod != nil && t.Unit:
		return errors.New(plugin.Pos.File + " runs the plugin as a pod; use the target pod or kubeadm")
	case t.Embeds && (plugin.Source.File == nil || plugin.Source.File.Group != ""):
		return errors.New("the plugin's pod is not among the files of " + now.Installer.File() + " itself; first move it there")
	}
	return nil
}

// editableControlPlane refuses a KubeadmControlPlane in which an edit would not last, or not work.
func editableControlPlane(node *deployment.Node) error {
	const byClass = "change the class by hand, one stage at a time: plan from a copy of one cluster's KubeadmControlPlane without the label " + ownedLabel +
		", and for each stage put its files, extraArgs and extraVolumes in a new template or a patch of the class"
	switch document := node.Document(); {
	case document.Get("kind").Text() == "KubeadmControlPlaneTemplate":
		return fmt.Errorf("%s: a KubeadmControlPlaneTemplate is immutable, and may serve many clusters; %s", node.File(), byClass)
	case document.Get("metadata", "labels").Has(ownedLabel):
		return fmt.Errorf("%s: a ClusterClass owns this KubeadmControlPlane, and would put its files back; %s", node.File(), byClass)
	case node.Spec.Get("kubeadmConfigSpec", "format").Text() == "bottlerocket":
		return fmt.Errorf("%s: Bottlerocket keeps the control plane's files under /var/lib/kubeadm, and not where a plan's mounts would look for them; "+
			"on EKS Anywhere use the cluster's etcdEncryption field, and otherwise make the change by hand, with each hostPath under that folder", node.File())
	}
	return nil
}

const ownedLabel = "topology.cluster.x-k8s.io/owned"
