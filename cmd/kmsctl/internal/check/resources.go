package check

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// builtInGroups are the API groups with a dot that kube-apiserver itself served before 1.26.
var builtInGroups = []string{
	"admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io", "auditregistration.k8s.io",
	"certificates.k8s.io", "coordination.k8s.io", "discovery.k8s.io", "events.k8s.io", "flowcontrol.apiserver.k8s.io",
	"internal.apiserver.k8s.io", "networking.k8s.io", "node.k8s.io", "rbac.authorization.k8s.io", "scheduling.k8s.io",
	"settings.k8s.io", "storage.k8s.io",
}

func matchesSecrets(resource string) bool {
	return slices.Contains([]string{"secrets", "secrets.", "*.", "*.*"}, resource)
}

// ignoresWildcard reports whether a resource is a wildcard that matches nothing in this release.
func (c *checker) ignoresWildcard(resource string) bool {
	return c.before(releases.ResourceWildcards) && (resource == "*.*" || strings.HasPrefix(resource, "*.") && c.from(releases.GroupWildcardsLapse))
}

func (c *checker) coversSecrets(resource string) bool {
	return matchesSecrets(resource) && !c.ignoresWildcard(resource)
}

// maskedRules finds what an earlier rule's wildcard hides. kube-apiserver
// refuses that after its validation, while it builds the transformers.
func (c *checker) maskedRules(config *deployment.EncryptionConfig) {
	earlier := map[string]bool{}
	for _, rule := range config.Get("resources").Items() {
		for _, resource := range rule.Get("resources").Items() {
			for _, wildcard := range []string{"*.*", "*." + schema.ParseGroupResource(resource.Text()).Group} {
				if earlier[wildcard] {
					c.refusedFrom(releases.ResourceWildcards, resource, fmt.Sprintf("%q is masked by %q in an earlier rule", resource.Text(), wildcard),
						"put the rule with the wildcard last")
					break
				}
			}
		}
		for _, resource := range rule.Get("resources").Texts() {
			earlier[resource] = true
		}
	}
}

// ignoredResources finds what an old kube-apiserver accepts and does not encrypt.
func (c *checker) ignoredResources(config *deployment.EncryptionConfig) {
	rules := config.Get("resources").Items()
	secretsCovered := slices.ContainsFunc(rules, func(rule yamlfile.Node) bool {
		return slices.ContainsFunc(rule.Get("resources").Texts(), c.coversSecrets)
	})
	for _, rule := range rules {
		providers := rule.Get("providers").Items()
		exempts := len(providers) == 1 && providers[0].Has("identity")
		for _, resource := range rule.Get("resources").Items() {
			text := resource.Text()
			group, leavesSecrets := schema.ParseGroupResource(text).Group, matchesSecrets(text) && !secretsCovered
			switch {
			case exempts && !leavesSecrets:
			case c.ignoresWildcard(text):
				what := "the resources that no rule names"
				if leavesSecrets {
					what = "Secrets"
				}
				c.Add(finding.ResourceIgnored, finding.ErrorIf(leavesSecrets), resource.Pos(),
					fmt.Sprintf("in Kubernetes %s the wildcard %q matches nothing, so %s are written unencrypted", c.Kubernetes.Short(), text, what),
					"name each resource instead, starting with secrets, or upgrade Kubernetes first")
			case strings.Contains(group, ".") && !slices.Contains(builtInGroups, group) && c.before(releases.CustomResourcesEncrypted):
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
