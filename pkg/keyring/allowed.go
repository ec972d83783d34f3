package keyring

import (
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// maxOtherKeys bounds how many other keys are named in the log.
const maxOtherKeys = 256

// isAllowed applies AllowedKeys. An alias's target gets no pass: whoever can
// move the alias would otherwise choose the key.
func (k *Keyring) isAllowed(arn string) bool {
	if len(k.allowed) == 0 {
		return true
	}
	name, err := keyname.Parse(arn)
	same := func(other keyname.Name) bool { return keyname.Same(name, other) }
	return err == nil && (same(k.name) || slices.ContainsFunc(k.allowed, same) || slices.ContainsFunc(k.previous, same))
}

func (k *Keyring) checkAllowed(op string, read awskms.Result) error {
	if k.isAllowed(read.KeyARN) {
		return nil
	}
	return &fault.Error{
		Class: fault.Denied, Op: op, Key: k.opts.Key, Region: read.Region, RequestID: read.RequestID,
		Cause: "KMS used " + read.KeyARN + ", which is not in --allowed-keys", Fix: "add it there if the key is yours",
	}
}

// checkConfirmed refuses to write under a key that only a replica region's alias
// vouches for, since the home region may be unable to read it. AllowedKeys can
// vouch in the home region's place, but only by a name that the key has there.
func (k *Keyring) checkConfirmed(made awskms.Result) error {
	key, _ := keyname.Parse(made.KeyARN) // in its home-region form
	atHome := func(listed keyname.Name) bool {
		return keyname.Same(key, listed) && (!listed.IsARN() || listed.Region == key.Region)
	}
	if !made.Unconfirmed || slices.ContainsFunc(k.allowed, atHome) {
		return nil
	}
	return &fault.Error{
		Class: fault.Outage, Op: fault.Encrypt, Key: k.opts.Key, Region: key.Region,
		Cause: "the home region has not said which key the alias names, and might not read what a replica region writes under " + key.ID,
		Fix:   "restore the route to it; to start without it, list the key's ARN in that region in --allowed-keys, or give that ARN as --key",
	}
}

// countOtherKey counts a decryption under a key that is not the adopted one,
// and logs the first under each.
func (k *Keyring) countOtherKey(read awskms.Result, served bool) {
	k.mu.Lock()
	other := k.isOther(read.KeyARN) || !served
	first := other && served && !k.others[read.KeyARN] && len(k.others) < maxOtherKeys
	if first {
		k.others[read.KeyARN] = true
	}
	k.mu.Unlock()

	switch {
	case other && served:
		k.metrics.otherServed.Inc()
	case other:
		k.metrics.otherRefused.Inc()
	}
	if first {
		k.log.Warn("decrypted data under another key", "other_key", read.KeyARN, "aws_request_id", read.RequestID,
			"remedy", "after a rotation, run kmsctl migrate; otherwise find out who wrote it, and set --allowed-keys")
	}
}

// isOther is false while an alias's target is not known. The caller holds mu.
func (k *Keyring) isOther(arn string) bool {
	if k.adopted.arn != "" {
		return arn != k.adopted.arn
	}
	return !k.name.IsAlias() && !isKey(arn, k.name)
}
