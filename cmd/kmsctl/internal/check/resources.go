package check

import (
	"fmt"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
)

// ignoredResources finds what an old kube-apiserver accepts and does not encrypt.
func (c *checker) ignoredResources(config *deployment.EncryptionConfig) {
	secretsCovered := len(config.Rules.For(encconfig.Secrets, c.Kubernetes)) > 0
	for _, rule := range config.Rules {
		exempts := len(rule.Providers) == 1 && rule.Providers[0].IsIdentity()
		for _, resource := range rule.Node.Get("resources").Items() {
			text := resource.Text()
			leavesSecrets := !secretsCovered && encconfig.Covers([]string{text}, encconfig.Secrets, encconfig.Newest)
			switch {
			case exempts && !leavesSecrets:
			case encconfig.IgnoresWildcard(text, c.Kubernetes):
				what := "the resources that no rule names"
				if leavesSecrets {
					what = "Secrets"
				}
				c.Add(finding.ResourceIgnored, finding.ErrorIf(leavesSecrets), resource.Pos(),
					fmt.Sprintf("in Kubernetes %s the wildcard %q matches nothing, so %s are written unencrypted", c.Kubernetes.Short(), text, what),
					"name each resource instead, starting with secrets, or upgrade Kubernetes first")
			case encconfig.IgnoresGroup(encconfig.ParseResource(text).Group, c.Kubernetes):
				c.Add(finding.ResourceIgnored, finding.Warning, resource.Pos(),
					fmt.Sprintf("before Kubernetes %s custom resources are written unencrypted, %s too", releases.CustomResourcesEncrypted.Short(), text),
					"upgrade Kubernetes, then run 'kmsctl migrate'; until then keep what is secret in Secrets")
			case strings.HasPrefix(text, "*.") && c.before(releases.GroupWildcardsLapse):
				c.Add(finding.ResourceIgnored, finding.Warning, resource.Pos(),
					fmt.Sprintf("the wildcard %q works by accident, and Kubernetes %s ignores it, so it cannot read what is stored", text, releases.GroupWildcardsLapse.Short()),
					"name each resource of that group instead, before the upgrade")
			}
		}
	}
}
