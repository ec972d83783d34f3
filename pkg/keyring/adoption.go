package keyring

import (
	"strings"
	"time"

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

// keyID depends only on what every node shares.
func (k *Keyring) keyID(id identity) string {
	name := k.opts.Key
	if k.name.IsAlias() {
		name = id.arn
	}
	var marks []string
	if k.opts.Format == ciphertext.Envelope {
		marks = append(marks, "envelope")
	}
	if k.opts.Recovery != nil {
		marks = append(marks, "recovery="+k.opts.Recovery.Digest())
	}
	if id.material != "" {
		marks = append(marks, "material="+id.material)
	}
	if k.opts.KeyIDSuffix != "" {
		marks = append(marks, "suffix="+k.opts.KeyIDSuffix)
	}
	if len(marks) == 0 {
		return name
	}
	return name + "#" + strings.Join(marks, ",")
}

// adopt replaces old with the key of a round trip that has just succeeded. It
// does nothing if old has been replaced or withdrawn meanwhile. In the
// envelope format the round trip must be a probe's, whose plaintext becomes
// the KEK.
func (k *Keyring) adopt(old *adoption, read awskms.Result) error {
	id := k.identify(read)
	a := &adoption{identity: id, keyID: k.keyID(id), heldUntil: old.heldUntil, proven: true, blob: read.Blob, made: time.Now()}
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
		k.store.put(k.keks, k.keks.slot(read.Blob), k.store.epoch(), read)
	}

	k.mu.Lock()
	current := k.adopted == old
	if current {
		k.adopted, k.candidate = a, identity{}
	}
	k.mu.Unlock()
	if current && moved {
		k.log.Info("adopted another key", "key_id", a.keyID, "previous_key_id", old.keyID)
	}
	return nil
}

// shouldAdopt decides what a successful probe that met id means for the
// adoption that it returns.
func (k *Keyring) shouldAdopt(id identity, scheduled bool) (*adoption, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	a, agreed := k.adopted, k.candidate == id
	switch {
	case !a.proven:
		return a, true
	case id == a.identity:
		k.candidate = identity{}
		return a, a.local && time.Since(a.made) >= kekLifetime
	case !scheduled:
		return a, false
	}
	k.candidate = id
	return a, agreed && !time.Now().Before(a.heldUntil)
}
