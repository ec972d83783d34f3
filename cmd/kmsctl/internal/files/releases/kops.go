package releases

// The kops releases at which something changed. A kops release runs Kubernetes
// of its own minor or older, so a cluster's Kubernetes version is only a lower
// bound on its kops version.
var (
	// KopsAPIServerNodes brought instance groups that run only kube-apiserver.
	KopsAPIServerNodes = Release(21)
	// KopsNarrowMount stopped mounting all of /srv/kubernetes into kube-apiserver.
	KopsNarrowMount = Release(22)
	// KopsControlPlaneRole renamed the role Master to ControlPlane.
	KopsControlPlaneRole = Release(26)
	// KopsLivez moved kube-apiserver's liveness probe from /healthz, which a
	// failing plugin fails in every Kubernetes, to /livez.
	KopsLivez = Release(31)
)

// The roles of a kops file asset whose nodes run kube-apiserver.
const (
	KopsRoleMaster       = "Master"
	KopsRoleControlPlane = "ControlPlane"
	KopsRoleAPIServer    = "APIServer"
)

// KopsSocket is visible to kube-apiserver under every kops release. It has a
// folder of its own, to keep the apiserver's private keys out of the plugin's mount.
const KopsSocket = "/srv/kubernetes/kube-apiserver/kms/socket.sock"

// KopsMount returns the host folder that a kops release mounts into
// kube-apiserver, at the same path. No field of a Cluster mounts another.
func KopsMount(kops Version) string {
	if kops.Before(KopsNarrowMount) {
		return "/srv/kubernetes"
	}
	return "/srv/kubernetes/kube-apiserver"
}

// KopsEncryptionConfig returns where a kops release puts the encryptionconfig secret.
func KopsEncryptionConfig(kops Version) string {
	return KopsMount(kops) + "/encryptionconfig.yaml"
}
