package rehearse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

// A Role is work that kmsctl does in a child process, under a plugin's
// environment. The SDK and net/http read that of the whole process.
type Role[Job, Answer any] struct{ name string }

// NewRole declares a role, and belongs in a package-level variable. In the child
// it does the work and exits, so any program that links the role can be its child.
// The work's context ends when the parent closes the child, or dies.
func NewRole[Job, Answer any](name string, work func(context.Context, Job) (Answer, error)) Role[Job, Answer] {
	if os.Args[0] == name {
		if err := play(work); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
	return Role[Job, Answer]{name}
}

func play[Job, Answer any](work func(context.Context, Job) (Answer, error)) error {
	var job Job
	if err := json.NewDecoder(os.Stdin).Decode(&job); err != nil {
		return err
	}
	// Ctrl-C reaches the child too, which must live to clean up.
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // however it ends, the parent is done
		cancel()
	}()
	answer, err := work(ctx, job)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(answer)
}

// Run has a child do a job under env, or under this process's environment if that
// is nil. When ctx ends, the child has a moment to say what it has met so far.
func (r Role[Job, Answer]) Run(ctx context.Context, env []string, job Job) (answer Answer, err error) {
	self := "/proc/self/exe" // which holds after a change of root, and after an upgrade
	if runtime.GOOS != "linux" {
		if self, err = os.Executable(); err != nil {
			return answer, err
		}
	}
	child := exec.CommandContext(ctx, self)
	stdin, err := child.StdinPipe()
	if err != nil {
		return answer, err
	}
	child.Args, child.Env, child.Cancel, child.WaitDelay = []string{r.name}, env, stdin.Close, 2*time.Second
	go json.NewEncoder(stdin).Encode(job) //nolint:errcheck // the child reports a job that is cut short
	output, err := child.Output()
	if json.Unmarshal(output, &answer) == nil {
		return answer, nil
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		return answer, errors.New(lastWords(string(exit.Stderr)))
	}
	return answer, fmt.Errorf("no answer (%w)", err)
}
