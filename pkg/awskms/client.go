// Package awskms calls AWS KMS for a caller that has three seconds: it keeps
// credentials fresh, repeats slow and failed attempts, fails over between the
// regions of a multi-Region key, and classifies every error.
package awskms

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/priority"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// Options configure a Client. Every field is optional.
type Options struct {
	// Key is the key that Probe tests. The region in its ARN is the home
	// region, whatever Region says.
	Key            string
	Region         string
	ReplicaRegions []string
	// Endpoint is the base URL of KMS. "{region}" in it stands for the
	// region being called.
	Endpoint string

	Profile         string
	RoleARN         string
	RoleExternalID  string
	RoleSessionName string
	SourceARN       string

	// RetryTokens is the size of each budget for extra attempts, of which
	// each takes five. The default is 500.
	RetryTokens int

	Logger     *slog.Logger
	Registerer prometheus.Registerer
}

// Result is KMS's answer.
type Result struct {
	Blob      []byte
	Plaintext []byte
	// KeyARN is the key that did the work, in its home-region form.
	KeyARN string
	// MaterialID is set by Decrypt and Probe, if KMS reports one.
	MaterialID string
	Region     string
	// Replica is true if Region is not the home region.
	Replica bool
	// Unconfirmed is true if a replica region chose the key by an alias that the
	// home region has not yet resolved. The home region may have no such key.
	Unconfirmed bool
	RequestID   string
}

// Format implements fmt.Formatter, and leaves out the plaintext.
func (r Result) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "answer of %s in %s", r.KeyARN, r.Region)
}

// keyOnly returns what r says about its key.
func (r Result) keyOnly() Result {
	return Result{KeyARN: r.KeyARN, Unconfirmed: r.Unconfirmed}
}

// Client calls KMS on behalf of one key. It is safe for concurrent use.
type Client struct {
	opts    Options
	key     keyname.Name
	log     *slog.Logger
	metrics *metrics
	source  *source

	life context.Context // ends at Close
	stop context.CancelFunc

	// target is the key that answered the latest probe at home.
	target       atomic.Pointer[keyname.Name]
	otherRegions otherRegions
	lastTrouble  atomic.Pointer[trouble]
	panics       containment
	strayAliases sync.Map // the regions and keys that have been logged
}

// New returns a Client. Nothing touches the network until the first call.
func New(opts Options) (*Client, error) {
	c := &Client{opts: opts, log: opts.Logger}
	if opts.Key != "" {
		var err error
		if c.key, err = keyname.Parse(opts.Key); err != nil {
			return nil, err
		}
	}
	if c.log == nil {
		c.log = slog.New(slog.DiscardHandler)
	}
	c.panics.log = c.log
	c.metrics = newMetrics(opts.Registerer)
	c.life, c.stop = context.WithCancel(context.Background())
	opts.Logger = c.log
	chain := &chain{opts: opts, key: c.key}
	c.source = newSource(c.life, chain.load, c.log, c.metrics)
	return c, nil
}

// Close stops the Client's background work.
func (c *Client) Close() {
	c.stop()
	for _, r := range c.everyRegion() {
		r.pool.CloseIdleConnections()
	}
}

// Encrypt encrypts plaintext under key. It keeps trying until ctx ends, so
// ctx should have a deadline.
func (c *Client) Encrypt(ctx context.Context, key string, plaintext []byte, encryptionContext map[string]string) (Result, error) {
	name := c.key
	if key == "" || key != c.opts.Key {
		var err error
		if name, err = keyname.Parse(key); err != nil {
			return Result{}, &fault.Error{Class: fault.BadData, Op: fault.Encrypt, Cause: err.Error(), Fix: "name a KMS key"}
		}
	}
	return c.request(ctx, c.encryption(name, plaintext, encryptionContext))
}

// Decrypt decrypts blob, whichever key made it. It keeps trying until ctx
// ends, so ctx should have a deadline.
func (c *Client) Decrypt(ctx context.Context, blob []byte, encryptionContext map[string]string) (Result, error) {
	return c.request(ctx, c.storedDecryption(blob, encryptionContext))
}

// request runs op for a caller, in whichever region will have it.
func (c *Client) request(ctx context.Context, op *operation) (Result, error) {
	held, err := c.source.get(ctx)
	if err != nil {
		return Result{}, c.describe(op, nil, err)
	}
	probe := priority.IsProbe(ctx)
	res, err := c.attempts(ctx, op, op.regions(held), probe)
	if res.Replica && !probe {
		c.metrics.failovers.Inc()
	}
	return res, err
}
