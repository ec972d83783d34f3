package status

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/pod"
)

// The hidden commands of "kmsctl status" that run on a node.
const (
	AnswerCommand = "answer"
	RelayCommand  = "relay"
)

// relayTimeout bounds both a relay's dial and its end.
const relayTimeout = 5 * time.Second

// startPods keeps the control-plane nodes on which a pod runs, and reaches the
// API servers through the first. It returns why each of the others has none.
func (g *gatherer) startPods(ctx context.Context) (unreached []string, err error) {
	nodes, err := g.cluster.ControlPlane(ctx)
	if err != nil {
		return nil, err
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("--%s: no Node has the label %s, so there is nowhere to run a pod; give --etcd-endpoints instead", pod.Flag, cluster.ControlPlaneLabels[0])
	}
	errs := make([]error, len(nodes))
	var starts sync.WaitGroup
	for i, node := range nodes {
		starts.Go(func() { errs[i] = g.pods.Start(ctx, node) })
	}
	starts.Wait()
	g.nodes = nil
	for i, node := range nodes {
		if errs[i] == nil {
			g.nodes = append(g.nodes, node)
		} else {
			unreached = append(unreached, "could not read the node "+errs[i].Error())
		}
	}
	if len(g.nodes) == 0 {
		return nil, errs[0]
	}
	g.cluster.Relay(func(_ context.Context, address string) (net.Conn, error) { return g.dialFromNode(ctx, address), nil })
	return unreached, nil
}

// ask puts a query to a node, or without pods to this machine.
func (g *gatherer) ask(ctx context.Context, node string, etcd *EtcdQuery) (Answer, error) {
	q := Query{Root: g.Etcd.Root, Manifests: g.Etcd.Manifests, Etcd: etcd}
	if g.pods == nil {
		return q.Answer(ctx), nil
	}
	request, err := json.Marshal(q)
	if err != nil {
		return Answer{}, err
	}
	var reply bytes.Buffer
	var a Answer
	if err := g.runOn(ctx, node, []string{AnswerCommand}, bytes.NewReader(request), &reply); err != nil {
		return a, err
	}
	err = json.Unmarshal(reply.Bytes(), &a)
	return a, err
}

func (g *gatherer) runOn(ctx context.Context, node string, args []string, stdin io.Reader, stdout io.Writer) error {
	var stderr strings.Builder
	err := g.pods.Run(ctx, node, append([]string{"status"}, args...), stdin, stdout, &stderr)
	if _, exited := errors.AsType[pod.ExitError](err); exited && stderr.Len() > 0 {
		err = errors.New(strings.TrimSpace(stderr.String()))
	}
	if err != nil {
		return fmt.Errorf("on %s: %w", node, err)
	}
	return nil
}

// Serve answers the query that in holds.
func Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	var q Query
	if err := json.NewDecoder(in).Decode(&q); err != nil {
		return fmt.Errorf("read the query: %w", err)
	}
	return json.NewEncoder(out).Encode(q.Answer(ctx))
}

// A relayedConn is a connection that a node has made.
type relayedConn struct {
	net.Conn
	failure atomic.Pointer[error] // why the relay has ended, which says more than a closed pipe
	closed  func()
}

func (c *relayedConn) Read(p []byte) (int, error) { return c.explain(c.Conn.Read(p)) }

func (c *relayedConn) Write(p []byte) (int, error) { return c.explain(c.Conn.Write(p)) }

func (c *relayedConn) explain(n int, err error) (int, error) {
	if failure := c.failure.Load(); err != nil && failure != nil {
		return n, *failure
	}
	return n, err
}

func (c *relayedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

// A relayEnd is the command's side of a connection. Once that is closed, its input
// ends and its output is dropped, so that the command can run to its end.
type relayEnd struct{ conn net.Conn }

func (e relayEnd) Read(p []byte) (int, error) {
	n, err := e.conn.Read(p)
	if err != nil {
		err = io.EOF
	}
	return n, err
}

func (e relayEnd) Write(p []byte) (int, error) {
	_, _ = e.conn.Write(p)
	return len(p), nil
}

// dialFromNode reaches an API server that only the nodes may. TLS ends at that
// server, so the operator's credentials never reach the pod.
func (g *gatherer) dialFromNode(ctx context.Context, address string) net.Conn {
	near, far := net.Pipe()
	ctx, abandon := context.WithCancel(ctx)
	conn := &relayedConn{Conn: near, closed: func() { time.AfterFunc(relayTimeout, abandon) }}
	g.relays.Go(func() {
		if err := g.runOn(ctx, g.nodes[0], []string{RelayCommand, "--", address}, relayEnd{far}, relayEnd{far}); err != nil {
			conn.failure.Store(&err)
		}
		far.Close()
	})
	return conn
}

// Relay joins in and out to a TCP connection, until either side ends.
func Relay(ctx context.Context, address string, in io.Reader, out io.Writer) error {
	conn, err := (&net.Dialer{Timeout: relayTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() {
		_, _ = io.Copy(conn, in) // the client's TLS notices whatever is lost
		conn.Close()
	}()
	if _, err := io.Copy(out, conn); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
