package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// watchInterval is how often a rewrite looks whether the servers still write as wanted.
const watchInterval = 5 * time.Second

// RewriteOptions configure Rewrite. The zero value rewrites everything, under
// whatever the servers write with.
type RewriteOptions struct {
	// Want, unless it is zero, must hold before, during and after the run.
	Want Want
	// Wait is how long the servers have to meet Want, or to agree.
	Wait time.Duration

	Namespace    string
	DryRun       bool
	AllowChanges bool  // rewrite even what admission changes
	EtcdQuota    int64 // in bytes; 0 if the user gave none
	Concurrency  int
	PageSize     int
}

// A migration is one call of Rewrite.
type migration struct {
	requirement
	RewriteOptions
	objects  *lister
	mutators mutators
	result   Result
}

// Rewrite makes the servers store every stale object of the resources again,
// under their first provider and its current key id. It fails if any object
// does. An error that is about the servers wraps an UnmetError.
func (c *Cluster) Rewrite(ctx context.Context, resources []Resource, o RewriteOptions) (Result, error) {
	o.Concurrency, o.PageSize = cmp.Or(o.Concurrency, DefaultConcurrency), cmp.Or(o.PageSize, DefaultPageSize)
	r := &migration{
		requirement:    requirement{Cluster: c, resources: resources, want: o.Want, serving: true},
		RewriteOptions: o,
		objects:        newLister(c.api, o.Namespace, o.PageSize),
	}
	if !o.DryRun {
		r.probeIn = cmp.Or(o.Namespace, systemNamespace)
	}
	err := r.begin(ctx)
	defer r.result.Survey.close()
	if err != nil {
		return r.result, fmt.Errorf("%w. Nothing was rewritten", err)
	}
	if err = r.rewriteAll(ctx); err == nil {
		err = r.finish(ctx)
	}
	r.warnOfContexts(ctx)
	return r.result, err
}

// needsProof reports whether the run must prove what the servers write with.
func (r *migration) needsProof() bool { return r.want != Want{} }

