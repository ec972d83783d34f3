package healthz

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/descriptors"
)

const (
	readTimeout    = 5 * time.Second
	writeTimeout   = 10 * time.Second
	idleTimeout    = 60 * time.Second
	maxHeaders     = 8 << 10
	maxConnections = 256
	retryEvery     = time.Second
)

// Serve answers on addr until ctx ends. While the port is busy it says so
// once and keeps trying, since the socket matters more than the probes.
func Serve(ctx context.Context, addr string, handler http.Handler, log *slog.Logger) {
	for complained := false; ; complained = true {
		err := ServeIfFree(ctx, addr, handler, log)
		if ctx.Err() != nil {
			return
		}
		if !complained {
			log.Error("cannot serve health; trying again every second", "addr", addr, "error", err.Error(),
				"remedy", "free the port, or change --health-port and the probe together")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryEvery):
		}
	}
}

// ServeIfFree answers on addr until ctx ends, or returns why it cannot. Its
// error is never nil.
func ServeIfFree(ctx context.Context, addr string, handler http.Handler, log *slog.Logger) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:     handler,
		ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaders,
		ConnState: new(connections).track,
		ErrorLog:  slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	log.Info("serving health", "addr", listener.Addr().String())
	return server.Serve(descriptors.Listener(listener, log))
}

// connections bounds the open connections by closing the oldest. Making new
// ones wait would let anyone on the network fail the liveness probe.
type connections struct {
	mu   sync.Mutex
	open []net.Conn
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch state {
	case http.StateNew:
		if len(c.open) == maxConnections {
			_ = c.open[0].Close()
			c.open = slices.Delete(c.open, 0, 1)
		}
		c.open = append(c.open, conn)
	case http.StateClosed:
		c.open = slices.DeleteFunc(c.open, func(other net.Conn) bool { return other == conn })
	default:
	}
}
