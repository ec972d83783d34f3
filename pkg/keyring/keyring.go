// Package keyring is one socket's key: it encrypts and decrypts, probes KMS,
// keeps the key's state and its v2 key id, and caches what KMS has allowed.
package keyring

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// KMS is what a Keyring needs of an awskms.Client. It reports a refusal or bad
// data as a [*fault.Error]; any other error is an outage.
type KMS interface {
	Encrypt(ctx context.Context, key string, plaintext []byte, encryptionContext map[string]string) (awskms.Result, error)
	Decrypt(ctx context.Context, blob []byte, encryptionContext map[string]string) (awskms.Result, error)
	DecryptWith(ctx context.Context, keyARN string, blob []byte, encryptionContext map[string]string) (awskms.Result, error)
	Probe(ctx context.Context, encryptionContext map[string]string) (awskms.Result, error)
	Recheck(ctx context.Context, blob []byte, encryptionContext map[string]string) error
	RecheckWith(ctx context.Context, keyARN string, blob []byte, encryptionContext map[string]string) error
	// Trouble explains to a request that ran out of time why it did.
	Trouble(op string) error
}

// Recovery makes the recovery copy of a v2 seed.
type Recovery interface {
	// Digest names the recipients in the key id.
	Digest() string
	Annotations(seed []byte) (map[string][]byte, error)
}

// Options configure a Keyring. Only Key is required.
type Options struct {
	Key     string
	Context map[string]string
	// PreviousKeys are key ARNs, in any region, that stored data may be under.
	// They count as allowed.
	PreviousKeys []string
	// PreviousContexts are tried for data that Context does not open.
	PreviousContexts []map[string]string
	// Format is that of new ciphertext. The default is direct.
	Format ciphertext.Format
	// KEKs are wrapped KEKs that every node is given. All are kept ready for
	// reading, and envelopes go under the first that is under Key and Context.
	KEKs [][]byte
	// KEKLines are the numbers of their lines in the file, for the log.
	KEKLines []int
	// CacheSize is how many direct-format results are kept.
	CacheSize int
	// HealthInterval is the longest time between probes. The default is 30 s.
	HealthInterval time.Duration
	// OutageGrace is how long after KMS's last success cached material serves.
	OutageGrace      time.Duration
	KeyIDSuffix      string
	TrackKeyMaterial bool
	// AllowedKeys, if any, are the only keys beside Key and PreviousKeys whose
	// answers are used.
	AllowedKeys []string
	Recovery    Recovery

	Logger     *slog.Logger
	Registerer prometheus.Registerer
}

// Keyring is safe for concurrent use. It decrypts at once, and encrypts once
// Run has seen that KMS will decrypt what it writes.
type Keyring struct {
	kms     KMS
	opts    Options
	name    keyname.Name
	allowed []keyname.Name
	log     *slog.Logger
	metrics *metrics

	previous   []keyname.Name
	replicas   sync.Map // those of previous that have turned out to be the current key
	lastWorked atomic.Pointer[candidate]

	store        *store
	direct, keks *cache
	sharedCalls  sharedCalls
	panicked     sync.Once

	wake                          chan struct{}
	proberWatchdog, leaseWatchdog watchdog
	kekFailures                   []fault.Class // how each of opts.KEKs fared after the last good probe
	unopenedKEKs                  atomic.Int64

	mu         sync.Mutex
	health     health
	adopted    *adoption
	target     string        // the ARN that KMS last used for opts.Key
	nextTarget identity      // the other key that the last scheduled probe met
	probed     chan struct{} // closed when the next probe ends
	probeBegan time.Time     // of the last probe that has ended
	others     map[string]bool
}

// New returns a Keyring. It does not call KMS.
func New(kms KMS, opts Options) (*Keyring, error) {
	opts.Format = cmp.Or(opts.Format, ciphertext.Direct)
	opts.HealthInterval = cmp.Or(opts.HealthInterval, 30*time.Second)
	k := &Keyring{
		kms: kms, opts: opts, log: opts.Logger,
		wake: make(chan struct{}, 1), probed: make(chan struct{}), others: make(map[string]bool),
		health: health{state: Starting, logged: Starting}, kekFailures: make([]fault.Class, len(opts.KEKs)),
	}
	if k.log == nil {
		k.log = slog.New(slog.DiscardHandler)
	}
	var err error
	if k.name, err = keyname.Parse(opts.Key); err != nil {
		return nil, err
	}
	for _, key := range opts.AllowedKeys {
		name, err := keyname.Parse(key)
		if err != nil {
			return nil, err
		}
		k.allowed = append(k.allowed, name)
	}
	if err := k.readPreviousKeys(); err != nil {
		return nil, err
	}
	contexts, err := readContexts(opts)
	if err != nil {
		return nil, err
	}
	kekContexts := make([]map[string]string, len(contexts))
	for i, ec := range contexts {
		kekContexts[i] = ciphertext.KEKContext(ec)
	}

	k.adopted = &adoption{}
	if !k.name.IsAlias() && !opts.TrackKeyMaterial {
		k.adopted.keyID = k.expectedKeyID(identity{})
	}
	k.store = newStore(opts.OutageGrace)
	k.direct = k.store.newCache(opts.CacheSize, contexts)
	k.keks = k.store.newCache(maxKEKs, kekContexts)
	k.metrics = newMetrics(k)
	return k, nil
}

// writeCache is the cache of the format that is written.
func (k *Keyring) writeCache() *cache {
	if k.opts.Format == ciphertext.Envelope {
		return k.keks
	}
	return k.direct
}

// writeContext is the encryption context of new blobs, and so of the probe.
func (k *Keyring) writeContext() map[string]string { return k.writeCache().contexts[0] }

// timeoutError explains a request that ran out of time.
func (k *Keyring) timeoutError(op string) error { return k.kms.Trouble(op) }

func (k *Keyring) badData(op string, err error, fix string) error {
	return &fault.Error{Class: fault.BadData, Op: op, Key: k.opts.Key, Cause: err.Error(), Fix: fix}
}
