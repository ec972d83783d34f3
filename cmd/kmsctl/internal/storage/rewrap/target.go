package rewrap

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
)

// Target wraps data keys under the new key, with the daemon's own keyring. It
// is safe for concurrent use.
type Target struct {
	client  *awskms.Client
	limiter *rate.Limiter
	writer  *keyring.Keyring
	// reader starts with nothing in memory, and accepts only the new key.
	reader      *keyring.Keyring
	daemonKeyID string
	format      ciphertext.Format
	newCopies   bool // there are new recovery recipients

	// Objects share KMS v2 seeds, and never KMS v1 data keys.
	wrapped opener.Cache[keyring.Sealed]
	opened  opener.Cache[keyring.Opened]
}

// NewTarget proves by one round trip that the new key encrypts and decrypts.
func NewTarget(ctx context.Context, aws awskms.Options, ring keyring.Options, limiter *rate.Limiter) (*Target, error) {
	client, err := awskms.New(aws)
	if err != nil {
		return nil, err
	}
	t := &Target{client: client, format: ring.Format, newCopies: ring.Recovery != nil, limiter: limiter, wrapped: opener.NewCache[keyring.Sealed](), opened: opener.NewCache[keyring.Opened]()}
	if err := t.start(ctx, ring); err != nil {
		t.Close()
		return nil, explain(err)
	}
	return t, nil
}

func (t *Target) start(ctx context.Context, opts keyring.Options) (err error) {
	if t.writer, err = keyring.New(t.client, opts); err != nil {
		return err
	}
	probing, stop := context.WithCancel(ctx)
	go func() {
		t.writer.AwaitFirstProbe(probing)
		stop()
	}()
	t.writer.Run(probing)
	health := t.writer.Health()
	if health.Reason != nil {
		return health.Reason
	}
	t.daemonKeyID = health.KeyID
	key, err := keyid.Key(health.KeyID)
	if err != nil {
		return err
	}
	t.reader, err = keyring.New(t.client, keyring.Options{
		Key: key.String(), AllowedKeys: []string{key.String()}, Context: opts.Context, OutageGrace: time.Hour,
	})
	return err
}

// Close ends background work.
func (t *Target) Close() { t.client.Close() }

// KeyID returns the KMS v2 key id of the re-keyed values.
func (t *Target) KeyID() string { return keyid.With(t.daemonKeyID, keyid.Rekeyed) }

// rewrap returns v's bytes with its data key under the new key.
func (t *Target) rewrap(ctx context.Context, v stored.Value, dataKey []byte) ([]byte, error) {
	var sealed keyring.Sealed
	var err error
	if v.Provider == encconfig.KMSv1 {
		sealed, err = call(ctx, t, t.writer.Encrypt, dataKey)
	} else {
		sealed, err = t.wrapped.Get(string(dataKey), func() (keyring.Sealed, error) { return call(ctx, t, t.writer.EncryptSeed, dataKey) })
	}
	switch {
	case err != nil:
		return nil, explain(err)
	case sealed.KeyID != t.daemonKeyID:
		return nil, errors.New("--to-key: the alias has moved to another key; give a key's ARN")
	}
	return v.Rewrap(sealed.Ciphertext, t.KeyID(), sealed.Annotations)
}

// open decrypts a re-keyed value as a plugin that has just started would.
func (t *Target) open(ctx context.Context, etcdKey string, v stored.Value) error {
	decrypt := func() (keyring.Opened, error) { return call(ctx, t, t.reader.Decrypt, v.Ciphertext) }
	var dataKey keyring.Opened
	var err error
	if v.Provider == encconfig.KMSv1 {
		dataKey, err = decrypt()
	} else {
		dataKey, err = t.opened.Get(string(v.Ciphertext), decrypt)
	}
	if err != nil {
		return explain(err)
	}
	_, err = v.Open(ctx, etcdKey, dataKey.Plaintext)
	return err
}

// call keeps to --kms-qps, unless the envelope spares KMS the call.
func call[T any](ctx context.Context, t *Target, do func(context.Context, []byte) (T, error), data []byte) (result T, err error) {
	if t.format == ciphertext.Direct {
		if err := t.limiter.Wait(ctx); err != nil {
			return result, err
		}
	}
	return do(ctx, data)
}

// explain replaces advice that is meant for the daemon's node.
func explain(err error) error {
	f, ok := errors.AsType[*fault.Error](err)
	if !ok {
		return err
	}
	fix := "check the AWS credentials, --to-region and the route to KMS"
	switch f.Class {
	case fault.Denied:
		fix = "use credentials that may encrypt and decrypt with it, under --to-encryption-context"
	case fault.Revoked:
		fix = "name a key that exists and is enabled"
	case fault.Throttled:
		fix = "lower --kms-qps"
	}
	return fmt.Errorf("--to-key %s: %s; %s", f.Key, f.Cause, fix)
}
