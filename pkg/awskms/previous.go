package awskms

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// DecryptWith decrypts blob with the key that keyARN names and no other, in
// that key's own region. With no keyARN it is Decrypt for an earlier context.
// Either way its calls are kept apart from Decrypt's, and cannot hold them up.
// It keeps trying until ctx ends, so ctx should have a deadline.
func (c *Client) DecryptWith(ctx context.Context, keyARN string, blob []byte, encryptionContext map[string]string) (Result, error) {
	op, err := c.decryptionWith(keyARN, blob, encryptionContext)
	if err != nil {
		return Result{}, err
	}
	return c.request(ctx, op)
}

// RecheckWith is Recheck for a blob that DecryptWith has decrypted.
func (c *Client) RecheckWith(ctx context.Context, keyARN string, blob []byte, encryptionContext map[string]string) error {
	op, err := c.decryptionWith(keyARN, blob, encryptionContext)
	if err == nil {
		_, err = c.recheck(ctx, op)
	}
	return err
}

func (c *Client) decryptionWith(keyARN string, blob []byte, ec map[string]string) (*operation, error) {
	if keyARN == "" {
		op := c.storedDecryption(blob, ec)
		op.lane = laneID{kind: earlierReads}
		return op, nil
	}
	name, err := keyname.Parse(keyARN)
	if err != nil || !name.IsKeyARN() {
		return nil, &fault.Error{Class: fault.BadData, Op: fault.Decrypt, Cause: "the key is not named by its ARN", Fix: "give a key ARN"}
	}
	op := c.decryption(name, blob, ec)
	op.route = func(h *held) []*region { return []*region{c.region(h, name.Region)} }
	return op, nil
}

// otherRegions holds the regions that only DecryptWith calls.
type otherRegions struct {
	mu      sync.Mutex
	regions map[string]*region
}

// region returns a way to one region, with no failover and no probes.
func (c *Client) region(h *held, name string) *region {
	if home := h.regions.all[0]; home.name == name {
		return home
	}
	e := &c.otherRegions
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.regions == nil {
		e.regions = make(map[string]*region)
	}
	if e.regions[name] == nil {
		opts := c.opts
		opts.ReplicaRegions = nil
		e.regions[name] = newRegions(h.config, name, opts).all[0]
	}
	return e.regions[name]
}

// everyRegion lists the regions that may have connections.
func (c *Client) everyRegion() []*region {
	c.otherRegions.mu.Lock()
	defer c.otherRegions.mu.Unlock()
	all := slices.Collect(maps.Values(c.otherRegions.regions))
	if h := c.source.current.Load(); h != nil {
		all = append(all, h.regions.all...)
	}
	return all
}
