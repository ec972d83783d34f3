package pod

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"
)

// ErrCutOff says that the stream to a pod broke or never opened, as it does when
// kube-apiserver restarts. The command may have run, and may still run.
var ErrCutOff = errors.New("kmsctl's pod cannot be reached")

// ExitError is the status of a command that ran to its end, and failed.
type ExitError struct{ Code int }

func (e ExitError) Error() string {
	return fmt.Sprintf("kmsctl on the node exited with status %d", e.Code)
}

// receiptFormat is the last line of standard error: the exit status, and the
// length of standard output. client-go takes a stream that was cut for a command
// that succeeded, so nothing else shows that the output is whole.
const receiptFormat = "kmsctl-pod-receipt %d %d\n"

func (p *Pods) exec(ctx context.Context, pod string, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	query := url.Values{"command": append([]string{program, Command, "--"}, args...), "stdout": {"true"}, "stderr": {"true"}}
	if stdin != nil {
		query.Set("stdin", "true")
	}
	executor, err := newExecutor(p.cluster.RESTConfig(), podsPath+"/"+pod+"/exec", query)
	if err != nil {
		return err
	}
	out, notes := &counter{to: cmp.Or(stdout, io.Discard)}, &receiptReader{to: cmp.Or(stderr, io.Discard)}
	// client-go would log each broken stream, and then return that error too.
	quiet := klog.NewContext(ctx, klog.Logger{})
	err = executor.StreamWithContext(quiet, remotecommand.StreamOptions{Stdin: stdin, Stdout: out, Stderr: notes})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrCutOff, err)
	}
	return notes.verdict(out.bytes)
}

// newExecutor speaks WebSocket, as Kubernetes does from 1.30, or else SPDY.
func newExecutor(config *rest.Config, path string, query url.Values) (remotecommand.Executor, error) {
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	address := base.JoinPath(path)
	address.RawQuery = query.Encode()
	websocket, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, address.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, address)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}

// counter counts the bytes that were written.
type counter struct {
	to    io.Writer
	bytes int64
}

func (c *counter) Write(data []byte) (int, error) {
	n, err := c.to.Write(data)
	c.bytes += int64(n)
	return n, err
}

// receiptReader passes on standard error by the line, less the receipt.
type receiptReader struct {
	to      io.Writer
	pending []byte

	found bool
	code  int
	bytes int64
}

func (r *receiptReader) Write(data []byte) (int, error) {
	r.pending = append(r.pending, data...)
	for {
		end := bytes.IndexByte(r.pending, '\n') + 1
		if end == 0 {
			return len(data), nil
		}
		line := r.pending[:end]
		r.pending = r.pending[end:]
		if _, err := fmt.Sscanf(string(line), receiptFormat, &r.code, &r.bytes); err == nil {
			r.found = true
		} else if end > 1 { // an empty line comes before the receipt
			_, _ = r.to.Write(line) // a lost note must not cost the result
		}
	}
}

func (r *receiptReader) verdict(received int64) error {
	switch {
	case !r.found:
		return fmt.Errorf("%w before the command ended", ErrCutOff)
	case received != r.bytes:
		return fmt.Errorf("%w after %d of %d bytes", ErrCutOff, received, r.bytes)
	case r.code != 0:
		return ExitError{r.code}
	}
	return nil
}
