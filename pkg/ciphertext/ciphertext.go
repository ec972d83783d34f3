// Package ciphertext reads and writes the bytes that the plugin hands to
// kube-apiserver. docs/format.md specifies them. Every release reads every
// format that an earlier one wrote.
package ciphertext

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Format is a ciphertext's first byte.
type Format byte

const (
	// Direct is a KMS blob of the plaintext itself.
	Direct Format = '1'
	// Envelope is sealed locally, under a KEK that KMS wrapped.
	Envelope Format = '2'
)

func (f Format) String() string {
	switch f {
	case Direct:
		return "direct"
	case Envelope:
		return "envelope"
	}
	return fmt.Sprintf("unknown(%#02x)", byte(f))
}

// MaxPlaintext is KMS's limit, which both formats keep.
const MaxPlaintext = 4096

const (
	maxBlob    = 6144 // KMS's limit
	headerSize = 1 + 2
	saltSize   = 32
	gcmSize    = 12 + 16 // nonce and tag
)

// Message is a ciphertext split into its parts. It shares the parsed bytes.
type Message struct {
	Format Format
	// Blob is what KMS must decrypt: the data in the direct format, the
	// wrapped KEK in an envelope.
	Blob []byte

	authenticated []byte // an envelope up to and including the salt
	sealed        []byte // the nonce, the ciphertext and the tag
}

// Parse splits b. It checks lengths only: nothing is authentic until KMS has
// decrypted Blob and, for an envelope, Open has succeeded.
func Parse(b []byte) (Message, error) {
	if len(b) == 0 {
		return Message{}, errors.New("the ciphertext is empty")
	}
	switch Format(b[0]) {
	case Direct:
		if err := checkBlobSize(len(b) - 1); err != nil {
			return Message{}, err
		}
		return Message{Format: Direct, Blob: b[1:]}, nil
	case Envelope:
		return parseEnvelope(b)
	}
	if isDigit(b[0]) {
		return Message{}, fmt.Errorf("format %c was written by a newer release, so upgrade this plugin and do not delete the object", b[0])
	}
	return Message{}, errors.New("the ciphertext does not start with a format that this plugin writes")
}

func parseEnvelope(b []byte) (Message, error) {
	if len(b) < headerSize {
		return Message{}, errors.New("the envelope is cut short")
	}
	blobSize := int(binary.BigEndian.Uint16(b[1:]))
	if err := checkBlobSize(blobSize); err != nil {
		return Message{}, err
	}
	blobEnd := headerSize + blobSize
	saltEnd := blobEnd + saltSize
	switch plaintextSize := len(b) - saltEnd - gcmSize; {
	case plaintextSize < 1:
		return Message{}, errors.New("the envelope is cut short")
	case plaintextSize > MaxPlaintext:
		return Message{}, fmt.Errorf("the envelope holds %d bytes, and the limit is %d", plaintextSize, MaxPlaintext)
	}
	return Message{Format: Envelope, Blob: b[headerSize:blobEnd], authenticated: b[:saltEnd], sealed: b[saltEnd:]}, nil
}

func checkBlobSize(n int) error {
	if n < 1 || n > maxBlob {
		return fmt.Errorf("the KMS blob has %d bytes, and must have 1 to %d", n, maxBlob)
	}
	return nil
}

// FromBlob returns the direct-format ciphertext of a KMS blob.
func FromBlob(blob []byte) []byte {
	return append([]byte{byte(Direct)}, blob...)
}

// FromV1 prepares a KMS v1 ciphertext for Parse. Early releases of
// kubernetes-sigs/aws-encryption-provider stored the bare blob, which never
// starts with a digit.
func FromV1(b []byte) []byte {
	if len(b) == 0 || isDigit(b[0]) {
		return b
	}
	return FromBlob(b)
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
