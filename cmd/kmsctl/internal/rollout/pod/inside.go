package pod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Command is the hidden command of kmsctl that calls Hold or, with arguments, Enter.
	Command = "in-pod"

	// idleLimit is how long a pod waits for another command.
	idleLimit = 2 * time.Minute

	// busyFile is in the pod's own file system. Every command, and every process
	// that one starts, holds a shared lock on it.
	busyFile = "/busy"
	// lockDescriptor is above any that a command would assign in its own children.
	lockDescriptor = 100

	// hostRoot is the node's file system, for a pod among the node's processes.
	hostRoot = "/proc/1/root"
)

// Hold is the pod's first process, with whose end the kubelet kills all others. It
// returns when no command has run for a while or ctx has ended, and never while one runs.
func Hold(ctx context.Context) error { return hold(ctx, busyFile) }

func hold(ctx context.Context, path string) error {
	busy, err := os.OpenFile(path, os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer busy.Close()
	for worked := time.Now(); ; time.Sleep(time.Second) {
		if syscall.Flock(int(busy.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
			worked = time.Now()
			continue
		}
		// A command that fell between two looks has left a byte.
		if info, err := busy.Stat(); err == nil && info.Size() > 0 {
			worked = time.Now()
			_ = os.Truncate(path, 0) // at worst the pod stays until its Job's deadline
		}
		if ctx.Err() != nil || time.Since(worked) > idleLimit {
			return nil
		}
		if err := syscall.Flock(int(busy.Fd()), syscall.LOCK_UN); err != nil {
			return err
		}
	}
}

// keepAlive has hold wait for this process and for all that descend from it.
func keepAlive(path string) (descriptor int, err error) {
	busy, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer busy.Close()
	if err := syscall.Flock(int(busy.Fd()), syscall.LOCK_SH); err != nil {
		return 0, err
	}
	if _, err := busy.WriteString("."); err != nil {
		return 0, err
	}
	// Unlike the descriptors that Go opens, this copy is inherited.
	return unix.FcntlInt(busy.Fd(), unix.F_DUPFD, lockDescriptor)
}

// Enter runs kmsctl with these arguments in the node's file system, and writes the receipt.
func Enter(args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	if _, err := keepAlive(busyFile); err != nil {
		return err
	}
	out := &counter{to: stdout}
	command := exec.Command("/proc/self/exe", args...)
	command.Args[0], command.Dir = "kmsctl", "/"
	command.Stdin, command.Stdout, command.Stderr = stdin, out, stderr
	command.SysProcAttr = &syscall.SysProcAttr{Chroot: hostRoot}
	if err := command.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		fmt.Fprintln(stderr, "kmsctl: enter the node's file system:", err)
	}
	_, err := fmt.Fprintf(stderr, "\n"+receiptFormat, command.ProcessState.ExitCode(), out.bytes)
	return err
}
