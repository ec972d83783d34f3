package ciphertext

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
)

const (
	// KEKSize is the length of a key-encryption key.
	KEKSize = 32

	// PurposeKey names the encryption-context pair that marks a wrapped KEK.
	// Without it, the KEK would be a valid direct-format plaintext, and
	// Decrypt would hand it out. Operators may not set it.
	PurposeKey = "k8s-kms-plugin/purpose"

	purposeKEK = "kek"
	hkdfLabel  = "aws-encryption-provider envelope 2 message key"
)

// KEK is a key-encryption key. It prints as redacted.
type KEK struct {
	// A function, because fmt and encoders that reach a KEK by reflection
	// cannot look inside one.
	bytes func() []byte
}

// KEKFrom copies b into a KEK.
func KEKFrom(b []byte) (KEK, error) {
	if len(b) != KEKSize {
		return KEK{}, fmt.Errorf("the key-encryption key has %d bytes, and must have %d", len(b), KEKSize)
	}
	b = slices.Clone(b)
	return KEK{bytes: func() []byte { return b }}, nil
}

// Format implements fmt.Formatter.
func (KEK) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[redacted]") }

// KEKContext returns the encryption context that a KEK is wrapped under.
func KEKContext(operators map[string]string) map[string]string {
	ec := make(map[string]string, len(operators)+1)
	maps.Copy(ec, operators)
	ec[PurposeKey] = purposeKEK
	return ec
}

// Seal returns an envelope of plaintext. wrapped is KMS's blob of k.
func (k KEK) Seal(wrapped, plaintext []byte) ([]byte, error) {
	if err := CheckPlaintext(plaintext); err != nil {
		return nil, err
	}
	if err := checkBlobSize(len(wrapped)); err != nil {
		return nil, err
	}
	saltEnd := headerSize + len(wrapped) + saltSize
	out := make([]byte, saltEnd, saltEnd+gcmSize+len(plaintext))
	out[0] = byte(Envelope)
	binary.BigEndian.PutUint16(out[1:], uint16(len(wrapped)))
	copy(out[headerSize:], wrapped)
	salt := out[saltEnd-saltSize:]
	_, _ = rand.Read(salt) // never fails
	aead, err := k.messageCipher(salt)
	if err != nil {
		return nil, err
	}
	sealed := aead.Seal(out[saltEnd:], nil, plaintext, out) // fills out's spare capacity
	return out[:saltEnd+len(sealed)], nil
}

// Open authenticates an envelope and returns its plaintext. k is what KMS
// made of m.Blob.
func (m Message) Open(k KEK) ([]byte, error) {
	if m.sealed == nil {
		return nil, errors.New("the ciphertext is not an envelope")
	}
	aead, err := k.messageCipher(m.authenticated[len(m.authenticated)-saltSize:])
	if err != nil {
		return nil, err
	}
	plaintext, err := aead.Open(nil, nil, m.sealed, m.authenticated)
	if err != nil {
		return nil, errors.New("the envelope fails authentication, so it was altered after it was written")
	}
	return plaintext, nil
}

// messageCipher derives the key of one message. No key seals two messages, so
// GCM's limit on random nonces does not bound how often a KEK is used.
func (k KEK) messageCipher(salt []byte) (cipher.AEAD, error) {
	if k.bytes == nil {
		return nil, errors.New("no key-encryption key")
	}
	key, err := hkdf.Key(sha256.New, k.bytes(), salt, hkdfLabel, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// CheckPlaintext reports whether either format can hold plaintext.
func CheckPlaintext(plaintext []byte) error {
	if n := len(plaintext); n < 1 || n > MaxPlaintext {
		return fmt.Errorf("the plaintext has %d bytes, and must have 1 to %d", n, MaxPlaintext)
	}
	return nil
}
