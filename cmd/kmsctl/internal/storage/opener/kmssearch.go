package opener

import (
	"context"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// candidate is one way to ask KMS about a blob.
type candidate struct {
	region  string
	key     string // a previous key's ARN, or empty for any key in the region
	context int    // an index into KMS.contexts
}

// candidates lists every context in the home region, then under each previous
// key. What last worked comes first, since KMS v1 has a blob for each object.
func (k *KMS) candidates(home string) []candidate {
	places := []candidate{{region: home}}
	for _, key := range k.previous {
		if key.Region != home {
			places = append(places, candidate{region: key.Region, key: key.String()})
		}
	}
	var all []candidate
	for _, c := range places {
		for c.context = range k.contexts {
			all = append(all, c)
		}
	}
	if last := k.lastGood.Load(); last != nil {
		if i := slices.Index(all, *last); i > 0 {
			all = slices.Concat(all[i:i+1], all[:i], all[i+1:])
		}
	}
	return all
}

// search asks until a candidate opens m. AWS denies a blob of another region,
// and a context that a policy does not allow, so a denial moves on too.
//
// The daemon's keyring searches too, but to other ends. It has one key and home
// region, lets no stored key id add another, and races its candidates against a
// deadline. Here no key is given, each value may name its region, the calls go
// one at a time under --kms-qps, and the answer says which key made the blob.
func (k *KMS) search(ctx context.Context, m ciphertext.Message, home string) (Answer, error) {
	var failure error
	settled := map[candidate]bool{} // the places where no other context can help
	for _, c := range k.candidates(home) {
		place := candidate{region: c.region, key: c.key}
		if settled[place] {
			continue
		}
		answer, err := k.decrypt(ctx, c, m)
		class := fault.ClassOf(err)
		switch {
		case err == nil:
			k.lastGood.Store(&c)
			return Answer{answer.KeyARN, k.contexts[c.context], answer.Plaintext}, nil
		case class == fault.Revoked && c.key == "":
			return Answer{}, err // KMS has found the blob's own key
		case weight(err) > weight(failure):
			failure = err
		}
		settled[place] = class != fault.BadData && class != fault.Denied
	}
	return Answer{}, failure
}

// weight orders the failures of one search. A candidate that was out of reach
// may be the right one, and so may one that refused.
func weight(err error) int {
	class := fault.ClassOf(err)
	if class.IsTransient() {
		class = fault.Outage
	}
	return slices.Index([]fault.Class{fault.BadData, fault.Denied, fault.Revoked, fault.Outage}, class)
}
