package awskms

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/fault"
)

const (
	loadTimeout = 5 * time.Second
	// loadGap is the least time between two loads, however many ask.
	loadGap = 500 * time.Millisecond
	// loadRetry is the wait after a load that failed or brought nothing newer.
	loadRetry = 5 * time.Second
	// trustFresh is how long new credentials are not doubted.
	trustFresh = 2 * time.Second
)

// held is one set of credentials, and where to use them.
type held struct {
	credentials aws.Credentials
	loaded      time.Time
	config      aws.Config
	regions     *regions
}

// Retrieve implements aws.CredentialsProvider.
func (h *held) Retrieve(context.Context) (aws.Credentials, error) { return h.credentials, nil }

// source keeps credentials off the request path. It loads new ones halfway
// through the life of the old, and holds the old until AWS rejects them: AWS
// is the judge of expiry, and extends an instance's credentials during its
// own outages.
type source struct {
	life    context.Context
	load    func(context.Context) (*held, error)
	log     *slog.Logger
	metrics *metrics

	current atomic.Pointer[held]
	start   sync.Once
	wake    chan struct{}

	mu   sync.Mutex
	next *loading
	why  error // there are no credentials
}

// loading is a load that has not finished.
type loading struct {
	done chan struct{}
	err  error
}

var errWaiting = &fault.Error{
	Class: fault.Outage, Cause: "still waiting for AWS credentials",
	Fix: "check this node's route to STS or to instance metadata",
}

func newSource(life context.Context, load func(context.Context) (*held, error), log *slog.Logger, m *metrics) *source {
	return &source{
		life: life, load: load, log: log, metrics: m,
		wake: make(chan struct{}, 1), next: &loading{done: make(chan struct{})}, why: errWaiting,
	}
}

// get returns the credentials. If there are none, it waits for a load.
func (s *source) get(ctx context.Context) (*held, error) {
	if h := s.current.Load(); h != nil {
		return h, nil
	}
	s.start.Do(func() { go s.run() })
	for {
		s.mu.Lock()
		h, next, why := s.current.Load(), s.next, s.why
		if h == nil {
			s.nudge()
		}
		s.mu.Unlock()
		if h != nil {
			return h, nil
		}
		select {
		case <-next.done:
			if next.err != nil {
				return nil, next.err
			}
		case <-ctx.Done():
			return nil, why
		case <-s.life.Done():
			return nil, why
		}
	}
}

// problem says why there are no credentials, if there are none.
func (s *source) problem() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current.Load() != nil {
		return nil
	}
	return s.why
}

// drop discards credentials that AWS rejected.
func (s *source) drop(h *held, why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current.CompareAndSwap(h, nil) {
		s.why = why
		s.metrics.credentialsExpiry.Set(0)
		s.nudge()
	}
}

// doubt asks for new credentials, and keeps h until they come.
func (s *source) doubt(h *held) {
	if s.current.Load() == h && time.Since(h.loaded) >= trustFresh {
		s.nudge()
	}
}

func (s *source) nudge() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *source) run() {
	failing := false
	for {
		ctx, cancel := context.WithTimeout(s.life, loadTimeout)
		h, err := s.load(ctx)
		cancel()
		if s.life.Err() != nil {
			return
		}
		switch {
		case err != nil && !failing:
			s.log.Warn("cannot load AWS credentials", "cause", fault.Of(err).Cause, "remedy", fault.Of(err).Fix)
		case err == nil && failing:
			s.log.Info("loaded AWS credentials")
		}
		failing = err != nil
		s.publish(h, err)

		var due <-chan time.Time // never, for credentials that do not expire
		switch {
		case err != nil, h.credentials.Expired():
			due = time.After(loadRetry)
		case h.credentials.CanExpire:
			due = time.After(time.Until(h.credentials.Expires) / 2)
		}
		time.Sleep(loadGap)
		select {
		case <-due:
		case <-s.wake:
		case <-s.life.Done():
			return
		}
	}
}

// publish ends a load. One that failed leaves the old credentials in use.
func (s *source) publish(h *held, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.why = err
		s.metrics.credentialLoads.WithLabelValues("failure").Inc()
	} else {
		h.loaded = time.Now()
		s.current.Store(h)
		s.metrics.credentialLoads.WithLabelValues("success").Inc()
		s.metrics.credentialsExpiry.Set(0)
		if h.credentials.CanExpire {
			s.metrics.credentialsExpiry.Set(float64(h.credentials.Expires.Unix()))
		}
	}
	// This load answers whoever asked while it ran.
	select {
	case <-s.wake:
	default:
	}
	s.next.err = err
	close(s.next.done)
	s.next = &loading{done: make(chan struct{})}
}
