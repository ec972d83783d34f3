package rollout

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
)

// maxSilence is for a transport that has begun to pass the node's heartbeat on.
const maxSilence = 6 * node.Heartbeat

var errSilent = errors.New("it fell silent, as when packets are dropped")

// reply is what came of sending one request.
type reply struct {
	answer node.Answer
	// missing says why the output holds no answer, and failure how the sending ended.
	missing, failure error
	// heard says that kmsctl had begun to answer.
	heard bool
}

// listen reads a node's answer from what send writes, and passes its progress on.
// It ends send with errSilent if the first line takes longer than quiet, or a later one than maxSilence.
func listen(ctx context.Context, quiet time.Duration, progress func(line string), send func(context.Context, io.Writer) error) (r reply) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(quiet, func() { cancel(errSilent) })
	defer watchdog.Stop()

	output, sink := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- send(ctx, sink)
		sink.Close()
	}()
	r.answer, r.missing = node.ReadAnswer(output, func(line string) {
		r.heard = true
		watchdog.Reset(maxSilence)
		if progress != nil {
			progress(line)
		}
	})
	_, _ = io.Copy(io.Discard, output) // a pipe that is closed without an error gives none
	failure := <-ended
	r.failure = cmp.Or(context.Cause(ctx), failure)
	return r
}
