package planner

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

func (r *reader) readKMSAPI() {
	switch api := strings.ToLower(usertext.Tidy(r.options.KMSAPI)); {
	case api == "":
		r.KMSv2 = r.Kubernetes.AtLeast(releases.KMSv1Disabled)
	case api != "v1" && api != "v2":
		r.refuse("kms-api", fmt.Sprintf("%.80q is not a version of the KMS API", api), "give v1 or v2")
	case api == "v2" && r.Kubernetes.Before(releases.KMSv2Usable):
		r.refuse("kms-api", "KMS v2 needs Kubernetes "+releases.KMSv2Usable.Short(), "upgrade Kubernetes first")
	default:
		r.KMSv2 = api == "v2"
	}
}

func (r *reader) readVersions() {
	const flag = "kubernetes-version"
	r.ClusterAPI = cmp.Or(strings.TrimSpace(r.options.ClusterAPI), defaultClusterAPI)
	if r.Target.Name == render.ClusterAPI && r.ClusterAPI != "v1beta1" && r.ClusterAPI != "v1beta2" {
		r.refuse("cluster-api-version", fmt.Sprintf("%q is not an API version that can be written", r.ClusterAPI),
			"give v1beta1 (Cluster API 1.0 to 1.10) or v1beta2 (from 1.11)")
	}
	if r.Kubernetes = r.readVersion(flag, r.options.Kubernetes); r.Kubernetes.IsZero() {
		return
	}
	r.readKMSAPI()
	oldest := releases.EncryptionConfigStable
	if r.Target.Kubeadm {
		oldest = releases.KubeadmV1beta2
	}
	if r.Kubernetes.Before(oldest) {
		r.refuse(flag, r.Kubernetes.Short()+" is too old for "+r.Target.Name, "upgrade to "+oldest.Short()+" or later")
	}
	if r.PodSecurityPolicy && r.Kubernetes.AtLeast(releases.PodSecurityPolicyRemoved) {
		r.refuse("pod-security-policy", "Kubernetes "+r.Kubernetes.Short()+" has no such API",
			"remove the flag, and leave kube-system privileged or unlabelled for Pod Security Admission")
	}
	if r.Rootless && r.Target.Kubeadm && r.Kubernetes.Before(releases.RootlessControlPlane) {
		r.refuse("rootless", "kubeadm "+r.Kubernetes.Short()+" always runs kube-apiserver as root",
			"remove the flag, or upgrade to "+releases.RootlessControlPlane.Short())
	}

	oldestKops := releases.Release(r.Kubernetes.Minor)
	if r.Kops = oldestKops; r.options.Kops == "" {
		r.KopsAssumed = oldestKops.Before(releases.KopsControlPlaneRole) // nothing has changed since
		return
	}
	if r.Kops = r.readVersion("kops-version", r.options.Kops); !r.Kops.IsZero() && r.Kops.Before(oldestKops) {
		r.refuse("kops-version", "kops "+r.Kops.Short()+" cannot run Kubernetes "+r.Kubernetes.Short(), "give what 'kops version' prints")
	}
}

func (r *reader) readVersion(flag, text string) releases.Version {
	v, err := releases.ParseVersion(text)
	switch {
	case text == "":
		r.refuse(flag, "it is missing", "give the control plane's, such as 1.34.3")
	case err != nil || v.Major != 1:
		r.refuse(flag, fmt.Sprintf("%.80q is not a release", text), "write it as 1.34 or v1.34.3")
	default:
		return v
	}
	return releases.Version{}
}
