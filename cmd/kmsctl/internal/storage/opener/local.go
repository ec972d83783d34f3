package opener

import (
	"context"
	"fmt"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// localKey is the source for one key of an aescbc, aesgcm or secretbox provider.
type localKey struct{ encconfig.LocalKey }

// badSecretError says that the file holds no usable secret for a key.
type badSecretError struct{ error }

func (k localKey) takes(v stored.Value) bool {
	_, named := v.UnderLocalKey(k.Kind, k.Name)
	return named && v.Err == nil
}

func (k localKey) open(ctx context.Context, etcdKey string, v stored.Value) (Opened, error) {
	secret, err := k.Secret()
	if err != nil {
		return Opened{}, badSecretError{err}
	}
	v, _ = v.UnderLocalKey(k.Kind, k.Name)
	plain, err := v.OpenLocal(ctx, etcdKey, secret)
	return Opened{Route: ViaLocalKey, Object: plain}, err
}

// loadLocalKeys reads the keys of every rule in an EncryptionConfiguration.
func loadLocalKeys(path string) (keys []source, err error) {
	rules, err := encconfig.Load(path)
	if err != nil {
		return nil, err
	}
	for _, provider := range rules.Providers() {
		for _, key := range provider.Keys {
			if _, err := key.Secret(); err != nil {
				return nil, fmt.Errorf("%s: %w; copy the file from a control-plane node", path, err)
			}
			keys = append(keys, localKey{key})
		}
	}
	return keys, nil
}
