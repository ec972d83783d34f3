// Package stored reads the keys and values that kube-apiserver keeps in etcd.
package stored

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"

	"google.golang.org/protobuf/proto"
	"k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2"
	kmstypes "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2/v2"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

var prefixes = map[encconfig.Kind]string{
	encconfig.KMSv1:     "k8s:enc:kms:v1:",
	encconfig.KMSv2:     "k8s:enc:kms:v2:",
	encconfig.AESCBC:    "k8s:enc:aescbc:v1:",
	encconfig.AESGCM:    "k8s:enc:aesgcm:v1:",
	encconfig.Secretbox: "k8s:enc:secretbox:v1:",
}

const (
	maxNameSize   = 1024
	minSealedSize = 12 + 1 + 16 // a GCM nonce, one byte and a tag; CBC needs more
	seedSource    = kmstypes.EncryptedDEKSourceType_HKDF_SHA256_XNONCE_AES_GCM_SEED
)

// ErrDamaged is the Err of a value whose frame is broken, so that no plugin
// could read it.
var ErrDamaged = errors.New("the stored value is truncated or damaged")

// ErrUnknownDataKey is the Err of a KMS v2 value that a later Kubernetes may
// have written, with a kind of data key that this build lacks.
var ErrUnknownDataKey = errors.New("written with a kind of data key that this kmsctl does not know")

// Value is an etcd value, split as far as that takes no key.
type Value struct {
	Provider encconfig.Kind
	Name     string // the provider's, or for a local provider its key's
	KeyID    string // KMS v2 only

	// Ciphertext is the plugin's ciphertext of the data key, as it is stored.
	Ciphertext []byte
	// Wrapped is Ciphertext, split. It is set for a KMS provider unless Err is.
	Wrapped     ciphertext.Message
	Annotations map[string][]byte // KMS v2 only
	// RecoveryCopy is the data key encrypted with age, if there is one.
	RecoveryCopy []byte
	// Err says why the value is not fully understood. The other fields hold
	// what could be read.
	Err error

	// Sealed is the object under the data key or the local key. For Identity it
	// is the object itself.
	Sealed []byte

	v2 *kmstypes.EncryptedObject
}

// IsEncrypted reports whether data starts as an encrypted value does, even if
// it is cut short.
func IsEncrypted(data []byte) bool { return bytes.HasPrefix(data, []byte("k8s:")) }

// isPlaintext reports whether data is protobuf, CBOR or JSON.
func isPlaintext(data []byte) bool {
	return bytes.HasPrefix(data, []byte("k8s\x00")) || bytes.HasPrefix(data, []byte("\xd9\xd9\xf7")) ||
		bytes.HasPrefix(data, []byte("{")) && json.Valid(data)
}

// Parse reads an etcd value.
func Parse(data []byte) Value {
	if isPlaintext(data) {
		return Value{Provider: encconfig.Identity, Sealed: data}
	}
	for provider, prefix := range prefixes {
		rest, ok := bytes.CutPrefix(data, []byte(prefix))
		if !ok {
			continue
		}
		v := Value{Provider: provider}
		v.Name, rest, ok = cutName(provider, rest)
		switch {
		case !ok:
			v.Err = ErrDamaged
		case provider == encconfig.KMSv1:
			v.Err = v.parseV1(rest)
		case provider == encconfig.KMSv2:
			v.Err = v.parseV2(rest)
		default:
			v.Sealed = rest
		}
		return v
	}
	return Value{Provider: encconfig.Unknown, Err: errors.New("the stored value is damaged, or was written by no provider that this kmsctl knows")}
}

func cutName(provider encconfig.Kind, data []byte) (name string, rest []byte, ok bool) {
	end := bytes.IndexByte(data, ':')
	if provider == encconfig.KMSv1 {
		// A v1 name may hold colons. The length after it starts with a control byte.
		end = bytes.IndexFunc(data, func(r rune) bool { return r < ' ' }) - 1
	}
	if end < 1 || end > maxNameSize || data[end] != ':' {
		return "", nil, false
	}
	// A damaged value must not be printed as a name.
	if name = string(data[:end]); terminal.Printable(name) != name {
		return "", nil, false
	}
	return name, data[end+1:], true
}

func (v *Value) parseV1(data []byte) (err error) {
	if len(data) < 2 {
		return ErrDamaged
	}
	size, data := int(binary.BigEndian.Uint16(data)), data[2:]
	if size == 0 || len(data) < size+minSealedSize {
		return ErrDamaged
	}
	wrapped := data[:size]
	v.Ciphertext, v.Sealed = wrapped, data[size:]
	// Only KMS's own first byte tells a bare blob from another plugin's bytes.
	if wrapped[0] == 0x01 {
		wrapped = ciphertext.FromV1(wrapped)
	}
	v.Wrapped, err = ciphertext.Parse(wrapped)
	return err
}

func (v *Value) parseV2(data []byte) (err error) {
	o := new(kmstypes.EncryptedObject)
	switch {
	case proto.Unmarshal(data, o) != nil:
		return ErrDamaged
	case kmstypes.EncryptedDEKSourceType_name[int32(o.EncryptedDEKSourceType)] == "":
		return ErrUnknownDataKey
	case kmsv2.ValidateEncryptedObject(o) != nil:
		return ErrDamaged
	}
	v.v2, v.KeyID, v.Ciphertext, v.Sealed = o, o.KeyID, o.EncryptedDEKSource, o.EncryptedData
	v.Annotations, v.RecoveryCopy = o.Annotations, o.Annotations[recovery.Annotation]
	v.Wrapped, err = ciphertext.Parse(o.EncryptedDEKSource)
	return err
}
