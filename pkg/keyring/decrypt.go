package keyring

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// Opened is a plaintext. It prints as redacted.
type Opened struct {
	Plaintext []byte
	// RequestID is AWS's, if KMS was called.
	RequestID string
}

// Format implements fmt.Formatter.
func (Opened) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[redacted]") }

// Decrypt reads either format, under any key. It asks KMS whatever the state
// of this Keyring's key, since the data may be under an earlier one.
func (k *Keyring) Decrypt(ctx context.Context, data []byte) (Opened, error) {
	return k.DecryptSeed(ctx, data, "")
}

// DecryptSeed is Decrypt for KMS v2, which stores a key id beside the data. The
// key id is not trusted: it only orders the search, and appears in errors.
func (k *Keyring) DecryptSeed(ctx context.Context, data []byte, keyID string) (Opened, error) {
	opened, err := k.decrypt(ctx, data, keyID)
	return opened, nameStoredKey(err, keyID)
}

func (k *Keyring) decrypt(ctx context.Context, data []byte, keyID string) (Opened, error) {
	const fixStored = "check that this provider wrote the value, or restore it from a backup"
	msg, err := ciphertext.Parse(data)
	if err != nil {
		return Opened{}, k.badData(fault.Decrypt, err, "")
	}
	if msg.Format == ciphertext.Direct {
		opened, err := k.unwrap(ctx, &query{cache: k.direct, blob: msg.Blob, storedKeyID: keyID})
		opened.Plaintext = slices.Clone(opened.Plaintext)
		return opened, err
	}

	kek, requestID, err := k.kekOf(ctx, msg.Blob, keyID)
	if err != nil {
		return Opened{}, err
	}
	plaintext, err := msg.Open(kek)
	if err != nil {
		return Opened{}, k.badData(fault.Decrypt, err, fixStored)
	}
	return Opened{Plaintext: plaintext, RequestID: requestID}, nil
}

func (k *Keyring) kekOf(ctx context.Context, wrapped []byte, keyID string) (ciphertext.KEK, string, error) {
	if a := k.localKey(); a != nil && bytes.Equal(a.blob, wrapped) {
		k.metrics.lookup(k.keks, true)
		return a.kek, "", nil
	}
	opened, err := k.unwrap(ctx, &query{cache: k.keks, blob: wrapped, storedKeyID: keyID})
	if err != nil {
		return ciphertext.KEK{}, "", err
	}
	kek, err := ciphertext.KEKFrom(opened.Plaintext)
	if err != nil {
		return kek, "", k.badData(fault.Decrypt, err, "check that this provider wrote the value")
	}
	return kek, opened.RequestID, nil
}

// fetch is search, and caches what it finds unless there has been a purge
// since epoch.
func (k *Keyring) fetch(ctx context.Context, q *query, epoch uint64) []*attempt {
	attempts := k.search(ctx, q)
	if a := attempts[0]; a.err == nil {
		a.read.Blob = q.blob
		k.store.put(q.cache, a.context, epoch, a.read)
	}
	return attempts
}
