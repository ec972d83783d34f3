package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// minStreak is how many objects in a row must fail before the server is blamed.
const minStreak = 3

// A resourceMigration rewrites the objects of one resource.
type resourceMigration struct {
	*migration
	rewriter *rewriter
	progress *terminal.Task

	mu           sync.Mutex
	counts       Tally
	streak       int // server-wide failures since the last success
	failingSince time.Time
}

func (r *migration) rewriteResource(ctx context.Context, res Resource) error {
	p := &resourceMigration{migration: r, rewriter: &rewriter{resource: res, dryRun: r.DryRun, allowChanges: r.AllowChanges}, counts: Tally{Resource: res.String()}}
	if risk := r.mutators.risk(res); risk != "" && r.guardsContent() {
		p.rewriter.rehearse.Store(true)
		r.note(fmt.Sprintf("%s: %s, so each is tried as a dry run first", res, risk))
	}
	p.progress = terminal.Begin(ctx, "rewriting "+res.String(), 0)
	defer p.progress.End()

	// The buffer lets the next page arrive while this one is being rewritten.
	objects, listed := make(chan object, r.PageSize), make(chan error, 1)
	listing, stop := context.WithCancel(ctx)
	go func() {
		defer close(objects)
		listed <- r.objects.list(listing, res, p.progress.SetTotal, func(o object) error {
			select {
			case objects <- o:
				return nil
			case <-listing.Done():
				return context.Cause(listing)
			}
		})
	}()
	err := p.rewriteFirst(ctx, objects)
	if err == nil {
		err = p.rewriteRest(ctx, objects)
	}
	stop()
	// What was listed before a failure was still worth rewriting.
	if listErr := <-listed; err == nil && listErr != nil {
		err = fmt.Errorf("%w; running the command again is safe", listErr)
	}
	r.result.Resources = append(r.result.Resources, p.counts)
	if warning := p.rewriter.revisions(); warning != "" {
		r.warn(warning)
	}
	return err
}

// rewriteFirst proves what each server writes with where nothing else has. It
// sends them one object at a time, so a wrong server spoils only one.
func (p *resourceMigration) rewriteFirst(ctx context.Context, objects <-chan object) error {
	s, res := p.result.Survey, p.rewriter.resource
	for observations := 0; p.needsProof() && !p.DryRun && len(s.unproven(res)) > 0; {
		if observations == maxObservations {
			return UnmetError(s.unprovenWriters(p.want, nil))
		}
		o, ok := <-objects
		if !ok {
			return nil
		}
		result, err, began := unchanged, error(nil), time.Now()
		var problems []string
		for _, server := range s.unproven(res) {
			var again outcome
			if again, err = p.rewriteThrough(ctx, server, &o); result == unchanged || again == failed {
				result = again
			}
			if problems = s.contradictions(p.want); err != nil || len(problems) > 0 {
				break
			}
		}
		if err := p.record(ctx, o, result, err, began); err != nil {
			return err
		}
		if len(problems) > 0 {
			return fmt.Errorf("%w. The run stopped after one object, %s, which that server may have stored so", UnmetError(problems), terminal.Printable(o.String()))
		}
		if result != failed && result != deleted {
			observations++
		}
	}
	return nil
}

// rewriteThrough rewrites o through one server, and learns that server's first
// provider. To find that an object is not stale, a server must read it with
// that provider, so the object is patched some more times between two scrapes.
func (p *resourceMigration) rewriteThrough(ctx context.Context, server *Server, o *object) (outcome, error) {
	a, w := &api{client: server.client, limiter: p.api.limiter, retryFor: p.api.retryFor, waiting: p.api.waiting}, p.rewriter
	result, err := w.rewrite(ctx, a, *o)
	if err != nil || result == deleted {
		return result, err
	}
	before, err := server.scrape(ctx)
	if err != nil || a.call(ctx, request{path: w.path(*o), read: o.read}) != nil {
		return result, nil
	}
	for range markerRequests {
		if again, _ := w.try(ctx, a, *o); again != unchanged {
			return result, nil
		}
	}
	server.observeWriter(ctx, before, fromStorage, w.resource, markerRequests, ByRewrite)
	return result, nil
}

func (p *resourceMigration) rewriteRest(ctx context.Context, objects <-chan object) error {
	group, ctx := errgroup.WithContext(ctx)
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	if p.needsProof() && !p.DryRun {
		group.Go(func() error { return p.watch(watching, p.result.Survey) })
	}
	for range p.Concurrency {
		group.Go(func() error {
			for {
				select {
				case <-ctx.Done():
					return context.Cause(ctx)
				case o, ok := <-objects:
					if !ok {
						stopWatching()
						return nil
					}
					began := time.Now()
					result, err := p.rewriter.rewrite(ctx, p.api, o)
					if err := p.record(ctx, o, result, err, began); err != nil {
						return err
					}
				}
			}
		})
	}
	return group.Wait()
}

// record counts an outcome. It returns an error if the run should end.
func (p *resourceMigration) record(ctx context.Context, o object, result outcome, err error, began time.Time) error {
	switch {
	case outOfSpace(err):
		return errOutOfSpace
	case errors.Is(err, errUnavailable), err != nil && errors.Is(err, context.Cause(ctx)):
		return fmt.Errorf("%w; running the command again is safe", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts.add(result)
	p.progress.Add(1)
	if result != failed {
		p.streak = 0
		return nil
	}
	if len(p.result.Failures) < MaxFailures {
		p.result.Failures = append(p.result.Failures, Failure{Resource: p.counts.Resource, Namespace: o.Namespace, Name: o.Name, Error: err.Error()})
	}
	if !serverWide(err) {
		return nil
	}
	if p.streak++; p.streak == 1 {
		p.failingSince = began
	}
	if p.streak >= minStreak && time.Since(p.failingSince) > p.api.retryFor {
		return fmt.Errorf("every rewrite has failed for %s, the last with: %w; running the command again is safe", p.api.retryFor, err)
	}
	return nil
}
