// Package kekfile reads the file of --kek-file: key-encryption keys that KMS
// has wrapped, one on each line in base64, and # comments.
package kekfile

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// maxKEKs bounds the KMS calls that a daemon makes at start.
const maxKEKs = 32

// Load returns the wrapped KEKs in a file, in order and without repeats.
func Load(path string) ([][]byte, error) {
	keks, _, err := LoadNumbered(path)
	return keks, err
}

// LoadNumbered is Load, and also returns the number of each KEK's line.
func LoadNumbered(path string) (keks [][]byte, lines []int, err error) {
	text, err := recovery.ReadKeyFile(path)
	if err != nil {
		return nil, nil, err
	}
	if keks, lines, err = parse(text); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return keks, lines, nil
}

// Parse is Load for a file's text. Its errors quote none of it, since the
// wrong file may hold a secret.
func Parse(text string) ([][]byte, error) {
	keks, _, err := parse(text)
	return keks, err
}

func parse(text string) (keks [][]byte, lines []int, err error) {
	for number, line := range recovery.Keys(text) {
		blob, err := base64.StdEncoding.DecodeString(line)
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("line %d is not base64", number)
		case len(blob) <= ciphertext.KEKSize:
			return nil, nil, fmt.Errorf("line %d is too short for a wrapped KEK: it is a plaintext key, or part of a broken line", number)
		}
		if _, err := ciphertext.Parse(ciphertext.FromBlob(blob)); err != nil {
			return nil, nil, fmt.Errorf("line %d: %w", number, err)
		}
		if !slices.ContainsFunc(keks, func(kek []byte) bool { return bytes.Equal(kek, blob) }) {
			keks, lines = append(keks, blob), append(lines, number)
		}
		if len(keks) > maxKEKs {
			return nil, nil, fmt.Errorf("it holds more than %d KEKs", maxKEKs)
		}
	}
	if len(keks) == 0 {
		return nil, nil, errors.New("it holds no KEK")
	}
	return keks, lines, nil
}

// Line returns a wrapped KEK as the file holds it.
func Line(wrapped []byte) string { return base64.StdEncoding.EncodeToString(wrapped) }

// Digest names a wrapped KEK after "kek=" in the key id, so it must never
// change.
func Digest(wrapped []byte) string {
	sum := sha256.Sum256(wrapped)
	return hex.EncodeToString(sum[:8])
}
