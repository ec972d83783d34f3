package keyring

import (
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

const (
	// holdTarget outlasts the time that an alias change takes to spread.
	holdTarget = 5 * time.Minute
	// kekLifetime is long because each KEK in use costs a KMS call at a cold
	// start.
	kekLifetime = 30 * 24 * time.Hour
)

// identity is the part of a key id that KMS decides.
type identity struct {
	arn      string
	material string // only under TrackKeyMaterial
}

// adoption is the key that new data goes under. It is replaced and never
// changed, so that the ARN, the key id and the KEK always belong together.
type adoption struct {
	identity
	keyID     string
	heldUntil time.Time

	// proven is true if KMS has decrypted blob, and has not refused since.
	// Nothing is written without that.
	proven bool
	blob   []byte
	made   time.Time
	// local is true if kek is set. blob is then the wrapped KEK.
	local bool
	kek   ciphertext.KEK
	// shared is true if kek is one of Options.KEKs.
	shared bool
}

// withdrawn returns a without its material.
func (a *adoption) withdrawn() *adoption {
	return &adoption{identity: a.identity, keyID: a.keyID, heldUntil: a.heldUntil, blob: a.blob}
}

func (k *Keyring) identify(read awskms.Result) identity {
	id := identity{arn: read.KeyARN}
	if k.opts.TrackKeyMaterial {
		id.material = read.MaterialID
	}
	return id
}

// expectedKeyID is the key id to give before KMS has proven the key. A running
// kube-apiserver goes on writing if it is the one that it has, and otherwise
// cannot take it up, since Encrypt fails.
func (k *Keyring) expectedKeyID(id identity) string {
	if len(k.opts.KEKs) > 0 && k.opts.Format == ciphertext.Envelope {
		return k.keyID(id, k.opts.KEKs[0])
	}
	return k.keyID(id, nil)
}

// keyID depends only on what every node shares.
func (k *Keyring) keyID(id identity, sharedKEK []byte) string {
	parts := keyid.Parts{Key: k.opts.Key, Envelope: k.opts.Format == ciphertext.Envelope, Material: id.material, Suffix: k.opts.KeyIDSuffix}
	if k.name.IsAlias() {
		parts.Key = id.arn
	}
	if sharedKEK != nil {
		parts.KEK = kekfile.Digest(sharedKEK)
	}
	if k.opts.Recovery != nil {
		parts.Recovery = k.opts.Recovery.Digest()
	}
	return parts.String()
}

// adopt replaces old with the key of a round trip that has just succeeded. It
// does nothing if old has been replaced or withdrawn meanwhile. In the
// envelope format the KEK is shared, or if that is nil the plaintext of the
// round trip, which must then be a probe's.
func (k *Keyring) adopt(old *adoption, read awskms.Result, shared *awskms.Result) error {
	id := k.identify(read)
	a := &adoption{identity: id, keyID: k.keyID(id, nil), heldUntil: old.heldUntil, proven: true, made: time.Now()}
	if shared != nil {
		read = *shared
		a.shared, a.keyID = true, k.keyID(k.identify(read), read.Blob)
	}
	a.blob = read.Blob
	moved := old.arn != "" && old.identity != id
	if moved {
		a.heldUntil = a.made.Add(holdTarget)
	}
	if k.opts.Format == ciphertext.Envelope {
		kek, err := ciphertext.KEKFrom(read.Plaintext)
		if err != nil {
			return err
		}
		a.local, a.kek = true, kek
		// It stays readable from memory after the next adoption.
		k.store.put(k.keks, 0, k.store.epoch(), read)
	}
	k.learnTarget(a.arn)

	k.mu.Lock()
	current := k.adopted == old
	if current {
		k.adopted, k.nextTarget = a, identity{}
	}
	k.mu.Unlock()
	if current && (moved || old.blob != nil && a.keyID != old.keyID) {
		k.log.Info("adopted another key", "key_id", a.keyID, "previous_key_id", old.keyID)
	}
	if current {
		k.logWritingKEK(a)
	}
	return nil
}

// shouldAdopt decides what a successful probe that met id means for the
// adoption that it returns.
func (k *Keyring) shouldAdopt(id identity, scheduled bool) (*adoption, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	a, agreed := k.adopted, k.nextTarget == id
	held := time.Now().Before(a.heldUntil)
	switch {
	case !a.proven:
		return a, true
	case id == a.identity:
		k.nextTarget = identity{}
		return a, a.local && !a.shared && time.Since(a.made) >= kekLifetime
	case k.health.state.isRefusal():
		return a, !held
	case !scheduled:
		return a, false
	}
	k.nextTarget = id
	return a, agreed && !held
}

// withdraw stops writes under the adopted key, which has refused.
func (k *Keyring) withdraw() *adoption {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.adopted = k.adopted.withdrawn()
	return k.adopted
}
