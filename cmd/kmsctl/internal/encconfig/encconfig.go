// Package encconfig reads an EncryptionConfiguration, and says which providers
// kube-apiserver uses for a resource in each release of Kubernetes. No error
// quotes the file, which may hold keys.
package encconfig

import (
	"errors"
	"io"
	"os"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// Rules are an EncryptionConfiguration. Nil rules encrypt nothing, as a
// kube-apiserver without a configuration does.
type Rules []Rule

// Rule gives providers to resources.
type Rule struct {
	// Resources are as the file has them, such as secrets, deployments.apps, *.apps or *.*.
	Resources []string
	// Providers all read, and the first one writes.
	Providers []Provider
	Node      yamlfile.Node
}

// Is reports whether a document is an EncryptionConfiguration, by its kind or,
// where that is missing or misspelt, by its shape.
func Is(document yamlfile.Node) bool {
	kind := document.Get("kind").Text()
	// Before Kubernetes 1.13 the kind was EncryptionConfig.
	return kind == "EncryptionConfiguration" || kind == "EncryptionConfig" || document.Get("resources").Item(0).Has("providers")
}

// Read returns as much of a document's rules as can be made out. Validate says
// whether kube-apiserver accepts them.
func Read(document yamlfile.Node) Rules {
	var rules Rules
	for _, node := range document.Get("resources").Items() {
		rule := Rule{Resources: node.Get("resources").Texts(), Node: node}
		for _, entry := range node.Get("providers").Items() {
			rule.Providers = append(rule.Providers, ReadProvider(entry))
		}
		rules = append(rules, rule)
	}
	return rules
}

// Parse is Read for the first EncryptionConfiguration in a file's content.
func Parse(name string, data []byte) (Rules, error) {
	documents, err := yamlfile.Parse(name, data)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(documents, Is); i >= 0 {
		if rules := Read(documents[i]); len(rules) > 0 {
			return rules, nil
		}
	}
	return nil, errors.New(name + " holds no EncryptionConfiguration with resources; name the file of kube-apiserver's --encryption-provider-config")
}

// Load is Parse for a file, which may be a pipe.
func Load(path string) (Rules, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, yamlfile.MaxSize+1))
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Providers returns the providers of every rule, in the file's order.
func (rules Rules) Providers() []Provider {
	var all []Provider
	for _, rule := range rules {
		all = append(all, rule.Providers...)
	}
	return all
}

// KMS returns those of Providers that call a plugin.
func (rules Rules) KMS() []Provider {
	return slices.DeleteFunc(rules.Providers(), func(p Provider) bool { return !p.Kind.IsKMS() })
}
