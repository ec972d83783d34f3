package keyring

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

func (k *Keyring) readPreviousKeys() error {
	for _, key := range k.opts.PreviousKeys {
		switch name, err := keyname.Parse(key); {
		case err != nil:
			return err
		case !name.IsKeyARN():
			return fmt.Errorf("the previous key %s is not a key ARN", key)
		case k.name.IsARN() && isReplica(name, k.name):
			return fmt.Errorf("the previous key %s is a replica of %s, and would be a way round its refusal", key, k.name)
		default:
			k.previous = append(k.previous, name)
		}
	}
	return nil
}

// readContexts lists the operator's contexts without repeats, the current one
// first.
func readContexts(opts Options) ([]map[string]string, error) {
	var all []map[string]string
	for _, ec := range append([]map[string]string{opts.Context}, opts.PreviousContexts...) {
		for name := range ec {
			if strings.EqualFold(name, ciphertext.PurposeKey) {
				return nil, errors.New("an encryption context may not hold " + ciphertext.PurposeKey + ", or Decrypt would hand out KEKs")
			}
		}
		if !slices.ContainsFunc(all, func(other map[string]string) bool { return maps.Equal(ec, other) }) {
			all = append(all, ec)
		}
	}
	return all, nil
}

// isReplica reports whether a and b are one key in two regions.
func isReplica(a, b keyname.Name) bool {
	return a.MultiRegion() && keyname.Same(a, b) && a.Region != b.Region
}

// currentKeys returns what Options.Key stands for: the adopted key and the
// one that answered the latest probe, or else the name as it was given.
func (k *Keyring) currentKeys() []keyname.Name {
	k.mu.Lock()
	arns := []string{k.adopted.arn, k.target}
	k.mu.Unlock()
	var names []keyname.Name
	for _, arn := range slices.Compact(arns) {
		if name, err := keyname.Parse(arn); err == nil {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return []keyname.Name{k.name}
	}
	return names
}

// usablePreviousKeys leaves out each replica of a key that is or was current,
// which would answer after that key had refused.
//
// While an alias's target is unknown any multi-Region key may be one, and
// unsure then reports that some are left out.
func (k *Keyring) usablePreviousKeys() (usable []keyname.Name, unsure bool) {
	if len(k.previous) == 0 {
		return nil, false
	}
	current := k.currentKeys()
	for _, name := range k.previous {
		switch _, wasReplica := k.replicas.Load(name); {
		case wasReplica:
		case current[0].IsAlias() && name.MultiRegion() && name.Region != current[0].Region:
			unsure = true
		case !slices.ContainsFunc(current, func(key keyname.Name) bool { return isReplica(name, key) }):
			usable = append(usable, name)
		}
	}
	return usable, unsure
}

// learnTarget records the key that KMS has used for Options.Key, and drops
// what a previous key has decrypted if it turns out to be a replica of that.
func (k *Keyring) learnTarget(arn string) {
	k.mu.Lock()
	k.target = arn
	k.mu.Unlock()
	target, _ := keyname.Parse(arn)
	for _, name := range k.previous {
		if !isReplica(name, target) {
			continue
		}
		if _, known := k.replicas.LoadOrStore(name, true); !known {
			k.store.refuse(name.String())
			k.log.Error("a previous key is a replica of the current key, and is not used", "previous_key", name.String(),
				"remedy", "remove it from --previous-key; for failover use --replica-regions")
		}
	}
}

// previousKey returns the index of the previous key that name is, or -1.
func (k *Keyring) previousKey(name keyname.Name) int {
	return slices.IndexFunc(k.previous, func(previous keyname.Name) bool {
		return keyname.Same(name, previous) && (!name.IsARN() || name.Region == previous.Region)
	})
}
