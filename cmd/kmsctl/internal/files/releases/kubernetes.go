package releases

import "strconv"

// The Kubernetes releases at which something changed.
var (
	// EncryptionConfigStable brought the kind EncryptionConfiguration and the
	// flag --encryption-provider-config.
	EncryptionConfigStable = Release(13)
	// EtcdFailoverFixed stopped checking every etcd member's certificate
	// against the name of the first endpoint.
	EtcdFailoverFixed = Version{1, 16, 3}
	// SeccompField brought securityContext.seccompProfile.
	SeccompField = Release(19)
	// RootlessControlPlane brought the kubeadm feature gate of that name.
	RootlessControlPlane = Release(22)
	// JoinAllowsManifests dropped the preflight check JoinPreflightCheck.
	JoinAllowsManifests = Release(23)
	// FlagUnderscores has a kube-apiserver that reads _ in a flag's name as -.
	FlagUnderscores = Release(23)
	// PodSecurityPolicyRemoved no longer has that API.
	PodSecurityPolicyRemoved = Release(25)
	// CustomResourcesEncrypted applies the EncryptionConfiguration to custom resources.
	CustomResourcesEncrypted = Release(26)
	// GroupWildcardsLapse no longer applies *.GROUP, which earlier releases did by accident.
	GroupWildcardsLapse = Release(26)
	// ResourceWildcards reads *.* and *.GROUP in a rule, and validates the names of resources.
	ResourceWildcards = Release(27)
	// KMSv2Usable speaks the KMS v2 protocol that the plugin serves.
	KMSv2Usable = Release(27)
	// KMSv1Disabled needs --feature-gates=KMSv1=true for a v1 provider. It is
	// also the release in which KMS v2 became stable.
	KMSv1Disabled = Release(29)
	// ReloadMetrics shows when kube-apiserver last reloaded its EncryptionConfiguration.
	ReloadMetrics = Release(29)
	// LivezIgnoresKMS no longer fails kube-apiserver's /livez when a plugin fails.
	LivezIgnoresKMS = Release(29)
	// StaticPodReferencesRefused has a kubelet that refuses a static pod that
	// names an API object.
	StaticPodReferencesRefused = Release(34)
)

// ManifestsDir is where the kubelet finds static pods under kops and kubeadm.
const ManifestsDir = "/etc/kubernetes/manifests"

// The priority class of a control-plane pod, and the priority that goes with it.
const (
	NodeCriticalClass    = "system-node-critical"
	NodeCriticalPriority = 2000001000
)

// KMSHealthChecks names kube-apiserver's health checks for up to that many kms
// providers: one for each, or one for all under KMS v2 or automatic reload.
func KMSHealthChecks(providers int) []string {
	checks := []string{"kms-providers"}
	for i := range providers {
		checks = append(checks, "kms-provider-"+strconv.Itoa(i))
	}
	return checks
}
