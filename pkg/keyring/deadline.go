package keyring

import (
	"context"
	"time"
)

const (
	// replyMargin is kept back from the caller's deadline, so that the caller
	// hears the cause of a failure and not just its own timeout.
	replyMargin = 100 * time.Millisecond
	// maxWait bounds a request whose caller set a later deadline, or none.
	maxWait = 30 * time.Second
)

// inTime bounds a request that is about to wait. One that is answered from
// memory is spared the timer.
func inTime(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := maxWait
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		limit = min(limit, left-min(replyMargin, left/10))
	}
	return context.WithTimeout(ctx, limit)
}
