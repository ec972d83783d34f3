package census

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// maxFailures ends the questions to KMS. One failure already sinks the proof,
// and each v1 object would add another refusal to CloudTrail.
const maxFailures = 50

// keyUse learns which KMS key and which encryption context each object needs.
type keyUse struct {
	known   evidence           // by the key that the key id, or KMS, names
	unknown evidence           // by reason
	pending map[question]tally // what KMS has not been asked
	names   map[string]keyname.Name

	contexts evidence // by the context that KMS accepts, as config.FormatContext gives it
	unopened evidence // by reason, though the key id names the key
}

// question is a KMS blob. Objects that share a seed or a KEK share one.
type question struct {
	format   ciphertext.Format
	blob     string
	region   string
	resource string
	named    bool // the key id names the key
}

func newKeyUse() *keyUse {
	return &keyUse{
		known: evidence{}, unknown: evidence{}, pending: map[question]tally{}, names: map[string]keyname.Name{},
		contexts: evidence{}, unopened: evidence{},
	}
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
	// An alias says nothing: it may have moved since the object was written.
	q := question{v.Wrapped.Format, string(v.Wrapped.Blob), name.Region, resource, name.ID != ""}
	if q.named {
		u.known.add(resource, name.String(), one(etcdKey))
	}
	u.pending[q] = u.pending[q].plus(one(etcdKey))
}

// Inquiry says what to ask KMS about. That always includes the objects under the
// prefix whose key the stored bytes do not name, which otherwise fail every proof about keys.
type Inquiry struct {
	// Keys are those of the claims. The first ARN gives the region for a value that names none.
	Keys []keyname.Name
	// Outside adds such values outside the prefix, which ProveUnused needs.
	Outside bool
	// Contexts adds every wrapped key under the prefix, to learn its context.
	Contexts bool
}

// questions returns those under the prefix first, so that another cluster's
// failures cannot end the inquiry before them.
func (u *keyUse) questions(inquiry Inquiry) []question {
	var inside, outside []question
	for q := range u.pending {
		switch {
		case q.resource != "" && (!q.named || inquiry.Contexts):
			inside = append(inside, q)
		case !q.named && inquiry.Outside:
			outside = append(outside, q)
		}
	}
	return append(inside, outside...)
}

// AskKMS has KMS decrypt wrapped keys, to learn the key and the context of each.
func (c *Census) AskKMS(ctx context.Context, kms *opener.KMS, inquiry Inquiry, progress io.Writer) error {
	u, region := c.keys, regionOf(inquiry.Keys)
	questions := u.questions(inquiry)
	if len(questions) == 0 {
		return nil
	}
	why := "whose key the stored bytes do not name"
	if inquiry.Contexts {
		why = "whose encryption context the stored bytes do not name"
	}
	fmt.Fprintf(progress, "Asking KMS about %s %s.\n", terminal.Plural(len(questions), "ciphertext"), why)
	task := terminal.Begin(ctx, "asking KMS", len(questions))
	defer task.End()
	var (
		mu       sync.Mutex
		failures atomic.Int64
		calls    errgroup.Group
	)
	calls.SetLimit(opener.Concurrency)
	for _, q := range questions {
		calls.Go(func() error {
			answer, err := opener.Answer{}, errors.New("KMS was not asked, having failed too often")
			if failures.Load() < maxFailures && ctx.Err() == nil {
				answer, err = kms.Ask(ctx, ciphertext.Message{Format: q.format, Blob: []byte(q.blob)}, cmp.Or(q.region, region))
			}
			mu.Lock()
			defer mu.Unlock()
			if !u.settle(q, answer, err) {
				failures.Add(1)
			}
			task.Add(1)
			return ctx.Err()
		})
	}
	return calls.Wait()
}

// settle records an answer, and reports whether it names a key.
func (u *keyUse) settle(q question, answer opener.Answer, err error) bool {
	objects := u.pending[q]
	delete(u.pending, q)
	if err == nil && u.name(answer.KeyARN).ID == "" {
		err = fmt.Errorf("KMS answered with %.200q, which is not a key's ARN", answer.KeyARN)
	}
	switch {
	case err != nil && q.named:
		u.unopened.add(q.resource, err.Error(), objects)
	case err != nil:
		u.unknown.add(q.resource, err.Error(), objects)
	default:
		u.contexts.add(q.resource, config.FormatContext(answer.Context), objects)
		if !q.named {
			u.known.add(q.resource, answer.KeyARN, objects)
		}
	}
	return err == nil
}

// unknownWithin returns, as obstacles, the objects in a scope whose key is not known.
func (u *keyUse) unknownWithin(covers scope) tallies {
	obstacles := tallies{}
	for reason, t := range u.unknown.within(covers) {
		obstacles.add("key unknown: "+reason, t)
	}
	for q, t := range u.pending {
		if covers(q.resource) && !q.named {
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
