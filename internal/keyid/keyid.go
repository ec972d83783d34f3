// Package keyid writes and reads KMS v2 key ids: the key's name and then, after
// a "#", comma-separated marks. docs/format.md specifies them.
package keyid

import (
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// The marks that have no value.
const (
	Envelope = "envelope"
	// Rekeyed is stored by kmsctl rekey. No daemon reports it, so its objects are stale.
	Rekeyed = "rekeyed"
)

const material = "material="

// Parts are all that a daemon's key id depends on. An empty part leaves no mark.
type Parts struct {
	Key      string // the value of --key or, for an alias, its key's ARN
	Envelope bool
	KEK      string // the digest of the shared KEK that writes
	Recovery string // the digest of the recovery recipients
	Material string
	Suffix   string
}

// String returns the key id. Stored data depends on the order of its marks.
func (p Parts) String() string {
	var marks []string
	if p.Envelope {
		marks = append(marks, Envelope)
	}
	for _, mark := range []struct{ name, value string }{
		{"kek=", p.KEK}, {"recovery=", p.Recovery}, {material, p.Material}, {"suffix=", p.Suffix},
	} {
		if mark.value != "" {
			marks = append(marks, mark.name+mark.value)
		}
	}
	return Join(p.Key, marks...)
}

// Split returns the name of the key as it is written, and the marks.
func Split(id string) (key string, marks []string) {
	key, list, _ := strings.Cut(id, "#")
	return key, strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

// Join is the inverse of Split.
func Join(key string, marks ...string) string {
	if len(marks) == 0 {
		return key
	}
	return key + "#" + strings.Join(marks, ",")
}

// Key reads the key that an id names.
func Key(id string) (keyname.Name, error) {
	key, _ := Split(id)
	return keyname.Parse(key)
}

// With returns the id with one more mark at its end.
func With(id, mark string) string {
	key, marks := Split(id)
	return Join(key, append(marks, mark)...)
}

// WithoutMaterial returns the id as it follows from flags and files alone. Only
// KMS knows the mark of --track-key-material.
func WithoutMaterial(id string) string {
	key, marks := Split(id)
	return Join(key, slices.DeleteFunc(marks, func(mark string) bool { return strings.HasPrefix(mark, material) })...)
}
