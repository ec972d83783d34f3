package releases

// JoinPreflightCheck fails `kubeadm join` before JoinAllowsManifests when the
// plugin's manifest is already in place. `kubeadm init` passes.
const JoinPreflightCheck = "DirAvailable--etc-kubernetes-manifests"

// KubeadmAPIServerUser is the user and group of kube-apiserver under the
// feature gate RootlessControlPlane.
const KubeadmAPIServerUser = "kubeadm-kas"

// KubeadmV1beta2 is the first release whose kubeadm reads the v1beta2 schema,
// the oldest that can ignore a preflight check.
var KubeadmV1beta2 = Release(15)

// KubeadmPatches is the first release whose configuration can name a folder of patches.
var KubeadmPatches = Release(22)

// LivenessPatchDir holds the one patch that kmsctl generate writes, which keeps
// the KMS checks out of kube-apiserver's liveness and startup probes.
const LivenessPatchDir = "/etc/kubernetes/kms/patches"

// LivenessPatchFile is the name of that patch.
const LivenessPatchFile = "kube-apiserver-liveness.yaml"

// The API groups of kubeadm's configuration and of a KubeadmControlPlane.
const (
	KubeadmGroup      = "kubeadm.k8s.io"
	ControlPlaneGroup = "controlplane.cluster.x-k8s.io"
)

// KubeadmSchema returns the apiVersion of the newest configuration that a
// release's kubeadm reads.
func KubeadmSchema(kubernetes Version) string {
	switch {
	case kubernetes.AtLeast(Release(31)):
		return KubeadmGroup + "/v1beta4"
	case kubernetes.AtLeast(Release(22)):
		return KubeadmGroup + "/v1beta3"
	case kubernetes.AtLeast(KubeadmV1beta2):
		return KubeadmGroup + "/v1beta2"
	default:
		return KubeadmGroup + "/v1beta1"
	}
}

// ExtraArgsIsList reports whether, under the apiVersion of a kubeadm
// configuration or a KubeadmControlPlane, extraArgs is a list of name and value.
// In the older schemas it is a map.
func ExtraArgsIsList(apiVersion string) bool {
	switch apiVersion {
	case KubeadmGroup + "/v1alpha3", KubeadmGroup + "/v1beta1", KubeadmGroup + "/v1beta2", KubeadmGroup + "/v1beta3",
		ControlPlaneGroup + "/v1alpha3", ControlPlaneGroup + "/v1alpha4", ControlPlaneGroup + "/v1beta1":
		return false
	}
	return true
}
