package keyring

import (
	"context"
	"crypto/subtle"
	"errors"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// Sealed is a ciphertext, with what KMS v2 stores beside it.
type Sealed struct {
	Ciphertext []byte
	// KeyID names the key that made Ciphertext.
	KeyID       string
	Annotations map[string][]byte
	// RequestID is AWS's, if KMS was called.
	RequestID string
}

// Encrypt encrypts a KMS v1 data key, whose key id nobody stores.
func (k *Keyring) Encrypt(ctx context.Context, plaintext []byte) (Sealed, error) {
	return k.encrypt(ctx, plaintext, false)
}

// EncryptSeed encrypts a KMS v2 seed. It adds the recovery copy, and under
// TrackKeyMaterial learns the material by decrypting the new blob.
func (k *Keyring) EncryptSeed(ctx context.Context, seed []byte) (Sealed, error) {
	sealed, err := k.encrypt(ctx, seed, k.opts.TrackKeyMaterial)
	if err != nil || k.opts.Recovery == nil {
		return sealed, err
	}
	if sealed.Annotations, err = k.opts.Recovery.Annotations(seed); err != nil {
		return Sealed{}, &fault.Error{
			Class: fault.Outage, Op: fault.Encrypt, Key: k.opts.Key,
			Cause: "cannot make the recovery copy: " + err.Error(), Fix: "check --recovery-recipients-file",
		}
	}
	return sealed, nil
}

func (k *Keyring) encrypt(ctx context.Context, plaintext []byte, learnMaterial bool) (Sealed, error) {
	if err := ciphertext.CheckPlaintext(plaintext); err != nil {
		return Sealed{}, k.badData(fault.Encrypt, err, "send a data key, not the data")
	}
	if a := k.localKey(); a != nil {
		return a.seal(plaintext)
	}
	ctx, cancel := inTime(ctx)
	defer cancel()
	a, err := k.awaitProof(ctx)
	if err != nil {
		return Sealed{}, err
	}
	if a.local {
		return a.seal(plaintext)
	}

	made, keyID, err := k.encryptDirect(ctx, a, plaintext, learnMaterial)
	if !errors.Is(ctx.Err(), context.Canceled) {
		k.notice(made, err)
	}
	if err != nil {
		return Sealed{}, err
	}
	return Sealed{Ciphertext: ciphertext.FromBlob(made.Blob), KeyID: keyID, RequestID: made.RequestID}, nil
}

// encryptDirect returns KMS's blob of plaintext, and the key id that names
// the key which made it.
func (k *Keyring) encryptDirect(ctx context.Context, a *adoption, plaintext []byte, learnMaterial bool) (awskms.Result, string, error) {
	// The operator's name comes first, since policies can depend on it.
	made, err := k.kms.Encrypt(ctx, k.opts.Key, plaintext, k.writeContext())
	if err != nil {
		return made, "", err
	}
	if made.KeyARN != a.arn {
		switch pinned, err := k.kms.Encrypt(ctx, a.arn, plaintext, k.writeContext()); {
		case err == nil:
			made = pinned
		case !fault.ClassOf(err).IsRefusal():
			return pinned, "", err
		}
	}
	if made.KeyARN == a.arn && !learnMaterial {
		return made, a.keyID, nil
	}

	// No probe has proven this key, or its material is not known.
	if err := k.checkConfirmed(made); err != nil {
		return made, "", err
	}
	read, err := k.kms.Decrypt(ctx, made.Blob, k.writeContext())
	if err != nil {
		return read, "", err
	}
	if err := k.checkAllowed(fault.Encrypt, read); err != nil {
		return read, "", err
	}
	if subtle.ConstantTimeCompare(read.Plaintext, plaintext) != 1 {
		return read, "", &fault.Error{
			Class: fault.Outage, Op: fault.Encrypt, Key: k.opts.Key,
			Cause: "KMS did not return what was encrypted", Fix: "check --kms-endpoint and any proxy",
		}
	}
	id := k.identify(read)
	if id != a.identity {
		err = k.adopt(a, read, nil)
	}
	return made, k.keyID(id, nil), err
}

// usable returns the adoption if data may be written under it. The caller
// holds mu.
func (k *Keyring) usable() *adoption {
	if state := k.state(); !k.adopted.proven || state == GraceExpired || state.isRefusal() || k.stalled() {
		return nil
	}
	return k.adopted
}

// localKey returns the adoption if it is usable and has a KEK.
func (k *Keyring) localKey() *adoption {
	k.mu.Lock()
	defer k.mu.Unlock()
	if a := k.usable(); a != nil && a.local {
		return a
	}
	return nil
}

func (a *adoption) seal(plaintext []byte) (Sealed, error) {
	envelope, err := a.kek.Seal(a.blob, plaintext)
	return Sealed{Ciphertext: envelope, KeyID: a.keyID}, err
}

// awaitProof returns a key that KMS is known to decrypt. Without one it waits
// for a probe that begins after the request, unless the key is known to be
// refused. However long its caller would wait, it does not ask again.
func (k *Keyring) awaitProof(ctx context.Context) (*adoption, error) {
	for arrived := time.Now(); ; {
		k.mu.Lock()
		a, state, probed, answered := k.usable(), k.health.state, k.probed, k.probeBegan.After(arrived)
		k.mu.Unlock()
		if a != nil {
			return a, nil
		}
		if state != Starting {
			k.nudge()
		}
		if !state.isRefusal() && !answered {
			select {
			case <-probed:
				continue
			case <-ctx.Done():
			}
		}
		return nil, k.unproven()
	}
}

func (k *Keyring) unproven() error {
	h := k.Health()
	if h.Reason == nil || h.State == Starting {
		return k.timeoutError(fault.Encrypt)
	}
	f := *fault.Of(h.Reason)
	if f.Op == fault.Decrypt {
		f.Op, f.Cause = fault.Encrypt, "nothing is written that could not be read back: "+f.Cause
	}
	return &f
}
