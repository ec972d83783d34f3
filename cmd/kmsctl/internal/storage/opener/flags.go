package opener

import (
	"crypto/fips140"
	"errors"
	"fmt"
	"runtime"

	"github.com/spf13/pflag"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// KeyOptions say where the keys of stored values come from.
type KeyOptions struct {
	kms               KMSOptions
	identities        []string
	useKMS            bool
	encryptionConfigs []string
}

// AddFlags binds o to flags.
func (o *KeyOptions) AddFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&o.identities, "identity", nil, "`file` of age private keys, which open recovery copies; repeatable")
	flags.BoolVar(&o.useKMS, "kms", false, "decrypt data keys through KMS")
	flags.StringArrayVar(&o.encryptionConfigs, "encryption-config", nil, "EncryptionConfiguration `file` with aescbc, aesgcm or secretbox keys; repeatable")
	o.kms.AddFlags(flags)
}

// OpensKMSValues reports whether --identity or --kms was given.
func (o *KeyOptions) OpensKMSValues() bool { return len(o.identities) > 0 || o.useKMS }

// OpensLocalValues reports whether --encryption-config was given.
func (o *KeyOptions) OpensLocalValues() bool { return len(o.encryptionConfigs) > 0 }

// Load reads the key files. Nothing touches the network until the first Open.
// A recovery copy comes first, and KMS is asked only if that does not serve.
func (o *KeyOptions) Load() (*Opener, error) {
	if fips140.Enforced() {
		return nil, errors.New("GODEBUG=fips140=only forbids age and the AES-GCM of kube-apiserver's stored values; use fips140=on")
	}
	kms, err := NewKMS(o.kms)
	if err != nil {
		return nil, err
	}
	var sources []source
	if len(o.identities) > 0 {
		identities, err := LoadIdentities(o.identities)
		if err != nil {
			return nil, fmt.Errorf("--identity: %w", err)
		}
		sources = append(sources, identities)
	}
	for _, path := range o.encryptionConfigs {
		keys, err := loadLocalKeys(path)
		if err != nil {
			return nil, fmt.Errorf("--encryption-config: %w", err)
		}
		sources = append(sources, keys...)
	}
	opener := &Opener{Limiter: kms.limiter, Workers: runtime.GOMAXPROCS(0), close: kms.Close}
	if o.useKMS {
		sources, opener.Workers = append(sources, kms), Concurrency
	}
	opener.sourcesOf = func(string) []source { return sources }
	return opener, nil
}

// missingFlag says which flag would give a source for v.
func missingFlag(v stored.Value) error {
	switch {
	case v.Err != nil:
		return v.Err
	case !v.Provider.IsKMS():
		return fmt.Errorf("encrypted by %s under the key %q; give the --encryption-config that has it", v.Provider, v.Name)
	case len(v.RecoveryCopy) > 0:
		return fmt.Errorf("written by %s; use --identity or --kms", v.Provider)
	}
	return fmt.Errorf("written by %s with no recovery copy; use --kms", v.Provider)
}
