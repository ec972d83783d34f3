package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	firstPause = 50 * time.Millisecond
	longPause  = 3 * time.Second
	// attemptsIfReady is how often a ready server must give an error that
	// might pass before it is believed.
	attemptsIfReady = 6
	// firstContactLimit bounds the wait for a server that has never answered, which
	// is more often a wrong address than a restart.
	firstContactLimit = 5 * time.Second
	// finishGrace lets a write in flight end after an interruption, so that the
	// report counts it.
	finishGrace = 3 * time.Second
)

// errUnavailable ends the run: no other object would fare better.
var errUnavailable = errors.New("the API server is unavailable")

// An api paces requests and retries them through restarts and overload.
type api struct {
	*client
	limiter  *rate.Limiter
	retryFor time.Duration
	waiting  func(error) // told of each failure that is being waited out

	answered  atomic.Bool
	heldUntil atomic.Pointer[time.Time] // one Retry-After holds every worker
}

// call sends r until it has an answer worth believing. Every request of this
// package may be repeated: a patch that had already been applied conflicts.
func (a *api) call(ctx context.Context, r request) error {
	var failingSince time.Time
	attempts := 0
	for pause := firstPause; ; pause = min(2*pause, longPause) {
		if err := a.pace(ctx); err != nil {
			return err
		}
		sent := time.Now()
		err := a.attempt(ctx, r)
		if err == nil {
			a.answered.Store(true)
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		switch kind := a.classify(err); {
		case kind == final:
			return err
		case kind == finalIfReady && a.readiness(ctx).serving():
			if attempts++; attempts == attemptsIfReady || unreadableKey(err) != "" {
				return err
			}
		default:
			if failingSince.IsZero() {
				failingSince = sent
			}
			if time.Since(failingSince) >= a.retryLimit() {
				// The cause is only quoted, so that no caller takes it for an answer and asks again.
				return fmt.Errorf("%w after %s: %s", errUnavailable, a.retryLimit(), err.Error())
			}
			a.waiting(err)
		}
		if r, ok := errors.AsType[*refusal](err); ok && r.retryAfter > 0 {
			a.heldUntil.Store(new(time.Now().Add(r.retryAfter)))
		}
		if err := Sleep(ctx, pause/2+rand.N(pause/2)); err != nil {
			return err
		}
	}
}

func (a *api) retryLimit() time.Duration {
	if a.answered.Load() {
		return a.retryFor
	}
	return min(a.retryFor, firstContactLimit)
}

func (a *api) pace(ctx context.Context) error {
	if until := a.heldUntil.Load(); until != nil {
		if err := Sleep(ctx, time.Until(*until)); err != nil {
			return err
		}
	}
	return Sleep(ctx, a.limiter.Reserve().Delay())
}

func (a *api) attempt(ctx context.Context, r request) error {
	if r.method != http.MethodPatch {
		return a.once(ctx, r)
	}
	finishing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(finishGrace, cancel) })()
	return a.once(finishing, r)
}

type errorKind int

const (
	final        errorKind = iota // asking again would change nothing
	transient                     // the server is down or overloaded
	finalIfReady                  // final from a ready server, transient from one that is starting
)

func (a *api) classify(err error) errorKind {
	r, ok := errors.AsType[*refusal](err)
	if !ok {
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted && !a.answered.Load() {
			return final
		}
		return transient
	}
	if r.byWebhook() || outOfSpace(err) {
		return final
	}
	switch r.code {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable:
		return transient
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestTimeout:
		// A server listens before it has loaded its tokens and RBAC rules.
		return finalIfReady
	case http.StatusNotFound:
		// The same goes for custom resources.
		if r.status.Details == nil || r.status.Details.Name == "" {
			return finalIfReady
		}
	}
	if r.code >= http.StatusInternalServerError {
		return finalIfReady
	}
	return final
}

// Sleep waits, and returns the cause if the context has ended.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
