package opener

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	// Concurrency is how many calls to KMS or to a plugin a caller should keep in flight.
	Concurrency = 16
	// callsPerSecond leaves the account's KMS quota to the cluster.
	callsPerSecond = 500
)

func newLimiter(qps int) *rate.Limiter { return rate.NewLimiter(rate.Limit(qps), 1+qps/50) }

// A pacer makes the calls to one plugin, or to one region of KMS: no faster than
// the quota bears, and none once the other side has hung.
type pacer struct {
	limiter  *rate.Limiter
	verdicts atomic.Int64
	// hung is set once a call has used most of its time with no other call
	// getting a verdict meanwhile. Every later one would wait as long.
	hung atomic.Pointer[error]
}

func (p *pacer) call(ctx context.Context, timeout time.Duration, usesQuota bool, do func(context.Context) error) error {
	if err := p.hung.Load(); err != nil {
		return *err
	}
	if usesQuota {
		if err := p.limiter.Wait(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	began, before := time.Now(), p.verdicts.Load()
	err := do(ctx)
	switch f, classified := errors.AsType[*fault.Error](err); {
	case !classOf(err).IsTransient():
		p.verdicts.Add(1)
	case classified && f.OneKey: // other keys may work
	case p.verdicts.Load() == before && time.Since(began) >= timeout/2:
		p.hung.CompareAndSwap(nil, &err)
	}
	return err
}
