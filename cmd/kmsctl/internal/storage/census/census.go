// Package census counts what etcd holds by provider, key and format, and proves
// claims about it. It decrypts no object.
package census

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// UnknownFormat is the format of a value that cannot be parsed.
const UnknownFormat = "unknown"

// Class is what the objects of a Group have in common.
type Class struct {
	Resource     string         `json:"resource"`
	Provider     encconfig.Kind `json:"provider"`
	ProviderName string         `json:"providerName"`
	KeyID        string         `json:"keyID"`
	Format       string         `json:"format"`
	Recovery     bool           `json:"recovery"`
}

// Group counts the objects of one Class.
type Group struct {
	Class
	Count int `json:"count"`
}

// Outside counts what is not under the prefix.
type Outside struct {
	Keys      int `json:"keys"`
	Encrypted int `json:"encrypted"`
}

// Census is a scan.Visitor that counts. Its groups hold the objects under the
// prefix. The evidence for proofs also takes in every encrypted value outside
// it, so that a wrong prefix hides nothing.
type Census struct {
	Outside Outside

	store     *locate.Store
	forProofs bool
	groups    map[Class]tally
	doubt     error // why the store may hold more than was read

	unparsed evidence // by reason
	formats  evidence
	keys     *keyUse
}

// New returns a Census for one scan of store. Only one that is for proofs proves
// anything; that compares every member of etcd.
func New(store *locate.Store, forProofs bool) *Census {
	return &Census{
		store: store, forProofs: forProofs, groups: map[Class]tally{}, unparsed: evidence{}, formats: evidence{}, keys: newKeyUse(),
		doubt: errors.New("this census was taken only to count"),
	}
}

// Take scans all of store with a new Census, and any other visitors.
func Take(ctx context.Context, store *locate.Store, forProofs bool, others ...scan.Visitor) (*Census, error) {
	c := New(store, forProofs)
	if err := store.ScanAll(ctx, append(others, c)...); err != nil {
		return nil, err
	}
	return c, nil
}

// Finish implements scan.Visitor.
func (c *Census) Finish(ctx context.Context) error {
	if c.forProofs {
		c.doubt = c.store.Vouch(ctx)
	}
	return ctx.Err()
}

// Visit implements scan.Visitor.
func (c *Census) Visit(_ context.Context, o scan.Object) {
	if !o.Inside {
		c.Outside.Keys++
		if !stored.IsEncrypted(o.Value) {
			return
		}
		c.Outside.Encrypted++
	}

	key, v := o.Place, o.Parsed
	var format string
	switch {
	case v.Err != nil:
		format = UnknownFormat
		c.unparsed.add(key.Resource, v.Err.Error(), one(o.Key))
	case v.Provider.IsKMS():
		format = v.Wrapped.Format.String()
		c.formats.add(key.Resource, format, one(o.Key))
		if c.forProofs {
			c.keys.add(key.Resource, o.Key, v)
		}
	}
	if o.Inside {
		class := Class{key.Resource, v.Provider, v.Name, v.KeyID, format, len(v.RecoveryCopy) > 0}
		c.groups[class] = c.groups[class].plus(one(o.Key))
	}
}

// Groups returns the objects under the prefix, ordered by resource and provider.
func (c *Census) Groups() []Group {
	var groups []Group
	for class, t := range c.groups {
		groups = append(groups, Group{class, t.count})
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.ProviderName, b.ProviderName),
			cmp.Compare(a.Format, b.Format), cmp.Compare(a.KeyID, b.KeyID), cmp.Compare(a.Count, b.Count))
	})
	return groups
}

// has reports whether some class of objects under the prefix satisfies is.
func (c *Census) has(is func(Class) bool) bool {
	for class := range c.groups {
		if is(class) {
			return true
		}
	}
	return false
}

// EncryptedResources returns the resources that have an encrypted object.
func (c *Census) EncryptedResources() map[string]bool {
	resources := map[string]bool{}
	for class := range c.groups {
		if class.Provider != encconfig.Identity && class.Provider != encconfig.Unknown {
			resources[class.Resource] = true
		}
	}
	return resources
}

// OldPlaintext counts the plaintext that etcd keeps in old revisions of the
// resources that have an encrypted object.
func (c *Census) OldPlaintext(ctx context.Context) (int, error) {
	resources, count := c.EncryptedResources(), 0
	if len(resources) == 0 {
		return 0, nil
	}
	isEncrypted := func(etcdKey string) bool {
		key, _ := c.store.Prefix.Split(etcdKey)
		return resources[key.Resource]
	}
	err := c.store.History(ctx, isEncrypted, func(r etcd.Record) {
		if !stored.IsEncrypted(r.Value) {
			count++
		}
	})
	return count, err
}
