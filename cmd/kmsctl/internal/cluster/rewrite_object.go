package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// maxConflicts is how often an object is tried while others keep writing it.
const maxConflicts = 8

type outcome int

const (
	failed     outcome = iota
	rewritten          // stored again: its resourceVersion moved
	unchanged          // the server saw no reason to store it
	concurrent         // another write stored it first
	deleted
	checked // a dry run passed
)

// A rewriter rewrites the objects of one resource.
//
// It sends a merge patch that holds only the resourceVersion. The server applies
// that to its own copy, so no content makes a round trip through this program
// and a deleted object cannot come back. When the result equals the watch
// cache's copy, etcd3's GuaranteedUpdate reads the stored value, and writes only
// if that is stale or encodes differently. The resourceVersion is there so that
// a new one in the answer can only mean that this patch was stored.
type rewriter struct {
	resource     Resource
	dryRun       bool
	allowChanges bool
	// rehearse makes each write a dry run first, to see what admission does to it.
	rehearse atomic.Bool

	// revised counts the objects whose managedFields the server changed.
	revised      atomic.Int64
	firstRevised object
}

func (w *rewriter) rewrite(ctx context.Context, a *api, o object) (outcome, error) {
	if o.unreadable != nil {
		return failed, o.unreadable
	}
	overtaken := false
	for conflicts := 1; ; conflicts++ {
		result, err := w.try(ctx, a, o)
		if _, conflict := refused(err, http.StatusConflict); conflict {
			// The other write may have gone through a server that still has the
			// old key, so try again.
			before := o.ResourceVersion
			if getErr := a.call(ctx, request{path: w.path(o), read: o.read}); getErr != nil {
				return w.deletedOrFailed(o, getErr)
			}
			overtaken = overtaken || o.ResourceVersion != before
			switch {
			case conflicts < maxConflicts:
				continue
			case overtaken:
				return concurrent, nil
			}
		}
		if err != nil {
			return w.deletedOrFailed(o, err)
		}
		if result == unchanged && overtaken {
			return concurrent, nil
		}
		return result, nil
	}
}

func (w *rewriter) deletedOrFailed(o object, err error) (outcome, error) {
	if r, ok := refused(err, http.StatusNotFound); ok && r.names(w.resource, o.Name) {
		return deleted, nil
	}
	return failed, err
}

func (w *rewriter) try(ctx context.Context, a *api, o object) (outcome, error) {
	if w.dryRun || w.rehearse.Load() {
		after, err := w.patch(ctx, a, o, "&dryRun=All")
		if err != nil {
			return failed, err
		}
		if fields := w.changes(o, after); fields != "" {
			return failed, fmt.Errorf("left alone, because admission would change its %s; exempt this user from the mutating webhook or policy, or pass --allow-admission-changes", fields)
		}
		if w.dryRun {
			w.noteRevision(o, after)
			return checked, nil
		}
	}
	after, err := w.patch(ctx, a, o, "")
	if err != nil {
		return failed, err
	}
	if after.ResourceVersion == o.ResourceVersion {
		return unchanged, nil
	}
	if fields := w.changes(o, after); fields != "" {
		w.rehearse.Store(true)
		return failed, fmt.Errorf("rewritten, but the API server changed its %s; check the object, and the cluster's mutating admission", fields)
	}
	w.noteRevision(o, after)
	return rewritten, nil
}

func (w *rewriter) noteRevision(before, after object) {
	if before.fields[managedFields] != after.fields[managedFields] && w.revised.Add(1) == 1 {
		w.firstRevised = before
	}
}

// revisions is a warning about managedFields, or empty. Call it once every
// rewrite has returned.
func (w *rewriter) revisions() string {
	if w.revised.Load() == 0 {
		return ""
	}
	verb := "revised"
	if w.dryRun {
		verb = "would revise"
	}
	return fmt.Sprintf("%s: the API server %s %s on %d of them, such as %s. Any update does that to records of another API group, a removed version or an earlier schema",
		w.resource, verb, managedFields, w.revised.Load(), terminal.Printable(w.firstRevised.String()))
}

func (w *rewriter) changes(before, after object) string {
	if w.allowChanges {
		return ""
	}
	return terminal.Printable(strings.Join(before.differences(after), ", "))
}

func (w *rewriter) patch(ctx context.Context, a *api, o object, query string) (object, error) {
	body, err := json.Marshal(map[string]map[string]string{"metadata": {"resourceVersion": o.ResourceVersion}})
	if err != nil {
		return object{}, err
	}
	var after object
	err = a.call(ctx, request{
		method: http.MethodPatch,
		// The patch has no field to validate, and a strict decode costs the server time.
		path: w.path(o) + "?fieldValidation=Ignore" + query,
		body: string(body),
		read: after.read,
	})
	return after, err
}

func (w *rewriter) path(o object) string {
	return w.resource.path(o.Namespace) + "/" + url.PathEscape(o.Name)
}
