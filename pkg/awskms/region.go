package awskms

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

type region struct {
	name string
	home string
	rank int // 0 at home, then as in ReplicaRegions
	set  *regions
	kms  kmsAPI
	pool *pool

	// These are guarded by regions.mu.
	findings
	lanes map[laneID]*lane
}

// kmsAPI is the three calls that are made of KMS. Holding the SDK's client
// instead would link all its fifty-odd calls into the daemon.
type kmsAPI struct {
	Encrypt                         kmsCall[kms.EncryptInput, kms.EncryptOutput]
	Decrypt                         kmsCall[kms.DecryptInput, kms.DecryptOutput]
	GenerateDataKeyWithoutPlaintext kmsCall[kms.GenerateDataKeyWithoutPlaintextInput, kms.GenerateDataKeyWithoutPlaintextOutput]
}

type kmsCall[In, Out any] func(context.Context, *In, ...func(*kms.Options)) (*Out, error)

func (r *region) replica() bool { return r.rank > 0 }

func (r *region) lane(id laneID) *lane {
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	if r.lanes == nil {
		r.lanes = make(map[laneID]*lane)
	}
	if r.lanes[id] == nil {
		weight := otherWeight
		if id.isCurrent() && !r.replica() {
			weight = mainWeight
		}
		r.lanes[id] = r.set.admission.newLane(weight, r.set.retryTokens)
	}
	return r.lanes[id]
}

// regions are the home region and its replicas.
type regions struct {
	all         []*region
	admission   *admission
	retryTokens int

	mu sync.Mutex
	// stillRead are the keys that have decrypted at home since it began to
	// refuse the probe. The refusal is not theirs, so their data fails over.
	stillRead map[string]bool
}

func newRegions(cfg aws.Config, home string, opts Options) *regions {
	rs := &regions{admission: processAdmission, retryTokens: opts.RetryTokens}
	names := slices.DeleteFunc(slices.Clone(opts.ReplicaRegions), func(name string) bool { return name == home })
	for rank, name := range append([]string{home}, names...) {
		pool := poolFor(cfg, name)
		client := kms.NewFromConfig(cfg, func(o *kms.Options) {
			o.Region = name
			o.HTTPClient = pool
			// The SDK's retry layer stays, with one attempt, because it also
			// learns the clock's skew.
			o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
			if opts.Endpoint != "" {
				o.BaseEndpoint = aws.String(strings.ReplaceAll(opts.Endpoint, "{region}", name))
			}
			if source, err := arn.Parse(opts.SourceARN); err == nil {
				o.APIOptions = append(slices.Clone(o.APIOptions),
					smithyhttp.SetHeaderValue("x-amz-source-arn", opts.SourceARN),
					smithyhttp.SetHeaderValue("x-amz-source-account", source.AccountID))
			}
		})
		api := kmsAPI{client.Encrypt, client.Decrypt, client.GenerateDataKeyWithoutPlaintext}
		rs.all = append(rs.all, &region{name: name, home: home, rank: rank, set: rs, kms: api, pool: pool})
	}
	return rs
}
