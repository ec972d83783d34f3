package opener

import (
	"context"
	"crypto/fips140"
	"errors"
	"fmt"
	"runtime"

	"github.com/spf13/pflag"
	"golang.org/x/time/rate"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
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

// Keys decrypts stored values. It is safe for concurrent use.
type Keys struct {
	// Limiter keeps to --kms-qps. The caller's own calls to KMS should wait for it too.
	Limiter *rate.Limiter

	identities *Identities // nil without --identity
	kms        *KMS        // nil without --kms
	local      []localKey
}

// Load reads the key files. Nothing touches the network until the first Open.
func (o *KeyOptions) Load() (k *Keys, err error) {
	if fips140.Enforced() {
		return nil, errors.New("GODEBUG=fips140=only forbids age and the AES-GCM of kube-apiserver's stored values; use fips140=on")
	}
	if err := o.kms.check(); err != nil {
		return nil, err
	}
	k = &Keys{Limiter: o.kms.newLimiter()}
	if len(o.identities) > 0 {
		if k.identities, err = LoadIdentities(o.identities); err != nil {
			return nil, fmt.Errorf("--identity: %w", err)
		}
	}
	for _, path := range o.encryptionConfigs {
		local, err := loadLocalKeys(path)
		if err != nil {
			return nil, fmt.Errorf("--encryption-config: %w", err)
		}
		k.local = append(k.local, local...)
	}
	if o.useKMS {
		if k.kms, err = NewKMS(o.kms); err != nil {
			return nil, err
		}
		k.kms.limiter = k.Limiter
	}
	return k, nil
}

// Close ends background work.
func (k *Keys) Close() {
	if k.kms != nil {
		k.kms.Close()
	}
}

// Workers returns how many values are best opened at once.
func (k *Keys) Workers() int {
	if k.kms != nil {
		return Concurrency
	}
	return runtime.GOMAXPROCS(0)
}

// Route is how a value was opened.
type Route int

// The routes.
const (
	Plaintext Route = iota
	ViaRecoveryCopy
	ViaKMS
	ViaLocalKey
)

// Opened is a stored value, decrypted.
type Opened struct {
	Route   Route
	Object  []byte
	DataKey []byte // of a KMS provider's value; it may be shared, so it must not be changed
}

// Format implements fmt.Formatter.
func (Opened) Format(f fmt.State, _ rune) { fmt.Fprint(f, "[redacted]") }

// Open decrypts v, which is stored under etcdKey. A recovery copy comes first,
// and KMS is asked only if that does not serve.
func (k *Keys) Open(ctx context.Context, etcdKey string, v stored.Value) (Opened, error) {
	var copyErr error
	// The copy does not depend on the plugin's format, which v.Err may be about.
	if k.identities != nil && len(v.RecoveryCopy) > 0 {
		opened := Opened{Route: ViaRecoveryCopy}
		if opened.DataKey, copyErr = k.identities.DataKey(v.RecoveryCopy); copyErr == nil {
			opened.Object, copyErr = v.Open(ctx, etcdKey, opened.DataKey)
		}
		if copyErr == nil || k.kms == nil {
			return opened, copyErr
		}
	}
	switch {
	case v.Err != nil:
		return Opened{}, v.Err
	case v.Provider == stored.Identity:
		return Opened{Route: Plaintext, Object: v.Sealed}, nil
	case !v.Provider.IsKMS():
		object, err := openLocal(ctx, k.local, etcdKey, v)
		return Opened{Route: ViaLocalKey, Object: object}, err
	case k.kms == nil && len(v.RecoveryCopy) > 0:
		return Opened{}, fmt.Errorf("written by %s; use --identity or --kms", v.Provider)
	case k.kms == nil:
		return Opened{}, fmt.Errorf("written by %s with no recovery copy; use --kms", v.Provider)
	}
	opened, err := k.kms.Open(ctx, etcdKey, v)
	if err != nil && copyErr != nil && err.Error() != copyErr.Error() {
		err = fmt.Errorf("%w; %w", copyErr, err)
	}
	return opened, err
}

// Open decrypts a KMS provider's value, in the region that its key id names.
func (k *KMS) Open(ctx context.Context, etcdKey string, v stored.Value) (Opened, error) {
	var region string
	if name, err := keyid.Key(v.KeyID); err == nil {
		region = name.Region
	}
	dataKey, err := k.DataKey(ctx, v.Wrapped, region)
	if err != nil {
		return Opened{}, err
	}
	object, err := v.Open(ctx, etcdKey, dataKey)
	return Opened{Route: ViaKMS, Object: object, DataKey: dataKey}, err
}
