package awskms

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/descriptors"
)

const (
	// maxHandshakes bounds the connections to one region that are being made.
	// Each costs the processor as much as several calls.
	maxHandshakes = 32
	// idleTimeout is longer than the probes' interval, and well short of the
	// 350 s after which NAT gateways and VPC endpoints drop a connection.
	idleTimeout = 55 * time.Second
)

// pool holds a process's connections to KMS in one region. Each request is
// signed by itself, so all keys can share them.
type pool struct {
	*http.Transport
	region     string
	roots      *x509.CertPool // nil for the system's
	connect    func(ctx context.Context, network, addr string) (net.Conn, error)
	handshakes chan struct{}
	heard      atomic.Pointer[time.Time] // the last response
}

var pools struct {
	mu  sync.Mutex
	all []*pool
}

// poolFor returns the pool for a region and the roots that cfg trusts.
func poolFor(cfg aws.Config, region string) *pool {
	// The SDK's client carries the trusted roots of AWS_CA_BUNDLE.
	base, ok := cfg.HTTPClient.(*awshttp.BuildableClient)
	if !ok {
		base = awshttp.NewBuildableClient()
	}
	transport := base.GetTransport()

	pools.mu.Lock()
	defer pools.mu.Unlock()
	for _, p := range pools.all {
		if p.region == region && p.roots.Equal(transport.TLSClientConfig.RootCAs) {
			return p
		}
	}
	p := newPool(transport, region)
	pools.all = append(pools.all, p)
	descriptors.OnShortage(p.CloseIdleConnections)
	return p
}

func newPool(t *http.Transport, region string) *pool {
	p := &pool{
		Transport: t, region: region, roots: t.TLSClientConfig.RootCAs,
		connect: t.DialContext, handshakes: make(chan struct{}, maxHandshakes),
	}
	t.DialContext = p.dial
	t.DisableKeepAlives = false
	t.ReadBufferSize = 1 << 10 // holds a usual answer, and TLS has a buffer too
	t.MaxIdleConns, t.MaxIdleConnsPerHost, t.IdleConnTimeout = 0, maxAtKMS, idleTimeout
	// A second attempt must not share the first one's connection.
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP1(true)
	t.TLSClientConfig.NextProtos = []string{"http/1.1"} // the SDK's already offers h2
	return p
}

// closeIfSilent closes the idle connections if none has answered since then.
// A gateway that has forgotten one has forgotten them all.
func (p *pool) closeIfSilent(since time.Time) {
	if heard := p.heard.Load(); heard == nil || heard.Before(since) {
		p.CloseIdleConnections()
	}
}

// caller says who makes a request. It travels through the SDK in the context.
type caller struct {
	log   *slog.Logger
	probe bool
}

// exchange is what a dial knows of the request that started it. net/http lets
// the dial go on when that request ends or gets another connection.
type exchange struct {
	caller
	ended        <-chan struct{}
	secure       bool
	connected    atomic.Bool
	endHandshake atomic.Pointer[func()]
}

type (
	callerKey   struct{}
	exchangeKey struct{}
)

// Do implements the SDK's HTTP client. It follows no redirect, since a
// request's body may hold a key.
func (p *pool) Do(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	e := &exchange{ended: ctx.Done(), secure: req.URL.Scheme == "https"}
	e.caller, _ = ctx.Value(callerKey{}).(caller)
	ctx = httptrace.WithClientTrace(context.WithValue(ctx, exchangeKey{}, e), &httptrace.ClientTrace{
		GetConn: func(string) { e.connected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { e.connected.Store(true) },
		TLSHandshakeDone: func(tls.ConnectionState, error) {
			if end := e.endHandshake.Load(); end != nil {
				(*end)()
			}
		},
	})
	req = req.WithContext(ctx)
	if req.Body != nil {
		// net/http sends the headers in a packet of their own, unless it can
		// tell that the body is in memory.
		body, err := io.ReadAll(req.Body)
		if err := errors.Join(err, req.Body.Close()); err != nil {
			return nil, err
		}
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	resp, err := p.RoundTrip(req)
	if err != nil {
		return nil, &url.Error{Op: req.Method, URL: req.URL.Redacted(), Err: err}
	}
	p.heard.Store(new(time.Now()))
	return resp, nil
}

var errNotNeeded = errors.New("the request needs no new connection any more")

// dial waits for its turn to make a connection, unless it is a probe's.
func (p *pool) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	e := ctx.Value(exchangeKey{}).(*exchange)
	if e.probe {
		return p.open(ctx, e, network, addr)
	}
	select {
	case p.handshakes <- struct{}{}:
	case <-e.ended:
		return nil, errNotNeeded
	}
	end := sync.OnceFunc(func() { <-p.handshakes })
	// A handshake that hangs costs no processor time, and must not delay those
	// that come when the network is back.
	time.AfterFunc(hedgeDelay, end)
	e.endHandshake.Store(&end)

	conn, err := p.open(ctx, e, network, addr)
	if err != nil || !e.secure {
		end()
	}
	return conn, err
}

// open connects. Out of descriptors it keeps trying for a while, during which
// the request may get a connection that another has finished with.
func (p *pool) open(ctx context.Context, e *exchange, network, addr string) (net.Conn, error) {
	for start, failures := time.Now(), 1; !e.connected.Load(); failures++ {
		conn, err := p.connect(ctx, network, addr)
		if !descriptors.Reclaim(err, e.log) || time.Since(start) >= hedgeDelay {
			return conn, err
		}
		time.Sleep(pause(failures))
	}
	return nil, errNotNeeded
}