// begin finds out all that could stop the run, before any object is touched.
func (r *migration) begin(ctx context.Context) error {
	var err error
	if r.needsProof() || r.Wait > 0 {
		r.result.Survey, err = r.await(ctx, nil, r.Wait)
	} else {
		r.result.Survey = r.survey(ctx, r.resources, nil)
		err = r.probeAll(ctx, r.result.Survey)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	s := r.result.Survey
	for _, server := range s.Servers {
		for _, line := range s.DescribeWriters(server) {
			r.note(fmt.Sprintf("API server %s writes %s", server.Address, line))
		}
	}
	r.warnOf(s)
	if err != nil {
		return err
	}
	if r.needsProof() && !s.counted {
		r.warn("the cluster does not say how many API servers it has, so one behind a load balancer may be missed; name each with --servers")
	}
	if r.guardsContent() {
		r.mutators = findMutators(ctx, r.catalog, s)
	}
	return r.checkQuota(ctx)
}

// guardsContent reports whether the run writes, and must keep admission from changing objects.
func (r *migration) guardsContent() bool { return !r.AllowChanges && !r.DryRun }

// warnOf warns of what may keep a rewrite from settling, or from encrypting.
func (r *migration) warnOf(s *Survey) {
	for _, problem := range s.Problems() {
		r.warn(problem)
	}
	if len(s.Stopped) > 0 && !s.stoppedIsUnread {
		r.warn("not checked: " + strings.Join(s.Stopped, ", nor "))
	}
	if s.configsDiffer() {
		r.warn("the API servers have loaded different encryption configurations; if their first providers differ, finish the rollout and run this again")
	}
	for _, server := range s.Servers {
		var plain []string
		for _, w := range server.Writers {
			if w.isFirst && w.Provider == Identity {
				plain = append(plain, w.Resource)
			}
		}
		if len(plain) > 0 && !r.needsProof() {
			r.warn(fmt.Sprintf("%s stores %s as plaintext; --require-key-id would refuse that", server.Address, FirstFew(plain)))
		}
	}
}

// warnOfContexts keeps "unchanged" from being taken for "under the current context".
func (r *migration) warnOfContexts(ctx context.Context) {
	if total := Total(r.result.Resources); total.Unchanged == 0 || total.Rewritten > 0 {
		return
	}
	plugins, _ := r.Plugins(ctx) // a proof, which this is not, fails without them
	if pods := WithPreviousContext(plugins); len(pods) > 0 {
		r.warn(fmt.Sprintf("nothing was rewritten, and objects may still need the previous encryption context of %s. %s", FirstFew(pods), PreviousContextCure))
	}
}

func (r *migration) rewriteAll(ctx context.Context) error {
	for _, res := range r.resources {
		if err := r.rewriteResource(ctx, res); err != nil {
			return err
		}
	}
	total := Total(r.result.Resources)
	if total.Failed > 0 {
		return fmt.Errorf("%d of the objects failed; deal with the causes and run the command again", total.Failed)
	}
	if total.Objects == 0 && r.Namespace != "" {
		_, missing := refused(r.api.once(ctx, request{path: "/api/v1/namespaces/" + url.PathEscape(r.Namespace)}), http.StatusNotFound)
		empty := fmt.Sprintf("the namespace %s has no such objects; check its spelling", r.Namespace)
		if missing || r.needsProof() {
			return errors.New(empty)
		}
		r.warn(empty)
	}
	return nil
}

// watch ends with an error as soon as a server is seen to write otherwise than
// wanted. One that is down, or lacks more than its caches, is left to the
// requests and to finish.
func (r *migration) watch(ctx context.Context, earlier *Survey) error {
	for Sleep(ctx, watchInterval) == nil {
		s := r.survey(ctx, r.resources, earlier)
		s.close()
		s.Servers = slices.DeleteFunc(s.Servers, func(server *Server) bool { return !server.Ready && !server.readiness.lacksOnlyCaches() })
		if problems := s.contradictions(r.want); len(problems) > 0 {
			return fmt.Errorf("the servers changed during the run: %w", UnmetError(problems))
		}
		earlier = s
	}
	return nil
}

// finish looks at the servers again, since any may have changed during the run.
func (r *migration) finish(ctx context.Context) error {
	before := r.result.Survey
	if r.DryRun {
		return r.finishDryRun()
	}
	if len(before.Servers) == 0 {
		return nil
	}
	var after *Survey
	var err error
	if r.serving = false; r.needsProof() {
		after, err = r.check(ctx, before)
	} else {
		after = r.survey(ctx, r.resources, before)
	}
	after.close()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	r.result.Survey = after
	r.warnOf(after)
	if after.movedSince(before) {
		r.warn("a key id changed during the run, so objects rewritten early may be under the earlier one; run this again")
	}
	if unprovenWriters := r.unproven(); err == nil && len(unprovenWriters) > 0 {
		return UnmetError(unprovenWriters)
	}
	return err
}

// finishDryRun fails unless the servers' counters alone prove what is wanted.
func (r *migration) finishDryRun() error {
	if r.result.Unproven = r.unproven(); len(r.result.Unproven) > 0 {
		return fmt.Errorf("%w. A dry run writes nothing, so it cannot find out; the real run does, before it rewrites", UnmetError(r.result.Unproven))
	}
	return nil
}

// unproven says of which servers the last survey does not prove what they write
// with. A resource with no object needs no proof, unless there was nothing else.
func (r *migration) unproven() []string {
	var empty []string
	for _, t := range r.result.Resources {
		if t.Objects == 0 && Total(r.result.Resources).Objects > 0 {
			empty = append(empty, t.Resource)
		}
	}
	return r.result.Survey.unprovenWriters(r.want, empty)
}
