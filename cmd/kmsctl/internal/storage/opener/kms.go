package opener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// Concurrency is how many KMS calls a caller should keep in flight.
const Concurrency = 16

// KMS decrypts the plugin's ciphertexts. It is safe for concurrent use.
type KMS struct {
	options  awskms.Options
	contexts []map[string]string
	previous []keyname.Name
	lastGood atomic.Pointer[candidate]
	limiter  *rate.Limiter
	timeout  time.Duration // of one call, with its retries
	answers  Cache[awskms.Result]

	mu      sync.Mutex
	regions map[string]*region
}

type region struct {
	client   *awskms.Client
	verdicts atomic.Int64
	// down is set once a call has used all its time with no other call
	// getting a verdict meanwhile. Every later one would wait as long.
	down atomic.Pointer[error]
}

// NewKMS checks the options. Nothing touches the network until the first call.
func NewKMS(o KMSOptions) (*KMS, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	previous, contexts, err := o.earlier()
	if err != nil {
		return nil, err
	}
	return &KMS{
		options:  o.aws,
		contexts: contexts,
		previous: previous,
		limiter:  o.newLimiter(),
		timeout:  10 * time.Second,
		answers:  NewCache[awskms.Result](),
		regions:  map[string]*region{},
	}, nil
}

// Close ends background work.
func (k *KMS) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, r := range k.regions {
		r.client.Close()
	}
}

// KeyARN asks which key made m. region applies if --region was not given, and
// may be empty.
func (k *KMS) KeyARN(ctx context.Context, m ciphertext.Message, region string) (string, error) {
	answer, err := k.answer(ctx, m, region)
	return answer.KeyARN, err
}

// DataKey decrypts m. region is as for KeyARN.
func (k *KMS) DataKey(ctx context.Context, m ciphertext.Message, region string) ([]byte, error) {
	answer, err := k.answer(ctx, m, region)
	if err != nil || m.Format == ciphertext.Direct {
		return answer.Plaintext, err
	}
	kek, err := ciphertext.KEKFrom(answer.Plaintext)
	if err != nil {
		return nil, err
	}
	return m.Open(kek)
}

func (k *KMS) answer(ctx context.Context, m ciphertext.Message, region string) (awskms.Result, error) {
	region = cmp.Or(k.options.Region, region)
	return k.answers.Get(region+" "+m.Format.String()+" "+string(m.Blob), func() (awskms.Result, error) {
		answer, err := k.search(ctx, m, region)
		return answer, explain(err)
	})
}

func (k *KMS) region(name string) (*region, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.regions[name] == nil {
		options := k.options
		options.Region = name
		client, err := awskms.New(options)
		if err != nil {
			return nil, err
		}
		k.regions[name] = &region{client: client}
	}
	return k.regions[name], nil
}

func (k *KMS) decrypt(ctx context.Context, c candidate, m ciphertext.Message) (answer awskms.Result, err error) {
	r, err := k.region(c.region)
	if err != nil {
		return answer, err
	}
	if err := r.down.Load(); err != nil {
		return answer, *err
	}
	if err := k.limiter.Wait(ctx); err != nil {
		return answer, err
	}
	ec := k.contexts[c.context]
	if m.Format == ciphertext.Envelope {
		ec = ciphertext.KEKContext(ec)
	}
	ctx, cancel := context.WithTimeout(ctx, k.timeout)
	defer cancel()
	start, before := time.Now(), r.verdicts.Load()
	if c.key == "" {
		answer, err = r.client.Decrypt(ctx, m.Blob, ec)
	} else {
		answer, err = r.client.DecryptWith(ctx, c.key, m.Blob, ec)
	}
	switch {
	case !fault.ClassOf(err).IsTransient():
		r.verdicts.Add(1)
	case fault.Of(err).OneKey: // the region's other keys may work
	case r.verdicts.Load() == before && time.Since(start) >= k.timeout/2:
		r.down.CompareAndSwap(nil, new(err))
	}
	return answer, err
}

// explained is a failure of KMS, with advice for kmsctl's user in place of that
// for the daemon's node.
type explained struct{ fault *fault.Error }

func explain(err error) error {
	if f, ok := errors.AsType[*fault.Error](err); ok {
		return explained{f}
	}
	return err
}

var advice = map[fault.Class]string{
	fault.BadData:   "check --encryption-context, and give --previous-encryption-context or --previous-key for data from before a change",
	fault.Denied:    "use credentials that may decrypt, and check that the key still exists in this region (--region); name a key elsewhere with --previous-key",
	fault.Throttled: "lower --kms-qps",
	fault.Outage:    "check the AWS credentials, --region and the route to KMS",
}

func (e explained) Error() string {
	where := "KMS"
	if e.fault.Region != "" {
		where += " in " + e.fault.Region
	}
	return fmt.Sprintf("%s: %s; %s", where, e.fault.Cause, cmp.Or(advice[e.fault.Class], e.fault.Fix))
}

func (e explained) Unwrap() error { return e.fault }
