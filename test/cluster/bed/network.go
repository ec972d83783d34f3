//go:build e2e && linux

package bed

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// These addresses exist only inside a cluster's own network namespaces.
const (
	workstationIP = "10.77.0.1" // also the registry's and KMS's
	balancerIP    = "10.77.0.2"
	serviceIP     = "10.96.0.1" // the Service "kubernetes"

	maxNodes = 9
)

func nodeName(number int) string { return fmt.Sprintf("cp%d", number) }
func nodeIP(number int) string   { return fmt.Sprintf("10.77.0.%d", 10+number) }

// A network lets this process open sockets in the workstation's network namespace.
type network struct{ namespace *os.File }

// within calls f on a thread that has joined the namespace. A socket stays in
// the namespace where it was made.
func (n *network) within(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := join(n.namespace); err != nil {
		return err
	}
	defer func() {
		if err := join(machineNetwork); err != nil {
			panic(err)
		}
	}()
	return f()
}

func join(namespace *os.File) (err error) {
	raw, err := namespace.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNET) }); closed != nil {
		return closed
	}
	return err
}

// machineNetwork is open for as long as any thread may have to return to it.
var machineNetwork = must.Get(os.Open("/proc/self/ns/net"))

// dialer returns a DialContext that connects from one of the bridge's addresses.
func (n *network) dialer(source string) func(ctx context.Context, _, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: 3 * time.Second, LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	return func(ctx context.Context, _, address string) (conn net.Conn, err error) {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		// A look-up would run on another thread, and so outside the namespace.
		switch {
		case host == Registry:
			host = workstationIP
		case host == Endpoint:
			host = balancerIP
		case net.ParseIP(host) == nil:
			return nil, fmt.Errorf("the cluster's network has no host %q", host)
		}
		err = n.within(func() error {
			conn, err = dialer.DialContext(ctx, "tcp4", net.JoinHostPort(host, port))
			return err
		})
		return conn, err
	}
}

// Listen opens a port on the cluster's network until the test ends. The
// workstation's address is 10.77.0.1.
func (c *Cluster) Listen(address string) (listener net.Listener) {
	c.t.Helper()
	must.Do(c.t, c.network.within(func() (err error) {
		listener, err = net.Listen("tcp4", address)
		return err
	}))
	c.t.Cleanup(func() { listener.Close() })
	return listener
}
