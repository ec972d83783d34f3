package opener

import (
	"context"
	"fmt"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// localKey is a key of an aescbc, aesgcm or secretbox provider.
type localKey struct {
	provider stored.Provider
	name     string
	secret   []byte
}

// loadLocalKeys reads the keys of every rule in an EncryptionConfiguration. Its
// errors never quote a secret.
func loadLocalKeys(path string) (keys []localKey, err error) {
	rules, err := LoadRules(path)
	if err != nil {
		return nil, err
	}
	for _, rule := range rules {
		for _, entry := range rule.Providers {
			provider, listed := LocalKeys(entry)
			for _, k := range listed {
				secret, err := LocalSecret(provider, k)
				if err != nil {
					return nil, fmt.Errorf("%s: %w; copy the file from a control-plane node", path, err)
				}
				keys = append(keys, localKey{provider, k.Name, secret})
			}
		}
	}
	return keys, nil
}

// openLocal tries each key of the value's name, since rules can share names
// without sharing secrets.
func openLocal(ctx context.Context, keys []localKey, etcdKey string, v stored.Value) (object []byte, err error) {
	for _, key := range keys {
		if named, ok := v.UnderLocalKey(key.provider, key.name); ok {
			if object, err = named.OpenLocal(ctx, etcdKey, key.secret); err == nil {
				return object, nil
			}
		}
	}
	if err == nil {
		err = fmt.Errorf("encrypted by %s under the key %q; give the --encryption-config that has it", v.Provider, v.Name)
	}
	return nil, err
}
