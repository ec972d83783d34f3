package check

import (
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
)

// KMS is called over HTTPS, so no other proxy variable applies to it.
var proxyVariables = []string{"HTTPS_PROXY", "https_proxy"}

func hasProxy(p *deployment.Process) bool {
	return slices.ContainsFunc(proxyVariables, func(name string) bool { return p.Env[name] != "" })
}

func hasSELinuxType(p *deployment.Process) bool {
	return p.Pod != nil && p.Pod.Security(p.Container, "seLinuxOptions", "type").Text() != ""
}

// environment finds what the node needs kube-apiserver to have, and the plugin lacks.
func (c *checker) environment(p *deployment.Plugin) {
	if c.APIServer == nil {
		return
	}
	extra := c.ClusterConfiguration().Get("apiServer", "extraEnvs")
	proxied := hasProxy(c.APIServer.Process) || c.Spec.Get("egressProxy", "httpProxy", "host").Text() != "" ||
		slices.ContainsFunc(proxyVariables, func(name string) bool { return extra.Find("name", name).Exists() })
	switch {
	case !proxied || hasProxy(p.Process):
	case p.Container.Has("envFrom") || p.Unit != nil && p.Unit.EnvironmentUnknown:
		c.Notef("%s: not checked: whether the plugin gets kube-apiserver's proxy, since its variables are filled in on the node", p.Pos)
	default:
		c.Add(finding.PluginEnvironment, finding.Warning, p.Pos, "kube-apiserver gets a proxy and the plugin does not, so it may not reach KMS",
			"give the plugin HTTPS_PROXY, and NO_PROXY with 169.254.169.254, as 'kmsctl generate --env' does; with a VPC endpoint for KMS it needs neither")
	}
	labelled := hasSELinuxType(c.APIServer.Process) || c.Spec.Get("containerd", "selinuxEnabled").True()
	if labelled && p.Pod != nil && !hasSELinuxType(p.Process) && !p.Pod.Security(p.Container, "privileged").True() {
		c.Add(finding.PluginEnvironment, finding.Warning, p.Pos,
			"kube-apiserver gets an SELinux label and the plugin does not, so it may be refused its socket in the host's folder",
			"set spec.securityContext.seLinuxOptions: {type: spc_t, level: s0}, as 'kmsctl generate --selinux' does")
	}
}
