package opener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/setup"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// KMS decrypts the plugin's ciphertexts. It is safe for concurrent use.
type KMS struct {
	options  awskms.Options
	contexts []map[string]string
	previous []keyname.Name
	lastGood atomic.Pointer[candidate]
	limiter  *rate.Limiter
	timeout  time.Duration // of one call, with its retries
	answers  Cache[Answer]

	mu      sync.Mutex
	regions map[string]*regionClient
}

type regionClient struct {
	client *awskms.Client
	pacer
}

// NewKMS checks the options. Nothing touches the network until the first call.
func NewKMS(o KMSOptions) (*KMS, error) {
	settings, err := o.settings()
	if err != nil {
		return nil, err
	}
	return newKMS(settings, o.qps), nil
}

// KMSLike asks KMS as the same caller as a daemon with these settings, under
// all its keys and contexts.
func KMSLike(settings config.Config) *KMS { return newKMS(settings, callsPerSecond) }

func newKMS(settings config.Config, qps int) *KMS {
	options := setup.AWS(settings, config.Key{})
	options.ReplicaRegions = nil // each value names its own region
	return &KMS{
		options:  options,
		contexts: contextsToTry(settings),
		previous: settings.PreviousKeys,
		limiter:  newLimiter(qps),
		timeout:  10 * time.Second,
		answers:  NewCache[Answer](),
		regions:  map[string]*regionClient{},
	}
}

// contextsToTry lists the current contexts, the previous ones, and then none,
// for what was written before the cluster had one.
func contextsToTry(settings config.Config) (contexts []map[string]string) {
	var current []map[string]string
	merged := map[string]string{} // as old builds of the upstream plugin had it
	for _, key := range settings.Keys {
		current = append(current, key.Context)
		maps.Copy(merged, key.Context)
		maps.Copy(merged, key.FormerContext)
	}
	for _, ec := range slices.Concat(current, settings.PreviousContexts, []map[string]string{merged, nil}) {
		if !slices.ContainsFunc(contexts, func(m map[string]string) bool { return maps.Equal(m, ec) }) {
			contexts = append(contexts, ec)
		}
	}
	return contexts
}

// Close ends background work.
func (k *KMS) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, r := range k.regions {
		r.client.Close()
	}
}

// Answer is what KMS says of a ciphertext.
type Answer struct {
	KeyARN  string
	Context map[string]string // the only one under which it opens

	plaintext []byte
}

// Format implements fmt.Formatter.
func (a Answer) Format(f fmt.State, _ rune) { fmt.Fprint(f, a.KeyARN) }

// Ask opens m's blob. region applies if --region was not given, and may be empty.
func (k *KMS) Ask(ctx context.Context, m ciphertext.Message, region string) (Answer, error) {
	region = cmp.Or(k.options.Region, region)
	return k.answers.Get(region+" "+m.Format.String()+" "+string(m.Blob), func() (Answer, error) {
		answer, err := k.search(ctx, m, region)
		return answer, explain(err)
	})
}

func (*KMS) takes(v stored.Value) bool { return v.Provider.IsKMS() && v.Err == nil }

// open asks in the region that v's key id names.
func (k *KMS) open(ctx context.Context, etcdKey string, v stored.Value) (Opened, error) {
	var region string
	if name, err := keyid.Key(v.KeyID); err == nil {
		region = name.Region
	}
	answer, err := k.Ask(ctx, v.Wrapped, region)
	if err != nil {
		return Opened{}, err
	}
	dataKey := answer.plaintext
	if v.Wrapped.Format == ciphertext.Envelope {
		kek, err := ciphertext.KEKFrom(answer.plaintext)
		if err != nil {
			return Opened{}, err
		}
		if dataKey, err = v.Wrapped.Open(kek); err != nil {
			return Opened{}, err
		}
	}
	return openWithDataKey(ctx, ViaKMS, etcdKey, v, dataKey)
}

func (k *KMS) region(name string) (*regionClient, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.regions[name] == nil {
		options := k.options
		options.Region = name
		client, err := awskms.New(options)
		if err != nil {
			return nil, err
		}
		k.regions[name] = &regionClient{client: client, pacer: pacer{limiter: k.limiter}}
	}
	return k.regions[name], nil
}

func (k *KMS) decrypt(ctx context.Context, c candidate, m ciphertext.Message) (answer awskms.Result, err error) {
	r, err := k.region(c.region)
	if err != nil {
		return answer, err
	}
	ec := k.contexts[c.context]
	if m.Format == ciphertext.Envelope {
		ec = ciphertext.KEKContext(ec)
	}
	err = r.call(ctx, k.timeout, true, func(ctx context.Context) (err error) {
		if c.key == "" {
			answer, err = r.client.Decrypt(ctx, m.Blob, ec)
		} else {
			answer, err = r.client.DecryptWith(ctx, c.key, m.Blob, ec)
		}
		return err
	})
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
