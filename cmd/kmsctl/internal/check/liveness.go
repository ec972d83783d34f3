package check

import (
	"cmp"
	"net/url"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// liveness finds a probe that makes the kubelet restart kube-apiserver when the plugin fails.
func (c *checker) liveness() {
	checks := c.kmsHealthChecks()
	if c.APIServer == nil || len(checks) == 0 {
		return
	}
	warn := func(at yamlfile.Node, when, fix string) {
		c.Add(finding.APIServerLiveness, finding.Warning, at.Pos(),
			when+"a failing plugin fails kube-apiserver's liveness probe, so in a KMS outage the kubelet restarts it and its cached keys are lost", fix)
	}
	old, ignoring := c.before(releases.LivezIgnoresKMS), releases.LivezIgnoresKMS.Short()
	judge := func(at yamlfile.Node) {
		probe, err := url.Parse(at.Text())
		if err != nil || probe.Path != "/healthz" && probe.Path != "/readyz" && (probe.Path != "/livez" || !old) {
			return
		}
		excluded := probe.Query()["exclude"]
		if slices.ContainsFunc(checks, func(check string) bool { return !slices.Contains(excluded, check) }) {
			warn(at, "", "set path: "+plan.Excluding(at.Text(), checks))
		}
	}
	switch c.Installer {
	case deployment.Kops:
		if kops := cmp.Or(c.kops, c.Kubernetes); old || !kops.IsZero() && kops.Before(releases.KopsLivez) {
			needed := "Kubernetes " + ignoring + " and kops " + releases.KopsLivez.Short()
			warn(c.Spec.Get("kubernetesVersion"), "without both "+needed+", ", "upgrade to "+needed+", since no field changes the probe; if you have, give --kops-version")
		}
	case deployment.Kubeadm, deployment.ClusterAPI:
		if old && !c.LivenessPatched {
			warn(c.Spec.Get("kubernetesVersion").Or(c.Spec.Get("version")), "before Kubernetes "+ignoring+", unless a patch excludes the KMS checks, ",
				"upgrade, or from Kubernetes "+releases.KubeadmPatches.Short()+" add the kubeadm patch that 'kmsctl generate' writes")
		}
		judge(c.LivenessPatch)
	case deployment.Direct:
		judge(c.APIServer.Container.Get("livenessProbe", "httpGet", "path"))
	}
}

// kmsHealthChecks names kube-apiserver's health checks for the providers.
func (c *checker) kmsHealthChecks() []string {
	providers, v1 := 0, false
	for _, config := range c.Configs {
		providers = max(providers, len(config.Rules.KMS()))
		v1 = v1 || slices.ContainsFunc(config.Rules.KMS(), func(p encconfig.Provider) bool { return p.Kind == encconfig.KMSv1 })
	}
	switch {
	case len(c.Configs) == 0 && len(c.plugins) > 0:
		return releases.KMSHealthChecks(1) // either may be the one
	case providers == 0:
		return nil
	case v1 && !c.reloads():
		return releases.KMSHealthChecks(providers)[1:]
	}
	return releases.KMSHealthChecks(0)
}
