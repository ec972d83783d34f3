package rollout

import (
	"context"
	"errors"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
)

const (
	pollInterval  = time.Second
	retryInterval = 3 * time.Second
	// briefly is the patience for what should already be so.
	briefly = 10 * time.Second
	// explainAfter is how long a wait is healthy. From then on its reason is shown.
	explainAfter = 90 * time.Second
)

// hopeless marks an error that waiting will not mend.
type hopeless struct{ error }

func (h hopeless) Unwrap() error { return h.error }

// await repeats check until it passes, and otherwise returns its last error. If
// it must wait, it says for what, and of which node if name is not empty.
func (r *Rollout) await(ctx context.Context, limit time.Duration, name, what string, check func() error) error {
	began := time.Now()
	for told := ""; ; {
		err := check()
		if err == nil || errors.As(err, new(hopeless)) || time.Since(began) >= min(limit, r.Wait) {
			return err
		}
		line := "waiting for " + what
		if time.Since(began) >= explainAfter {
			line += ": " + err.Error()
		}
		if line != told {
			told = line
			r.notef(name, "%s", line)
		}
		// Each look costs every API server a scrape of its metrics.
		if err := cluster.Sleep(ctx, min(pollInterval+time.Since(began)/20, briefly)); err != nil {
			return err
		}
	}
}
