package plugin

import (
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"time"
)

const checkSocketEvery = time.Second

// socket is a listener that binds again if its file is taken away.
// Connections that it has accepted are not affected.
type socket struct {
	path string
	opts SocketOptions
	stop chan struct{}

	mu     sync.Mutex
	bound  boundSocket
	closed bool
}

// SocketOptions say who may connect.
type SocketOptions struct {
	Mode fs.FileMode
	// GID is the socket's group, or -1 for the process's own.
	GID    int
	Logger *slog.Logger
}

// Listen binds a unix socket at path, making its folder, with mode 0755
// whatever the umask, if need be. It replaces a dead socket, and refuses a live
// one or any other file. The file comes back if it is deleted, and Close removes
// it only if it is still ours.
func Listen(path string, opts SocketOptions) (net.Listener, error) {
	if strings.HasPrefix(path, "@") { // abstract: there is no file
		return net.Listen("unix", path)
	}
	bound, err := bind(path, opts)
	if err != nil {
		return nil, err
	}
	s := &socket{path: path, opts: opts, stop: make(chan struct{}), bound: bound}
	go s.watch()
	return s, nil
}

func (s *socket) listener() *net.UnixListener {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bound.listener
}

func (s *socket) Addr() net.Addr { return s.listener().Addr() }

func (s *socket) Accept() (net.Conn, error) {
	for {
		listener := s.listener()
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) && s.listener() != listener {
			continue
		}
		return conn, err
	}
}

func (s *socket) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	close(s.stop)
	// While we listen, nobody takes the file for dead, and its inode's number
	// cannot go to another.
	var err error
	if s.bound.isAt(s.path) {
		err = os.Remove(s.path)
	}
	return errors.Join(err, s.bound.listener.Close())
}

func (s *socket) watch() {
	ticker := time.NewTicker(checkSocketEvery)
	defer ticker.Stop()
	complained := false
	for {
		select {
		case <-s.stop:
			return
		case <-ticker.C:
		}
		rebound, err := s.rebind()
		switch {
		case rebound:
			s.opts.Logger.Warn("the socket's file was taken away, and is back")
		case err != nil && !complained:
			s.opts.Logger.Error("the socket's file was taken away, and cannot be put back yet", "error", err.Error())
		}
		complained = err != nil
	}
}

func (s *socket) rebind() (rebound bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.bound.isAt(s.path) {
		return false, nil
	}
	bound, err := bind(s.path, s.opts)
	if err != nil {
		return false, err
	}
	_ = s.bound.listener.Close() // nobody can reach it
	s.bound = bound
	return true, nil
}
