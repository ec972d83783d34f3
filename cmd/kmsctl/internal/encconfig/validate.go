package encconfig

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// MaxResources bounds a rule, since kube-apiserver's validation compares every pair in it.
const MaxResources = 1000

// Refusal is a reason for which kube-apiserver does not start with a configuration.
type Refusal struct {
	At         yamlfile.Node
	Field      string // the path to At, such as resources[0].providers[1].kms.name
	Cause, Fix string
	// From is the first release that refuses it, or zero if all do.
	From releases.Version
}

// In reports whether a release refuses it.
func (r Refusal) In(release releases.Version) bool { return !before(release, r.From) }

// fixes gives the cure by the last name in a refused field's path.
var fixes = map[string]string{
	"resources":  "give each rule a list of resources such as secrets or deployments.apps: in lower case, each once, and none that a wildcard in the list covers",
	"providers":  `give each rule its providers, start each with its own "- ", indent its fields below its name, and write identity: {} with the braces`,
	"keys":       "list the keys, each with a name and a secret",
	"secret":     "put in the key that the data was stored with, in base64; make a new one with: head -c 32 /dev/urandom | base64",
	"name":       "give it a name of its own, with no colon; never rename one that has stored data",
	"cachesize":  "remove cachesize",
	"timeout":    "write timeout: 3s",
	"apiVersion": "write v2, or v1 before Kubernetes " + releases.KMSv2Usable.Short(),
}

// Validate returns what kube-apiserver's own validation refuses in a document,
// with or without automatic reload. An error is a rule past MaxResources.
func Validate(document yamlfile.Node, reloads bool) ([]Refusal, *yamlfile.Error) {
	rules := Read(document)
	var typed apiserver.EncryptionConfiguration
	for _, rule := range rules {
		if len(rule.Resources) > MaxResources {
			return nil, &yamlfile.Error{Pos: rule.Node.Pos(), Cause: fmt.Sprintf("a rule has more than the limit of %d resources", MaxResources), Limit: true}
		}
		entry := apiserver.ResourceConfiguration{Resources: rule.Resources}
		for _, provider := range rule.Providers {
			entry.Providers = append(entry.Providers, typedProvider(provider.Entry))
		}
		typed.Resources = append(typed.Resources, entry)
	}
	var refusals []Refusal
	for _, invalid := range validation.ValidateEncryptionConfiguration(&typed, reloads) {
		at, name := follow(document, invalid.Field)
		// The error's own text would quote the value, which may be a key.
		refusal := Refusal{At: at, Field: invalid.Field, Cause: invalid.Field + ": " + invalid.Detail, Fix: cmp.Or(fixes[name], "correct that field")}
		switch {
		case name == "resources" && (at.IsText() || len(at.Items()) > 0):
			refusal.From = releases.ResourceWildcards
		case name == "cachesize" && at.Text() == "0":
			refusal.From, refusal.Fix = releases.Release(18), "remove it for the default, or write -1 for no cache"
		}
		refusals = append(refusals, refusal)
	}
	return append(refusals, rules.masked()...), nil
}

// masked finds what an earlier rule's wildcard hides. kube-apiserver refuses
// that after its validation, while it builds the transformers.
func (rules Rules) masked() (refusals []Refusal) {
	earlier := map[Resource]bool{}
	for i, rule := range rules {
		for j, entry := range rule.Resources {
			for _, mask := range []Resource{everything, {Group: ParseResource(entry).Group, Resource: wildcard}} {
				if earlier[mask] {
					refusals = append(refusals, Refusal{
						At: rule.Node.Get("resources").Item(j), Field: fmt.Sprintf("resources[%d].resources[%d]", i, j), From: releases.ResourceWildcards,
						Cause: fmt.Sprintf("%q is masked by %q in an earlier rule", entry, Entry(mask)), Fix: "put the rule with the wildcard last",
					})
					break
				}
			}
		}
		for _, entry := range rule.Resources {
			earlier[ParseResource(entry)] = true
		}
	}
	return refusals
}

// follow returns the value at a path such as resources[0].providers[1], and the last name in that path.
func follow(n yamlfile.Node, path string) (at yamlfile.Node, name string) {
	for _, step := range strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune(".[]", r) }) {
		if i, err := strconv.Atoi(step); err == nil {
			n = n.Item(i)
		} else {
			n, name = n.Get(step), step
		}
	}
	return n, name
}

// typedProvider returns an entry as kube-apiserver holds it, with its defaults.
func typedProvider(entry yamlfile.Node) (typed apiserver.ProviderConfiguration) {
	for _, field := range providerFields {
		p := readProviderField(entry, field)
		if !p.Settings.Exists() {
			continue
		}
		var keys []apiserver.Key
		for _, key := range p.Keys {
			keys = append(keys, apiserver.Key{Name: key.Name, Secret: key.Encoded.Text()})
		}
		switch p.Kind {
		case AESCBC:
			typed.AESCBC = &apiserver.AESConfiguration{Keys: keys}
		case AESGCM:
			typed.AESGCM = &apiserver.AESConfiguration{Keys: keys}
		case Secretbox:
			typed.Secretbox = &apiserver.SecretboxConfiguration{Keys: keys}
		case Identity:
			typed.Identity = &apiserver.IdentityConfiguration{}
		default:
			typed.KMS = typedKMS(p)
		}
	}
	return typed
}

func typedKMS(p Provider) *apiserver.KMSConfiguration {
	// A timeout that does not parse is 0, which is refused too.
	timeout, _ := time.ParseDuration(cmp.Or(p.Settings.Get("timeout").Text(), "3s"))
	kms := &apiserver.KMSConfiguration{APIVersion: p.Kind.APIVersion(), Name: p.Name, Endpoint: p.Endpoint, Timeout: &metav1.Duration{Duration: timeout}}
	if size := p.Settings.Get("cachesize"); size.Exists() || p.Kind == KMSv1 {
		kms.CacheSize = new(int32) // only whether it is 0 matters
		if size.Text() != "0" {
			*kms.CacheSize = 1
		}
	}
	return kms
}
