package check

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// maxResources bounds a rule, since the validation compares every pair in it.
const maxResources = 1000

// validationFixes gives the cure by the last name in a refused field's path.
var validationFixes = map[string]string{
	"resources":  "give each rule a list of resources such as secrets or deployments.apps: in lower case, each once, and none that a wildcard in the list covers",
	"providers":  `give each rule its providers, start each with its own "- ", indent its fields below its name, and write identity: {} with the braces`,
	"keys":       "list the keys, each with a name and a secret",
	"secret":     "put in the key that the data was stored with, in base64; make a new one with: head -c 32 /dev/urandom | base64",
	"name":       "give it a name of its own, with no colon; never rename one that has stored data",
	"cachesize":  "remove cachesize",
	"timeout":    "write timeout: 3s",
	"apiVersion": "write v2, or v1 before Kubernetes " + releases.KMSv2Usable.Short(),
}

// validate reports what kube-apiserver's own validation refuses.
func (c *checker) validate(config *deployment.EncryptionConfig) {
	var typed apiserver.EncryptionConfiguration
	for _, rule := range config.Get("resources").Items() {
		resources := rule.Get("resources").Texts()
		if len(resources) > maxResources {
			c.Add(finding.Unreadable, finding.Error, rule.Pos(), fmt.Sprintf("a rule has more than the limit of %d resources", maxResources), "use a wildcard, or split the rule")
			return
		}
		entry := apiserver.ResourceConfiguration{Resources: resources}
		for _, provider := range rule.Get("providers").Items() {
			entry.Providers = append(entry.Providers, typedProvider(provider))
		}
		typed.Resources = append(typed.Resources, entry)
	}
	for _, refusal := range validation.ValidateEncryptionConfiguration(&typed, c.reloads()) {
		at, name := follow(config.Node, refusal.Field)
		// The refusal's own text would quote the value, which may be a key.
		cause := refusal.Field + ": " + refusal.Detail
		switch {
		case name == "endpoint": // reported with the socket that it should name
		case config.FilledLater(at.Text()):
			c.Notef("%s: not checked: %s, which is filled in later", at.Pos(), refusal.Field)
		case name == "resources" && (at.IsText() || len(at.Items()) > 0):
			c.refusedFrom(releases.ResourceWildcards, at, cause, validationFixes[name])
		case name == "cachesize" && at.Text() == "0":
			c.refusedFrom(releases.Release(18), at, cause, "remove it for the default, or write -1 for no cache")
		default:
			c.refusedFrom(releases.Version{}, at, cause, cmp.Or(validationFixes[name], "correct that field"))
		}
	}
}

// refusedFrom reports a configuration that kube-apiserver refuses from a release on.
func (c *checker) refusedFrom(release releases.Version, at yamlfile.Node, cause, fix string) {
	message := "kube-apiserver does not start with this configuration: " + cause
	if c.before(release) {
		message = "from Kubernetes " + release.Short() + " " + message
	}
	c.Add(finding.ConfigRefused, finding.ErrorIf(!c.before(release)), at.Pos(), message, fix)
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

// typedProvider returns a provider as kube-apiserver holds it, with its defaults.
func typedProvider(n yamlfile.Node) (p apiserver.ProviderConfiguration) {
	keys := func(kind string) (keys []apiserver.Key) {
		for _, key := range n.Get(kind, "keys").Items() {
			keys = append(keys, apiserver.Key{Name: key.Get("name").Text(), Secret: key.Get("secret").Text()})
		}
		return keys
	}
	kinds := providerKinds(n)
	if slices.Contains(kinds, "aescbc") {
		p.AESCBC = &apiserver.AESConfiguration{Keys: keys("aescbc")}
	}
	if slices.Contains(kinds, "aesgcm") {
		p.AESGCM = &apiserver.AESConfiguration{Keys: keys("aesgcm")}
	}
	if slices.Contains(kinds, "secretbox") {
		p.Secretbox = &apiserver.SecretboxConfiguration{Keys: keys("secretbox")}
	}
	if slices.Contains(kinds, "identity") {
		p.Identity = &apiserver.IdentityConfiguration{}
	}
	if kms := n.Get("kms"); kms.Exists() {
		// A timeout that does not parse is 0, which is refused too.
		timeout, _ := time.ParseDuration(cmp.Or(kms.Get("timeout").Text(), "3s"))
		p.KMS = &apiserver.KMSConfiguration{
			APIVersion: cmp.Or(kms.Get("apiVersion").Text(), "v1"), Name: kms.Get("name").Text(),
			Endpoint: kms.Get("endpoint").Text(), Timeout: &metav1.Duration{Duration: timeout},
		}
		if size := kms.Get("cachesize"); size.Exists() || p.KMS.APIVersion == "v1" {
			p.KMS.CacheSize = new(int32) // only whether it is 0 matters
			if size.Text() != "0" {
				*p.KMS.CacheSize = 1
			}
		}
	}
	return p
}
