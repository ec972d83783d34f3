package deployment

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// EncryptionConfig is an EncryptionConfiguration.
type EncryptionConfig struct {
	Object
	KMS []Provider

	template *regexp.Regexp
}

// FilledLater reports whether the installer replaces some of a value.
func (c *EncryptionConfig) FilledLater(text string) bool {
	return c.template != nil && c.template.MatchString(text)
}

// Provider is one kms entry.
type Provider struct {
	yamlfile.Node
	Name    string
	Version string // v1 where it does not say
}

func readEncryptionConfig(o Object, template *regexp.Regexp) *EncryptionConfig {
	config := &EncryptionConfig{Object: o, template: template}
	for _, rule := range o.Get("resources").Items() {
		for _, provider := range rule.Get("providers").Items() {
			if kms := provider.Get("kms"); kms.IsMap() {
				config.KMS = append(config.KMS, Provider{kms, kms.Get("name").Text(), cmp.Or(kms.Get("apiVersion").Text(), "v1")})
			}
		}
	}
	return config
}

// Socket returns the path that kube-apiserver dials, which for an abstract
// socket starts with @. An error completes the sentence "the endpoint …".
func (p Provider) Socket() (string, error) {
	if endpoint := p.Get("endpoint").Text(); endpoint != "" {
		return SocketOf(endpoint)
	}
	return "", fmt.Errorf("of provider %q is missing", p.Name)
}

// SocketOf is Provider.Socket for an endpoint.
func SocketOf(endpoint string) (string, error) {
	u, err := url.Parse(endpoint)
	switch {
	case err != nil || u.Scheme != "unix" || u.Path == "":
		return "", fmt.Errorf("%q is not of the form unix:///PATH", endpoint)
	case u.Host != "":
		return "", fmt.Errorf("%q has two slashes where it needs three, so kube-apiserver dials %s", endpoint, u.Path)
	case strings.HasPrefix(u.Path, "/@"):
		return u.Path[1:], nil
	}
	return path.Clean(u.Path), nil
}
