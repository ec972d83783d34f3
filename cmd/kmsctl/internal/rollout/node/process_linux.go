package node

import (
	"context"
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

// tick is the unit of a process's start time, on every architecture.
const tick = 10 * time.Millisecond

// startTime returns the end of the tick in which a process started. The boot
// time in /proc/stat is in whole seconds, too coarse to compare with a file's time.
func startTime(ticksSinceBoot uint64) (time.Time, error) {
	var uptime unix.Timespec
	now := time.Now()
	err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)
	return now.Round(0).Add(time.Duration(ticksSinceBoot+1)*tick - time.Duration(uptime.Nano())), err
}

// listener returns the id of the process that listens on a socket.
func listener(ctx context.Context, socket string) (int, error) {
	conn, err := opener.DialSocket(ctx, socket)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	var peerErr error
	err = raw.Control(func(fd uintptr) { peer, peerErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = errors.Join(err, peerErr); err != nil {
		return 0, err
	}
	return int(peer.Pid), nil
}
