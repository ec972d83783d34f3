package awskms

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/smithy-go/middleware"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// operation is a piece of work that can be attempted in any region.
type operation struct {
	name string // fault.Encrypt or fault.Decrypt
	key  string // for messages
	try  func(context.Context, *region) (Result, *fault.Error)
	// anyKey marks a blob from outside, which may be under a key that has no
	// replica. A replica's refusal of it says nothing about that key.
	anyKey bool
	// route, if set, gives the only regions to ask.
	route func(*held) []*region
	lane  laneID
}

func (op *operation) regions(h *held) []*region {
	if op.route != nil {
		return op.route(h)
	}
	return h.regions.route(op)
}

func (c *Client) encryption(name keyname.Name, plaintext []byte, ec map[string]string) *operation {
	op := &operation{name: fault.Encrypt, key: name.String(), lane: laneID{kind: writes}}
	encrypt := func(ctx context.Context, r *region, name keyname.Name) (Result, *fault.Error) {
		return c.send(ctx, op, r, func(signer func(*kms.Options)) (Result, middleware.Metadata, error) {
			out, err := r.kms.Encrypt(ctx, &kms.EncryptInput{
				KeyId: aws.String(name.In(r.name).String()), Plaintext: plaintext, EncryptionContext: orNil(ec),
			}, signer)
			if err != nil {
				return Result{}, middleware.Metadata{}, err
			}
			return Result{Blob: out.CiphertextBlob, KeyARN: aws.ToString(out.KeyId)}, out.ResultMetadata, nil
		})
	}
	op.try = func(ctx context.Context, r *region) (Result, *fault.Error) {
		if !r.replica() {
			return encrypt(ctx, r, name)
		}
		res, err := c.encryptInReplica(r, name, func(name keyname.Name) (Result, *fault.Error) { return encrypt(ctx, r, name) })
		if err != nil {
			return Result{}, c.describe(op, r, err)
		}
		return res, nil
	}
	return op
}

var errNoReplica = &fault.Error{
	Class: fault.Outage, Cause: "the key has no replica in this region",
	Fix: "replicate a multi-Region key to it, with the same alias, or take it out of --replica-regions",
}

// encryptInReplica makes sure that a replica region uses the home region's
// key. Aliases are per region, and a blob under another key would not decrypt
// at home.
func (c *Client) encryptInReplica(r *region, name keyname.Name, encrypt func(keyname.Name) (Result, *fault.Error)) (Result, *fault.Error) {
	want := name
	if target := c.target.Load(); name.IsAlias() && target != nil {
		want = *target
	}
	if !want.IsAlias() && !want.MultiRegion() {
		return Result{}, errNoReplica
	}
	wrongKey := func(res Result, err *fault.Error) bool {
		if err != nil {
			return err.Code == codeNotFound
		}
		got, _ := keyname.Parse(res.KeyARN)
		return !got.MultiRegion() || !want.IsAlias() && !keyname.Same(got, want)
	}
	res, err := encrypt(name)
	// A refusal of the alias may be a stray key's, so the wanted key is asked by
	// its own name.
	refused := err != nil && (err.Class.IsRefusal() || meanings[err.Code].final)
	if stray := wrongKey(res, err); (stray || refused) && want != name {
		if res, err = encrypt(want); stray || err == nil {
			if _, logged := c.strayAliases.LoadOrStore(r.name+" "+want.String(), true); !logged {
				c.log.Warn("the alias names another key or none in a replica region", "region", r.name, "home_key", want.String(),
					"remedy", "point it at that key's replica: a plugin that starts while the home region is down cannot write until then")
			}
		}
	}
	switch {
	case wrongKey(res, err):
		return Result{}, errNoReplica
	case refused && want.IsAlias():
		unsure := *err
		unsure.Fix = "check that the alias in this region names a replica of the home region's key; if it does, " + err.Fix
		return Result{}, &unsure
	}
	res.Unconfirmed = want.IsAlias()
	return res, err
}

