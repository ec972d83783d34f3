package census

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// maxFailures ends the questions to KMS. One failure already sinks the proof,
// and each v1 object would add another refusal to CloudTrail.
const maxFailures = 50

// keyUse learns which KMS key each object needs.
type keyUse struct {
	known   evidence           // by the key that the key id, or KMS, names
	pending map[question]tally // where only KMS can tell
	unknown evidence           // by reason
	names   map[string]keyname.Name
}

// question is a KMS blob. Objects that share a seed or a KEK share one.
type question struct {
	format   ciphertext.Format
	blob     string
	region   string
	resource string
}

func newKeyUse() *keyUse {
	return &keyUse{known: evidence{}, pending: map[question]tally{}, unknown: evidence{}, names: map[string]keyname.Name{}}
}

// name returns what a key id or ARN names, or the zero Name.
func (u *keyUse) name(keyID string) keyname.Name {
	name, ok := u.names[keyID]
	if !ok {
		if parsed, err := keyid.Key(keyID); err == nil && (parsed.IsAlias() || isKeyID(parsed.ID)) {
			name = parsed
		}
		u.names[keyID] = name
	}
	return name
}

func (u *keyUse) add(resource, etcdKey string, v stored.Value) {
	name := u.name(v.KeyID)
	if name.ID != "" {
		u.known.add(resource, name.String(), one(etcdKey))
		return
	}
	// An alias says nothing: it may have moved since the object was written.
	q := question{v.Wrapped.Format, string(v.Wrapped.Blob), name.Region, resource}
	u.pending[q] = u.pending[q].plus(one(etcdKey))
}

// AskKMS learns the keys that the stored bytes do not name, which otherwise
// fail every proof about keys. Where a value names no region either, it asks in
// that of the first ARN among keys.
func (c *Census) AskKMS(ctx context.Context, kms *opener.KMS, keys []keyname.Name, progress io.Writer) error {
	u, region := c.keys, regionOf(keys)
	if len(u.pending) == 0 {
		return nil
	}
	fmt.Fprintf(progress, "Asking KMS about %s whose key the stored bytes do not name.\n", terminal.Plural(len(u.pending), "ciphertext"))
	task := terminal.Begin(ctx, "asking KMS", len(u.pending))
	defer task.End()
	var (
		mu       sync.Mutex
		failures int
		calls    errgroup.Group
	)
	calls.SetLimit(opener.Concurrency)
	for _, q := range slices.Collect(maps.Keys(u.pending)) {
		mu.Lock()
		enough := failures >= maxFailures
		mu.Unlock()
		if enough || ctx.Err() != nil {
			break
		}
		calls.Go(func() error {
			arn, err := kms.KeyARN(ctx, ciphertext.Message{Format: q.format, Blob: []byte(q.blob)}, cmp.Or(q.region, region))
			mu.Lock()
			defer mu.Unlock()
			if err == nil && u.name(arn).ID == "" {
				err = fmt.Errorf("KMS answered with %.200q, which is not a key's ARN", arn)
			}
			if err != nil {
				failures++
				u.unknown.add(q.resource, err.Error(), u.pending[q])
			} else {
				u.known.add(q.resource, arn, u.pending[q])
			}
			delete(u.pending, q)
			task.Add(1)
			return ctx.Err()
		})
	}
	err := cmp.Or(calls.Wait(), ctx.Err())
	for q, t := range u.pending {
		u.unknown.add(q.resource, "KMS was not asked, having failed too often", t)
	}
	clear(u.pending)
	return err
}

// unknownWithin returns, as obstacles, the objects in a scope whose key is not known.
func (u *keyUse) unknownWithin(covers scope) tallies {
	obstacles := tallies{}
	for reason, t := range u.unknown.within(covers) {
		obstacles.add("key unknown: "+reason, t)
	}
	for q, t := range u.pending {
		if covers(q.resource) {
			obstacles.add("key unknown: the stored bytes name no key, and KMS was not asked; 'kmsctl inspect' asks it, except under --offline", t)
		}
	}
	return obstacles
}

// KeyCount counts the objects that need one key.
type KeyCount struct {
	Key   string `json:"key"`
	Count int    `json:"count"`
}

// KeysInUse returns the keys that are known to be needed.
func (c *Census) KeysInUse() []KeyCount {
	var keys []KeyCount
	known := c.keys.known.within(everything)
	for _, key := range slices.Sorted(maps.Keys(known)) {
		keys = append(keys, KeyCount{key, known[key].count})
	}
	return keys
}

func regionOf(keys []keyname.Name) string {
	for _, key := range keys {
		if key.IsARN() {
			return key.Region
		}
	}
	return ""
}
