package encconfig

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
)

// Resource is a resource with its API group, which is empty for the core group.
type Resource = schema.GroupResource

// Secrets is the resource that matters most.
var Secrets = Resource{Resource: "secrets"}

// Newest stands for the current releases. An unknown release is taken to be one of them.
var Newest releases.Version

const wildcard = "*"

var everything = Resource{Group: wildcard, Resource: wildcard}

// ParseResource reads an entry of a rule's resources, such as secrets, deployments.apps or *.apps.
func ParseResource(entry string) Resource { return schema.ParseGroupResource(entry) }

// Entry is the inverse of ParseResource.
func Entry(resource Resource) string {
	if resource == (Resource{Resource: wildcard}) {
		return "*."
	}
	return resource.String()
}

func before(release, other releases.Version) bool { return !release.IsZero() && release.Before(other) }

// groupsBeforeCustom are the API groups with a dot that kube-apiserver itself
// served in the releases that did not encrypt custom resources.
var groupsBeforeCustom = []string{
	"admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io", "auditregistration.k8s.io",
	"certificates.k8s.io", "coordination.k8s.io", "discovery.k8s.io", "events.k8s.io", "flowcontrol.apiserver.k8s.io",
	"internal.apiserver.k8s.io", "networking.k8s.io", "node.k8s.io", "rbac.authorization.k8s.io", "scheduling.k8s.io",
	"settings.k8s.io", "storage.k8s.io",
}

// IgnoresWildcard reports whether an entry is a wildcard that a release accepts
// and does not apply: *.* before 1.27, and in 1.26 *.GROUP too.
func IgnoresWildcard(entry string, release releases.Version) bool {
	named := ParseResource(entry)
	return named.Resource == wildcard && before(release, releases.ResourceWildcards) &&
		(named == everything || release.AtLeast(releases.GroupWildcardsLapse))
}

// IgnoresGroup reports whether a release stores an API group unencrypted
// whatever the rules say, as those before 1.26 do with custom resources.
func IgnoresGroup(group string, release releases.Version) bool {
	return before(release, releases.CustomResourcesEncrypted) && strings.Contains(group, ".") && !slices.Contains(groupsBeforeCustom, group)
}

// The ways in which an entry matches a resource, from the loosest.
const (
	noMatch = iota
	byEverything
	byGroup
	byName
)

func closeness(entry string, resource Resource, release releases.Version) int {
	if IgnoresWildcard(entry, release) || IgnoresGroup(resource.Group, release) {
		return noMatch
	}
	switch ParseResource(entry) {
	case everything:
		return byEverything
	case Resource{Group: resource.Group, Resource: wildcard}:
		return byGroup
	case resource:
		return byName
	}
	return noMatch
}

// Covers reports whether one of a rule's entries matches a resource. Another rule may match it more closely.
func Covers(entries []string, resource Resource, release releases.Version) bool {
	return slices.ContainsFunc(entries, func(entry string) bool { return closeness(entry, resource, release) != noMatch })
}

// For returns the positions of the rules that apply to a resource. Rules that
// name it add up, and a wildcard counts only if nothing closer does.
func (rules Rules) For(resource Resource, release releases.Version) []int {
	var positions []int
	closest := byEverything
	for i, rule := range rules {
		match := noMatch
		for _, entry := range rule.Resources {
			match = max(match, closeness(entry, resource, release))
		}
		if match > closest {
			positions, closest = nil, match
		}
		if match == closest {
			positions = append(positions, i)
		}
	}
	return positions
}

// Writing returns the position of the rule whose first provider writes a resource, or -1.
func (rules Rules) Writing(resource Resource, release releases.Version) int {
	if positions := rules.For(resource, release); len(positions) > 0 {
		return positions[0]
	}
	return -1
}

// MayCover reports whether a rule matches a resource of this name in some API group.
func (rules Rules) MayCover(name string) bool {
	return slices.ContainsFunc(Classes(rules), func(class Resource) bool {
		return len(rules.For(Resource{Group: class.Group, Resource: name}, Newest)) > 0
	})
}

// ProvidersFor returns the providers that read a resource, of which the first
// writes it. A resource that no rule covers has identity alone.
func (rules Rules) ProvidersFor(resource Resource, release releases.Version) []Provider {
	var providers []Provider
	for _, i := range rules.For(resource, release) {
		providers = append(providers, rules[i].Providers...)
	}
	if len(providers) == 0 {
		return []Provider{{Kind: Identity}}
	}
	return providers
}

// Classes returns one Resource for each set of resources that some of the
// configurations can tell apart, so what holds for these holds for all. Secrets
// come first. *.GROUP stands for the rest of its group, and *.* for all others.
func Classes(configurations ...Rules) []Resource {
	classes, seen := []Resource{Secrets}, map[Resource]bool{Secrets: true, everything: true}
	for _, rule := range slices.Concat(configurations...) {
		for _, entry := range rule.Resources {
			if resource := ParseResource(entry); !seen[resource] {
				classes, seen[resource] = append(classes, resource), true
			}
		}
	}
	return append(classes, everything)
}