// decryption decrypts blob with key, or with whichever key made it if key is
// the zero Name.
func (c *Client) decryption(key keyname.Name, blob []byte, ec map[string]string) *operation {
	op := &operation{name: fault.Decrypt, key: c.opts.Key, lane: laneID{kind: reads}}
	input := kms.DecryptInput{CiphertextBlob: blob, EncryptionContext: orNil(ec)}
	if key.IsARN() {
		op.key, input.KeyId = key.String(), aws.String(key.String())
		op.lane = laneID{earlierReads, op.key}
	}
	op.try = func(ctx context.Context, r *region) (Result, *fault.Error) {
		return c.send(ctx, op, r, func(signer func(*kms.Options)) (Result, middleware.Metadata, error) {
			out, err := r.kms.Decrypt(ctx, new(input), signer)
			if err != nil {
				return Result{}, middleware.Metadata{}, err
			}
			return Result{
				Blob: blob, Plaintext: out.Plaintext,
				KeyARN: aws.ToString(out.KeyId), MaterialID: aws.ToString(out.KeyMaterialId),
			}, out.ResultMetadata, nil
		})
	}
	return op
}

// storedDecryption decrypts a blob from outside, in any region that may.
func (c *Client) storedDecryption(blob []byte, ec map[string]string) *operation {
	op := c.decryption(keyname.Name{}, blob, ec)
	op.anyKey = true
	try := op.try
	op.try = func(ctx context.Context, r *region) (Result, *fault.Error) {
		res, err := try(ctx, r)
		if err != nil || !r.replica() || r.set.mayFailOver(res.KeyARN) {
			return res, err
		}
		return Result{}, c.describe(op, r, &fault.Error{Class: fault.Denied, Cause: "the answer is not used, since the home region last refused"})
	}
	return op
}

func orNil(ec map[string]string) map[string]string {
	if len(ec) == 0 {
		return nil
	}
	return ec
}

// sdkCall is one call of the SDK, given the option that sets its credentials.
type sdkCall func(signer func(*kms.Options)) (Result, middleware.Metadata, error)

// send makes one HTTP request to KMS, and counts and classifies the outcome.
func (c *Client) send(ctx context.Context, op *operation, r *region, call sdkCall) (Result, *fault.Error) {
	held, err := c.source.get(ctx)
	if err != nil {
		return Result{}, c.describe(op, r, err)
	}
	start := time.Now()
	res, metadata, err := call(func(o *kms.Options) { o.Credentials = held })
	took := time.Since(start)

	var f *fault.Error
	switch {
	case err != nil:
		f = classify(op.name, err)
	case len(res.Blob) == 0 || res.KeyARN == "" || op.name == fault.Decrypt && len(res.Plaintext) == 0:
		f = &fault.Error{Class: fault.Outage, Cause: "KMS's answer is incomplete", Fix: "check --kms-endpoint and any proxy"}
	default:
		c.metrics.request(r.name, op.name, "ok", took)
		res.RequestID, _ = awsmiddleware.GetRequestIDMetadata(metadata)
		res.Region, res.Replica = r.name, r.replica()
		if res.Replica {
			if name, err := keyname.Parse(res.KeyARN); err == nil && name.MultiRegion() {
				res.KeyARN = name.In(r.home).String()
			}
		}
		return res, nil
	}

	class := string(f.Class)
	if f.Code == "" && ctx.Err() != nil && (took < hedgeDelay || context.Cause(ctx) == errAnswered) { //nolint:errorlint // our own cause, never wrapped
		class = "abandoned"
	}
	c.metrics.request(r.name, op.name, class, took)

	switch {
	// Only the home region's word drops credentials: a region that the account
	// has not enabled rejects good ones.
	case meanings[f.Code].stale && r == held.regions.all[0]:
		c.source.drop(held, f)
	case meanings[f.Code].stale, f.Code == codeInvalidSignature, f.Class == fault.Denied:
		c.source.doubt(held)
	}
	return Result{}, c.describe(op, r, f)
}
