package stored

import (
	"bytes"
	"context"
	"crypto/aes"
	"errors"
	"strings"

	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
)

const secretboxKeySize = 32

var (
	errKeySize  = errors.New("the data key has the wrong size")
	errNotOpen  = errors.New("the stored value fails authentication: it is damaged, or was moved from another etcd key")
	errLocalKey = errors.New("the key of that name does not open the stored value: it has another secret, or the value is damaged")
)

// Open decrypts a KMS provider's value with its data key. The etcd key is the
// authenticated data.
func (v Value) Open(ctx context.Context, etcdKey string, dataKey []byte) ([]byte, error) {
	if v.v2.GetEncryptedDEKSourceType() == seedSource {
		// Made for each value, because it caches a key for every object that it reads.
		t, err := aestransformer.NewHKDFExtendedNonceGCMTransformer(dataKey)
		if err != nil {
			return nil, errKeySize
		}
		return v.openWith(ctx, t, etcdKey)
	}
	plain, err := v.openGCM(ctx, etcdKey, dataKey)
	if err != nil && v.Provider == encconfig.KMSv1 { // up to Kubernetes 1.24 it wrote CBC
		return v.openCBC(ctx, dataKey)
	}
	return plain, err
}

// UnderLocalKey reports whether v names a local provider's key. It returns v
// split after that name, which unlike Parse it knows even if it holds a colon.
func (v Value) UnderLocalKey(provider encconfig.Kind, name string) (Value, bool) {
	more, ok := strings.CutPrefix(name+":", v.Name+":")
	if ok {
		v.Name = name
		v.Sealed, ok = bytes.CutPrefix(v.Sealed, []byte(more))
	}
	return v, ok && v.Provider == provider
}

// OpenLocal decrypts the value of aescbc, aesgcm or secretbox with its key's secret.
func (v Value) OpenLocal(ctx context.Context, etcdKey string, secret []byte) (plain []byte, err error) {
	switch {
	case v.Provider == encconfig.AESCBC:
		plain, err = v.openCBC(ctx, secret)
	case v.Provider == encconfig.AESGCM:
		plain, err = v.openGCM(ctx, etcdKey, secret)
	case v.Provider == encconfig.Secretbox && len(secret) == secretboxKeySize:
		plain, err = v.openWith(ctx, secretbox.NewSecretboxTransformer([secretboxKeySize]byte(secret)), etcdKey)
	default:
		err = errKeySize
	}
	if err != nil {
		return nil, errLocalKey
	}
	return plain, nil
}

func (v Value) openGCM(ctx context.Context, etcdKey string, key []byte) ([]byte, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, errKeySize
	}
	t, err := aestransformer.NewGCMTransformer(block)
	if err != nil {
		return nil, err
	}
	return v.openWith(ctx, t, etcdKey)
}

// openCBC accepts only what starts as an object does. CBC authenticates nothing,
// and one wrong key in 256 gives a valid padding.
func (v Value) openCBC(ctx context.Context, key []byte) ([]byte, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, errKeySize
	}
	if len(v.Sealed) <= aes.BlockSize { // the transformer panics on an IV alone
		return nil, errNotOpen
	}
	plain, err := v.openWith(ctx, aestransformer.NewCBCTransformer(block), "")
	if err != nil || !isPlaintext(plain) {
		return nil, errNotOpen
	}
	return plain, nil
}

func (v Value) openWith(ctx context.Context, t value.Transformer, etcdKey string) ([]byte, error) {
	plain, _, err := t.TransformFromStorage(ctx, v.Sealed, value.DefaultContext(etcdKey))
	if err != nil {
		return nil, errNotOpen
	}
	return plain, nil
}
