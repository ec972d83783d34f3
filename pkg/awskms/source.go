package awskms

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	// loadTimeout is how long anyone waits for a load, and loadLimit how
	// long its answer is still taken.
	loadTimeout = 5 * time.Second
	loadLimit   = 30 * time.Second
	// loadGap is the least time between two loads, however many ask.
	loadGap = 500 * time.Millisecond
	// localGap takes its place after a load that failed before it reached AWS.
	localGap = 50 * time.Millisecond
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
	load    loader
	log     *slog.Logger
	metrics *metrics
	panics  containment

	current atomic.Pointer[held]
	start   sync.Once
	wake    chan struct{}

	mu   sync.Mutex
	next *loading
	why  error // there are no credentials
}

// loader fetches credentials, after so many loads in a row have failed.
type loader func(ctx context.Context, failures int) (*held, error)

// loading is a load that has not finished.
type loading struct {
	done chan struct{}
	err  error
}

const fixSlowSource = "check this node's DNS, and its route to STS or to instance metadata"

var (
	errWaiting = &fault.Error{Class: fault.Outage, Cause: "no AWS credentials yet: they are still being loaded", Fix: fixSlowSource}
	errLate    = &fault.Error{Class: fault.Outage, Cause: "no AWS credentials: their source did not answer in 5 s", Fix: fixSlowSource}
)

func newSource(life context.Context, load loader, log *slog.Logger, m *metrics) *source {
	return &source{
		life: life, load: load, log: log, metrics: m, panics: containment{log: log},
		wake: make(chan struct{}, 1), next: &loading{done: make(chan struct{})}, why: errWaiting,
	}
}

// get returns the credentials. If there are none, it waits for a load.
func (s *source) get(ctx context.Context) (*held, error) {
	if h := s.current.Load(); h != nil {
		return h, nil
	}
	s.start.Do(func() { go s.keepRunning() })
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

// keepRunning starts run again after a panic.
func (s *source) keepRunning() {
	for !s.panics.run(s.run) && s.life.Err() == nil {
		time.Sleep(loadGap)
	}
}

func (s *source) run() {
	for h := s.obtain(); h != nil; h = s.obtain() {
		var due <-chan time.Time // never, for credentials that do not expire
		switch {
		case h.credentials.Expired():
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

// obtain loads until a load succeeds, and returns nil only at Close. A load
// that misses its time counts as failed, but goes on beside the next: a dead
// first nameserver makes every one of them late.
func (s *source) obtain() *held {
	ctx, cancel := context.WithCancel(s.life)
	defer cancel()
	loaded := make(chan *held)
	for failures := 0; ; failures++ {
		failed := make(chan error, 1)
		go s.loadOnce(ctx, failures, loaded, failed)

		var gap, retry <-chan time.Time
		var wake <-chan struct{}
		late := time.After(loadTimeout)
		fail := func(err error) {
			if failures == 0 {
				s.log.Warn("cannot load AWS credentials", "cause", fault.Of(err).Cause, "remedy", fault.Of(err).Fix)
			}
			s.publish(nil, err)
			failed, late, gap, retry = nil, nil, time.After(loadGap), time.After(loadRetry)
			if fault.Of(err).Local {
				gap = time.After(localGap)
			}
		}
		for again := false; !again; {
			select {
			case h := <-loaded:
				if failures > 0 || failed == nil {
					s.log.Info("loaded AWS credentials")
				}
				s.publish(h, nil)
				return h
			case err := <-failed:
				fail(err)
			case <-late:
				fail(errLate)
			case <-gap:
				wake = s.wake
			case <-wake:
				again = true
			case <-retry:
				again = true
			case <-ctx.Done():
				return nil
			}
		}
	}
}

func (s *source) loadOnce(ctx context.Context, failures int, loaded chan<- *held, failed chan<- error) {
	ctx, cancel := context.WithTimeout(ctx, loadLimit)
	defer cancel()
	var h *held
	var err error
	if !s.panics.run(func() { h, err = s.load(ctx, failures) }) {
		err = errPanicked
	}
	switch {
	case s.life.Err() != nil:
	case err != nil:
		failed <- err
	default:
		select {
		case loaded <- h:
		case <-ctx.Done():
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
