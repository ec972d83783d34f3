package cluster

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
)

// A readiness is a server's answer to /readyz.
type readiness struct {
	ready  bool
	hidden bool     // this user may not ask
	failed []string // the names of the checks that fail
}

var failedCheck = regexp.MustCompile(`(?m)^\[-\]([\w/.-]+)`)

func (c *client) readiness(ctx context.Context) readiness {
	err := c.once(ctx, request{path: "/readyz"})
	refusal, answered := errors.AsType[*refusal](err)
	if !answered {
		return readiness{ready: err == nil}
	}
	r := readiness{hidden: refusal.code < http.StatusInternalServerError}
	for _, match := range failedCheck.FindAllSubmatch(refusal.body, -1) {
		r.failed = append(r.failed, string(match[1]))
	}
	return r
}

// cacheChecks wait for a server's caches. The second is there from Kubernetes 1.36.
var cacheChecks = []string{"informer-sync", "poststarthook/storage-readiness"}

// lacksOnlyCaches reports whether the server lacks nothing but its caches. One object
// that it cannot decrypt keeps it so for good, while it serves all the others.
func (r readiness) lacksOnlyCaches() bool {
	return len(r.failed) > 0 && !slices.ContainsFunc(r.failed, func(check string) bool { return !slices.Contains(cacheChecks, check) })
}

// serving reports whether an error from the server is its real answer, rather
// than a sign that it is starting or stopping.
func (r readiness) serving() bool { return r.ready || r.hidden || r.lacksOnlyCaches() }
