package stored

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	kmstypes "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2/v2"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
)

// Rewrap returns the bytes of a KMS provider's value that has opened, with
// another ciphertext of the same data key. KMS v2 also stores keyID, and keeps
// the old annotations that the new ones do not replace.
func (v Value) Rewrap(ciphertext []byte, keyID string, annotations map[string][]byte) ([]byte, error) {
	prefix := v.prefix()
	if v.Provider == encconfig.KMSv1 {
		return slices.Concat(binary.BigEndian.AppendUint16(prefix, uint16(len(ciphertext))), ciphertext, v.Sealed), nil
	}
	o := &kmstypes.EncryptedObject{
		EncryptedData: v.Sealed, EncryptedDEKSourceType: v.v2.GetEncryptedDEKSourceType(),
		EncryptedDEKSource: ciphertext, KeyID: keyID, Annotations: v.Annotations,
	}
	if len(annotations) > 0 {
		o.Annotations = map[string][]byte{}
		maps.Copy(o.Annotations, v.Annotations)
		maps.Copy(o.Annotations, annotations)
	}
	o.ProtoReflect().SetUnknown(v.v2.ProtoReflect().GetUnknown())
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(prefix, o)
}

// SameObject reports whether data, a stored value, has v's provider and name
// and holds v's sealed object.
func (v Value) SameObject(data []byte) bool {
	return bytes.HasPrefix(data, v.prefix()) && bytes.Contains(data, v.Sealed)
}

func (v Value) prefix() []byte { return []byte(prefixes[v.Provider] + v.Name + ":") }

// IsUnderKMS reports whether data starts as a KMS provider's value does.
func IsUnderKMS(data []byte) bool { return bytes.HasPrefix(data, []byte("k8s:enc:kms:")) }
