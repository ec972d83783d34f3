// Package plugin serves Kubernetes' KMS v1 and v2 gRPC APIs on a unix socket.
package plugin

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	v1api "k8s.io/kms/apis/v1beta1"
	v2api "k8s.io/kms/apis/v2"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/descriptors"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
)

const (
	// maxRequest has room for v2's 32 KiB of annotations and v1's 64 KiB of
	// ciphertext.
	maxRequest = 128 << 10
	maxHeaders = 16 << 10
	// maxInFlight is per socket; what is beyond it is refused.
	maxInFlight = 3072
	// maxStreams is per connection. A client queues what is beyond it, Status
	// too, so requests must be refused before they fill it.
	maxStreams       = 2 * maxInFlight
	handshakeTimeout = 10 * time.Second
	// drainTimeout is how long calls in flight have at shutdown.
	drainTimeout = 5 * time.Second

	// streamWorkers keep their stacks, which a goroutine per call would grow
	// anew. A few stay warm in the processor's cache, where many would not.
	streamWorkers = 4
	// A fixed flow-control window spares a ping for each small message.
	window = 1 << 20
)

// Keyring is what the plugin needs of a keyring.Keyring. Each call must end a
// little before its context does.
type Keyring interface {
	Encrypt(ctx context.Context, plaintext []byte) (keyring.Sealed, error)
	EncryptSeed(ctx context.Context, seed []byte) (keyring.Sealed, error)
	Decrypt(ctx context.Context, ciphertext []byte) (keyring.Opened, error)
	DecryptSeed(ctx context.Context, ciphertext []byte, storedKeyID string) (keyring.Opened, error)
	AwaitFirstProbe(ctx context.Context)
	Health() keyring.Health
}

// Options configure Serve.
type Options struct {
	// Key is the value of --key, for messages and metrics.
	Key string
	// StopWritesWhenRevoked makes v2 Status fail for a revoked key.
	StopWritesWhenRevoked bool
	Logger                *slog.Logger
	Metrics               *Metrics
}

// server is what the two API versions share.
type server struct {
	keys     Keyring
	opts     Options
	failures failureLog
	inFlight atomic.Int32
}

// Serve answers on listener until ctx ends. It then closes listener, and
// gives calls in flight five seconds to finish.
func Serve(ctx context.Context, listener net.Listener, keys Keyring, opts Options) error {
	s := &server{keys: keys, opts: opts, failures: failureLog{log: opts.Logger}}
	g := grpc.NewServer(
		grpc.MaxRecvMsgSize(maxRequest),
		grpc.MaxHeaderListSize(maxHeaders),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.StaticStreamWindowSize(maxRequest),
		grpc.StaticConnWindowSize(window),
	)
	v1api.RegisterKeyManagementServiceServer(g, newV1(s))
	v2api.RegisterKeyManagementServiceServer(g, newV2(s))

	served := make(chan error, 1)
	go func() { served <- g.Serve(descriptors.Listener(listener, opts.Logger)) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}

	// Neither way of stopping gRPC is bounded: each waits for a client that
	// is silent in its handshake.
	go g.GracefulStop()
	select {
	case err := <-served:
		if errors.Is(err, grpc.ErrServerStopped) {
			return nil
		}
		return err
	case <-time.After(drainTimeout):
		go g.Stop()
		return nil
	}
}
