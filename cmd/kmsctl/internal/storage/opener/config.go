package opener

import (
	"errors"
	"io"
	"os"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// LoadRules is ParseRules for a file.
func LoadRules(path string) ([]apiserverv1.ResourceConfiguration, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, yamlfile.MaxSize+1))
	if err != nil {
		return nil, err
	}
	return ParseRules(path, data)
}

// ParseRules returns what matters for reading in an EncryptionConfiguration.
// Its errors never quote the file, which may hold keys. Whether kube-apiserver
// would accept the file is for package rules to say.
func ParseRules(name string, data []byte) ([]apiserverv1.ResourceConfiguration, error) {
	documents, err := yamlfile.Parse(name, data)
	if err != nil {
		return nil, err
	}
	for _, document := range documents {
		// Before Kubernetes 1.13 the kind was EncryptionConfig.
		if kind := document.Get("kind").Text(); kind != "EncryptionConfiguration" && kind != "EncryptionConfig" {
			continue
		}
		var rules []apiserverv1.ResourceConfiguration
		for _, node := range document.Get("resources").Items() {
			rule := apiserverv1.ResourceConfiguration{Resources: node.Get("resources").Texts()}
			for _, provider := range node.Get("providers").Items() {
				rule.Providers = append(rule.Providers, readProvider(provider))
			}
			rules = append(rules, rule)
		}
		if len(rules) > 0 {
			return rules, nil
		}
	}
	return nil, errors.New(name + " holds no EncryptionConfiguration with resources; name the file of kube-apiserver's --encryption-provider-config")
}

func readProvider(node yamlfile.Node) (p apiserverv1.ProviderConfiguration) {
	keys := func(kind string) (keys []apiserverv1.Key) {
		for _, key := range node.Get(kind, "keys").Items() {
			keys = append(keys, apiserverv1.Key{Name: key.Get("name").Text(), Secret: key.Get("secret").Text()})
		}
		return keys
	}
	switch kms := node.Get("kms"); {
	case kms.Exists():
		p.KMS = &apiserverv1.KMSConfiguration{APIVersion: kms.Get("apiVersion").Text(), Name: kms.Get("name").Text(), Endpoint: kms.Get("endpoint").Text()}
	case node.Get("aescbc").Exists():
		p.AESCBC = &apiserverv1.AESConfiguration{Keys: keys("aescbc")}
	case node.Get("aesgcm").Exists():
		p.AESGCM = &apiserverv1.AESConfiguration{Keys: keys("aesgcm")}
	case node.Get("secretbox").Exists():
		p.Secretbox = &apiserverv1.SecretboxConfiguration{Keys: keys("secretbox")}
	case node.Get("identity").Exists():
		p.Identity = &apiserverv1.IdentityConfiguration{}
	}
	return p
}
