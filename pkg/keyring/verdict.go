package keyring

import (
	"bytes"
	"context"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// verdict is what a probe found.
type verdict struct {
	// read may name the key that answered even if the probe failed.
	read awskms.Result
	err  error
	// adopted is the key that was adopted when a failure was attributed. A request
	// may have adopted another since.
	adopted string
	// isAliasFailure is set if err is not the adopted key's, but that of an alias or
	// of its new target. recheck is then the adopted key's own answer.
	isAliasFailure bool
	recheck        error
}

// adoptedErr is the failure that counts against the adopted key.
func (v verdict) adoptedErr() error {
	if v.isAliasFailure {
		return v.recheck
	}
	return v.err
}

// examine makes the calls of one probe.
func (k *Keyring) examine(ctx context.Context, scheduled bool) (v verdict) {
	defer k.containPanic(fault.Encrypt, &v.err)
	v.read, v.err = k.kms.Probe(ctx, k.writeContext())
	if err := k.checkConfirmed(v.read); err != nil {
		return verdict{err: err}
	}
	if v.read.KeyARN != "" {
		k.learnTarget(v.read.KeyARN)
	}
	if v.err == nil {
		v.err = k.checkAllowed(fault.Encrypt, v.read)
	}
	if v.err != nil {
		return k.attribute(ctx, v)
	}
	k.store.clearRefusal(holder{key: v.read.KeyARN, cache: k.writeCache()})
	v.err = k.follow(ctx, v.read, scheduled)
	return v
}

// follow adopts the key that answered a probe, if it is time to. Otherwise it
// makes sure that the adopted key works, since the probe did not.
func (k *Keyring) follow(ctx context.Context, read awskms.Result, scheduled bool) error {
	a, adopt := k.shouldAdopt(k.identify(read), scheduled)
	// The adopted key is asked even if it is about to be replaced, since that can
	// still fail.
	if a.proven && a.arn != read.KeyARN {
		switch err := k.kms.Recheck(ctx, a.blob, k.writeContext()); {
		case err != nil && !fault.ClassOf(err).IsTransient():
			k.store.refuse(a.arn)
			a, adopt = k.withdraw(), true
		case !adopt:
			return err
		}
	}

	keks := k.openSharedKEKs(ctx)
	if k.opts.Format != ciphertext.Envelope {
		keks = nil
	}
	switch shared, err := writingKEK(keks, read); {
	case adopt && err != nil:
		return err
	case adopt, shared != nil && !bytes.Equal(shared.Blob, a.blob):
		return k.adopt(a, read, shared)
	}
	return nil
}

// attribute finds out whose failure a probe of an alias has met. The alias may
// have moved, or an answer may be stale. Then the failure must not count
// against the adopted key, nor hide a refusal of that key.
func (k *Keyring) attribute(ctx context.Context, v verdict) verdict {
	k.mu.Lock()
	a := k.adopted
	k.mu.Unlock()
	v.adopted = a.arn
	f := *fault.Of(v.err)
	answered := f.Class.IsRefusal() || f.Class == fault.Outage && f.Code != ""
	if !k.name.IsAlias() || a.blob == nil || !answered || v.read.KeyARN == a.arn {
		return v
	}
	v.recheck = k.kms.Recheck(ctx, a.blob, k.writeContext())
	switch class := fault.ClassOf(v.recheck); {
	case v.recheck == nil:
		f.Fix += "; " + a.arn + " still decrypts, so the alias may have moved to another key"
		v.err, v.isAliasFailure = &f, true
	case class.IsRefusal() && !f.Class.IsRefusal():
		v.err = v.recheck
	case class.IsTransient():
		// If neither answer names a key, the refusal may be the adopted key's.
		v.isAliasFailure = v.read.KeyARN != ""
	}
	return v
}
