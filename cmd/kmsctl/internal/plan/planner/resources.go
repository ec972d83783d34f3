package planner

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

const resourcesFlag = "resources"

// readResources reads --resources, and refuses what kube-apiserver would refuse or pass over.
func (r *reader) readResources() {
	var entries []string
	for _, text := range usertext.TidyList(r.options.Resources) {
		entry := strings.ToLower(text)
		if cause, fix := r.resourceFault(entry); cause != "" {
			r.refuse(resourcesFlag, fmt.Sprintf("%.200q %s", text, cause), fix)
		} else {
			entries = append(entries, encconfig.Entry(encconfig.ParseResource(entry)))
		}
	}
	if r.Resources = withoutOverlaps(entries); r.options.Resources != nil && len(usertext.TidyList(r.options.Resources)) == 0 {
		r.refuse(resourcesFlag, "it is empty", "name some, such as configmaps, or leave the flag out")
	}
}

var resourceEntry = regexp.MustCompile(`^(\*\.\*?|(\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)*\.?)$`)

func (r *reader) resourceFault(entry string) (cause, fix string) {
	const lookUp = "give the name as 'kubectl api-resources -o name' prints it"
	resource := encconfig.ParseResource(entry)
	builtIn, isBuiltIn := encconfig.BuiltIn(resource.Resource)
	isCustom := strings.Contains(resource.Group, ".")
	switch {
	case !resourceEntry.MatchString(entry):
		return "is not a resource", lookUp + ", or *.GROUP, or *.*; quote a wildcard for the shell"
	case r.options.Off: // what is not encrypted needs no decrypting
	case resource.Resource == "*" && r.Kubernetes.Before(releases.ResourceWildcards):
		return "is a wildcard, which Kubernetes heeds reliably only from " + releases.ResourceWildcards.Short(), "name each resource, or upgrade first"
	case encconfig.IgnoresGroup(resource.Group, r.Kubernetes):
		return "is a custom resource, which Kubernetes before " + releases.CustomResourcesEncrypted.Short() + " stores unencrypted", "upgrade first"
	case resource.Group == "events.k8s.io":
		return "is stored in the core group", "give events"
	case resource.Resource == "*":
	case !isCustom && isBuiltIn && builtIn != resource:
		return "would match nothing", "give " + builtIn.String()
	case !isCustom && !isBuiltIn:
		return "is not a built-in resource, so it would match nothing", lookUp
	}
	return "", ""
}

// covers reports whether one entry of a rule takes in all that another names.
func covers(entry, other string) bool {
	return encconfig.Covers([]string{entry}, encconfig.ParseResource(other), encconfig.Newest)
}

// withoutOverlaps leaves out each entry that another covers, as kube-apiserver demands of a rule.
func withoutOverlaps(entries []string) (kept []string) {
	for _, entry := range entries {
		if !slices.ContainsFunc(kept, func(other string) bool { return covers(other, entry) }) {
			kept = append(slices.DeleteFunc(kept, func(other string) bool { return covers(entry, other) }), entry)
		}
	}
	return kept
}

func withSecrets(entries []string) []string {
	return withoutOverlaps(append([]string{"secrets"}, entries...))
}
