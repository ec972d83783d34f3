package opener

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// LocalKeys returns the kind and the keys of an aescbc, aesgcm or secretbox
// provider. Any other has none.
func LocalKeys(p apiserverv1.ProviderConfiguration) (stored.Provider, []apiserverv1.Key) {
	switch {
	case p.AESCBC != nil:
		return stored.AESCBC, p.AESCBC.Keys
	case p.AESGCM != nil:
		return stored.AESGCM, p.AESGCM.Keys
	case p.Secretbox != nil:
		return stored.Secretbox, p.Secretbox.Keys
	}
	return stored.Unknown, nil
}

// LocalSecret decodes the secret of one of those keys. Its errors never quote it.
func LocalSecret(kind stored.Provider, key apiserverv1.Key) ([]byte, error) {
	secret, err := base64.StdEncoding.DecodeString(strings.TrimSpace(key.Secret))
	switch n := len(secret); {
	case key.Name == "":
		return nil, fmt.Errorf("a key of %s has no name", kind)
	case err != nil:
		return nil, fmt.Errorf("the secret of the %s key %q is not base64", kind, key.Name)
	case n != 32 && (kind == stored.Secretbox || n != 16 && n != 24):
		return nil, fmt.Errorf("the %s key %q cannot have %d bytes", kind, key.Name, n)
	}
	return secret, nil
}

func openWithLocalKey(ctx context.Context, etcdKey string, v stored.Value, key apiserverv1.Key) *Failure {
	secret, err := LocalSecret(v.Provider, key)
	if err != nil {
		return &Failure{Cause: WrongLocalKey, Reason: err.Error(), Cure: "correct the EncryptionConfiguration, from another control-plane node's copy"}
	}
	plain, err := v.OpenLocal(ctx, etcdKey, secret)
	switch {
	case err == nil && decodes(plain):
		return nil
	case err == nil:
		return Damage(notAnObject)
	}
	return &Failure{Cause: WrongLocalKey, Reason: fmt.Sprintf("the %s key %q does not open it", v.Provider, v.Name),
		Cure: "if that key's secret was changed, list the earlier secret too, under the same name and after the present one, " + thenMigrate}
}
