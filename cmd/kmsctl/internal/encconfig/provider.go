package encconfig

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// Kind is a kind of provider.
type Kind string

// The kinds. An entry with no provider in it, or several, is Unknown.
const (
	Identity  Kind = "identity"
	KMSv1     Kind = "kms:v1"
	KMSv2     Kind = "kms:v2"
	AESCBC    Kind = "aescbc"
	AESGCM    Kind = "aesgcm"
	Secretbox Kind = "secretbox"
	Unknown   Kind = "unknown"
)

// IsKMS reports whether the provider calls a plugin.
func (k Kind) IsKMS() bool { return strings.HasPrefix(string(k), "kms:") }

// IsLocal reports whether the provider's keys are in the file.
func (k Kind) IsLocal() bool { return k == AESCBC || k == AESGCM || k == Secretbox }

// APIVersion returns the v1 or v2 of a kms provider.
func (k Kind) APIVersion() string {
	_, version, _ := strings.Cut(string(k), ":")
	return version
}

// Provider is one entry of a rule's providers.
type Provider struct {
	Kind Kind
	// Name is in every value that the provider writes: that of a kms provider,
	// or of a local provider's first key.
	Name     string
	Endpoint string     // of a kms provider
	Keys     []LocalKey // of a local provider; all read, and the first one writes

	// Entry is the element of the list, and Settings is what stands under its kms, aescbc or the like.
	Entry, Settings yamlfile.Node
}

// providerFields are the fields of which an entry must have exactly one.
var providerFields = []string{"kms", "identity", "aescbc", "aesgcm", "secretbox"}

// ReadProvider reads one element of a rule's providers.
func ReadProvider(entry yamlfile.Node) Provider {
	given := slices.DeleteFunc(slices.Clone(providerFields), func(field string) bool { return !entry.Get(field).Exists() })
	if len(given) != 1 {
		return Provider{Kind: Unknown, Entry: entry, Settings: entry}
	}
	return readProviderField(entry, given[0])
}

func readProviderField(entry yamlfile.Node, field string) Provider {
	p := Provider{Kind: Kind(field), Entry: entry, Settings: entry.Get(field)}
	switch {
	case field == "kms":
		p.Kind = Kind("kms:" + cmp.Or(p.Settings.Get("apiVersion").Text(), "v1"))
		p.Name, p.Endpoint = p.Settings.Get("name").Text(), p.Settings.Get("endpoint").Text()
	case p.Kind.IsLocal():
		for _, key := range p.Settings.Get("keys").Items() {
			p.Keys = append(p.Keys, LocalKey{Kind: p.Kind, Name: key.Get("name").Text(), Encoded: key.Get("secret")})
		}
		if len(p.Keys) > 0 {
			p.Name = p.Keys[0].Name
		}
	}
	return p
}

// IsIdentity reports whether the provider stores plaintext.
func (p Provider) IsIdentity() bool { return p.Kind == Identity }

// Same reports whether stored values name both providers alike.
func (p Provider) Same(other Provider) bool { return p.Kind == other.Kind && p.Name == other.Name }

// String names the provider in a message.
func (p Provider) String() string {
	switch {
	case p.Kind.IsKMS():
		return fmt.Sprintf("the KMS %s provider %q", p.Kind.APIVersion(), p.Name)
	case p.Kind.IsLocal():
		return fmt.Sprintf("the %s key %q", p.Kind, p.Name)
	}
	return string(p.Kind)
}

// Socket returns the path that kube-apiserver dials for a kms provider, which
// for an abstract socket starts with @. An error completes the sentence "the endpoint …".
func (p Provider) Socket() (string, error) {
	if p.Endpoint == "" {
		return "", fmt.Errorf("of provider %q is missing", p.Name)
	}
	return SocketOf(p.Endpoint)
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

// LocalKey is a key of an aescbc, aesgcm or secretbox provider. Printing one does not show its secret.
type LocalKey struct {
	Kind Kind
	Name string
	// Encoded is the secret in the file, in base64.
	Encoded yamlfile.Node
}

// Secret decodes the key.
func (k LocalKey) Secret() ([]byte, error) {
	secret, err := base64.StdEncoding.DecodeString(strings.TrimSpace(k.Encoded.Text()))
	switch n := len(secret); {
	case k.Name == "":
		return nil, fmt.Errorf("a key of %s has no name", k.Kind)
	case err != nil:
		return nil, fmt.Errorf("the secret of the %s key %q is not base64", k.Kind, k.Name)
	case n != 32 && (k.Kind == Secretbox || n != 16 && n != 24):
		return nil, fmt.Errorf("the %s key %q cannot have %d bytes", k.Kind, k.Name, n)
	}
	return secret, nil
}
