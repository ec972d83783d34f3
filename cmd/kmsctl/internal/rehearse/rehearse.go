// Package rehearse starts a plugin cold, beside any that is running, to learn
// what it would do once it had taken that one's place.
//
// A rehearsed plugin has spare sockets and a spare port, so kube-apiserver never
// reaches it. On a node it runs from its real image or binary, as a static pod
// or a systemd unit. Elsewhere it is a child of kmsctl, built from the same parts
// as the daemon.
package rehearse

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

const (
	// startTime allows for a slow pull of the image.
	startTime = 3 * time.Minute
	// stopTime bounds the removal of a spare plugin.
	stopTime = 30 * time.Second
	// lifetime is when the node itself ends a spare plugin that a killed kmsctl left.
	lifetime = 2 * time.Hour

	pollInterval     = 100 * time.Millisecond
	progressInterval = 10 * time.Second
)

// A Rehearsal is one or more plugins that have just started. The caller must close it.
type Rehearsal struct {
	// Caveats say how the conditions differ from the plugin's own.
	Caveats []string

	sockets map[string]spareSocket // by the canonical name of the socket that each stands for
	stops   []func(context.Context) error
}

type spareSocket struct {
	path string // here
	key  string
}

// canonical makes one name of the ways to spell a socket's path.
func canonical(socket string) string {
	return deployment.Place{Path: socket}.Canonical().Path
}

func newRehearsal() *Rehearsal { return &Rehearsal{sockets: map[string]spareSocket{}} }

// Sockets returns the sockets for which the rehearsal has a spare one.
func (r *Rehearsal) Sockets() []string { return slices.Sorted(maps.Keys(r.sockets)) }

// Socket returns the spare socket that stands for one of the plugin's. After Start
// that is named by its path here, as Tree.Real gives it, and after StartFlags by its --listen.
func (r *Rehearsal) Socket(socket string) (spare string, ok bool) {
	s, ok := r.sockets[canonical(socket)]
	return s.path, ok
}

// Close stops the plugins, and removes all that was made for them.
func (r *Rehearsal) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), stopTime)
	defer cancel()
	var errs []error
	for _, stop := range slices.Backward(r.stops) {
		errs = append(errs, stop(ctx))
	}
	r.stops = nil
	return errors.Join(errs...)
}

// A watcher says what a plugin that does not serve yet is waiting for. It fails once the plugin has.
type watcher func(context.Context) (awaited string, err error)

// await returns once every socket answers.
func await(ctx context.Context, sockets []string, watch watcher, progress func(string)) error {
	began, told := time.Now(), time.Now()
	for slices.ContainsFunc(sockets, func(socket string) bool { return !serves(ctx, socket) }) {
		awaited, err := watch(ctx)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return err
		case time.Since(began) > startTime:
			return fmt.Errorf("it does not serve after %s of waiting for %s", startTime, awaited)
		case progress != nil && time.Since(told) > progressInterval:
			told = time.Now()
			progress("waiting for " + awaited)
		}
		// A child serves within milliseconds, and a pod within seconds.
		time.Sleep(min(time.Since(began)/4+time.Millisecond, 5*pollInterval))
	}
	return nil
}

// lastWords returns the end of what a plugin wrote before it failed.
func lastWords(output string) string {
	const most = 600
	lines := strings.Split(strings.TrimSpace(output), "\n")
	kept := opener.Brief(lines[len(lines)-1])
	for _, line := range slices.Backward(lines[:len(lines)-1]) {
		if line = opener.Brief(line); len(line)+len(kept) > most {
			break
		}
		kept = line + " " + kept
	}
	return kept
}
