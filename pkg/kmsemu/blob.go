package kmsemu

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"maps"
	"slices"
)

// A blob is
//
//	magic | handle | filler | nonce (12) | ciphertext | tag (16)
//
// The handle is a random name for the key material, so a blob shows no ARN. The
// filler makes a blob as long as one from AWS: 184 bytes for 32. Everything
// before the nonce is authenticated, with the encryption context.
const (
	magic      = "\x01\x02\x02\x00\x78"
	handleSize = 32
	headerSize = 124
	overhead   = headerSize + 12 + 16
)

type handle [handleSize]byte

// material is one generation of a key's secret.
type material struct {
	id     string
	keyID  string
	handle handle
	aead   cipher.AEAD
}

// addMaterial makes new material the current one of l.
func (s *Server) addMaterial(l *lineage) {
	secret := make([]byte, 32)
	rand.Read(secret)
	block, err := aes.NewCipher(secret)
	if err != nil {
		panic(err) // 32 bytes is a valid size.
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		panic(err) // The block is AES.
	}
	m := &material{id: randomHex(32), keyID: l.id, aead: aead}
	rand.Read(m.handle[:])
	s.materials[m.handle] = m
	l.current = m
}

// materialOf returns the material that a blob names, or nil.
func (s *Server) materialOf(blob []byte) *material {
	if len(blob) <= overhead {
		return nil
	}
	return s.materials[handle(blob[len(magic):])]
}

func (m *material) seal(plaintext []byte, context map[string]string) []byte {
	header := make([]byte, headerSize, overhead+len(plaintext))
	n := copy(header, magic)
	n += copy(header[n:], m.handle[:])
	rand.Read(header[n:])
	return m.aead.Seal(header, nil, plaintext, additionalData(header, context))
}

// open takes a blob that materialOf has accepted.
func (m *material) open(blob []byte, context map[string]string) ([]byte, error) {
	return m.aead.Open(nil, nil, blob[headerSize:], additionalData(blob[:headerSize], context))
}

func additionalData(header []byte, context map[string]string) []byte {
	data := slices.Clone(header)
	for _, name := range slices.Sorted(maps.Keys(context)) {
		for _, text := range [...]string{name, context[name]} {
			data = append(binary.AppendUvarint(data, uint64(len(text))), text...)
		}
	}
	return data
}
