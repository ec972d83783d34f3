package rehearse

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// connect opens a connection from a thread that has the caller's root and
// credentials. The thread stays locked, so it ends with its goroutine.
func (c Caller) connect(root, socket string) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() { // the main thread never ends, so hold it and use another
			defer runtime.UnlockOSThread()
			result <- c.connect(root, socket)
			return
		}
		if err := c.become(root); err != nil {
			if errors.Is(err, unix.EPERM) {
				err = errCannotAct
			}
			result <- fmt.Errorf("enter %s: %w", root, err)
			return
		}
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err == nil {
			defer unix.Close(fd)
			err = unix.Connect(fd, &unix.SockaddrUnix{Name: socket})
		}
		result <- err
	}()
	return <-result
}

// become changes this thread alone, as the system calls do without libc.
func (c Caller) become(root string) error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Chroot(root); err != nil || c.Overrides {
		return err
	}
	var none [2]unix.CapUserData
	return errors.Join(unix.Setgroups(c.Groups), unix.Setfsgid(c.Groups[0]), unix.Setfsuid(c.UID),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))
}
