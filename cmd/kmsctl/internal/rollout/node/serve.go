package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// runDir holds what jobs have printed, and plans that came in pieces. A reboot empties it.
	runDir  = "/run/kmsctl"
	keepFor = 24 * time.Hour
	// Heartbeat is the longest that Serve is silent.
	Heartbeat = 3 * time.Second
	// jobLimit ends a job that reads etcd and that nobody waits for any more.
	jobLimit = 2 * time.Hour
)

// Serve answers one request that Pack made. It prints progress, and then the answer, for ReadAnswer.
func (h Host) Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	r, err := unpack[Request](in)
	if err != nil {
		return fmt.Errorf("--%s is for rollout's own use, and did not get a whole request of this release: %w", Flag, err)
	}
	var mu sync.Mutex
	r.Progress = func(line string) {
		mu.Lock()
		defer mu.Unlock()
		writeProgress(out, line)
	}
	stop := func() {}
	if !r.Detached {
		stop = beat(r.Progress)
	}
	a, err := h.answer(ctx, r)
	if stop(); err != nil {
		a.Error = err.Error()
	}
	return writeAnswer(out, a)
}

// beat gives a sign of life now, and then at every Heartbeat until stop is called.
func beat(progress func(string)) (stop func()) {
	progress("")
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(Heartbeat):
				progress("")
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}

func (h Host) answer(ctx context.Context, r Request) (Answer, error) {
	if r.Action == KeepPiece {
		return Answer{}, h.keepPiece(r)
	}
	if r.KeptPlan != "" && !h.join(&r) {
		return Answer{LacksPlan: true}, nil
	}
	if r.ID != "" && !r.Detached {
		return h.follow(r)
	}
	ctx, cancel := context.WithTimeout(ctx, jobLimit)
	defer cancel()
	return h.Do(ctx, r), nil
}

// openRunFile opens or makes a file of runDir, and removes those that are old.
func (h Host) openRunFile(name string, flags int) (*os.File, error) {
	dir := h.Tree.Real(runDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, asRoot(err)
	}
	for _, other := range h.Tree.Names(runDir) {
		if info, err := os.Stat(filepath.Join(dir, other)); err == nil && time.Since(info.ModTime()) > keepFor {
			_ = os.Remove(filepath.Join(dir, other)) // another request may have been first
		}
	}
	file, err := os.OpenFile(filepath.Join(dir, filepath.Base(name)), os.O_CREATE|flags, 0o600)
	return file, asRoot(err)
}

// follow starts a request's job unless it runs or has ended, and waits for its answer.
// A job prints to a file, on which it holds a lock for as long as it lives.
func (h Host) follow(r Request) (Answer, error) {
	output, err := h.openRunFile("job-"+r.ID, os.O_WRONLY|os.O_APPEND)
	if err != nil {
		return Answer{}, err
	}
	ended := tryLock(output)
	a, progress, err := readJob(output.Name())
	if err == nil {
		return a, output.Close()
	}
	if ended {
		err = h.detach(r, output)
	} else {
		err = nil
	}
	if err := errors.Join(err, output.Close()); err != nil {
		return Answer{}, fmt.Errorf("start a job on the node: %w", err)
	}

	told := max(len(progress)-1, 0)
	for began := time.Now(); r.Hold == 0 || time.Since(began) < r.Hold; time.Sleep(pollInterval / 5) {
		ended := hasEnded(output.Name())
		a, progress, err := readJob(output.Name())
		for ; told < len(progress); told++ {
			r.tell(progress[told])
		}
		switch {
		case err == nil:
			return a, nil
		case ended:
			return a, fmt.Errorf("kmsctl ended there without an answer; see %s/job-%s, and run this again", runDir, r.ID)
		}
	}
	return Answer{Running: true}, nil
}

func tryLock(file *os.File) bool {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

func hasEnded(output string) bool {
	file, err := os.Open(output)
	if err != nil {
		return true
	}
	defer file.Close()
	return tryLock(file)
}

func readJob(output string) (a Answer, progress []string, err error) {
	data, err := os.ReadFile(output)
	if err == nil {
		a, err = ReadAnswer(bytes.NewReader(data), func(line string) { progress = append(progress, line) })
	}
	return a, progress, err
}

// detach runs this program again in a session of its own, which the end of a
// login does not touch. It inherits output, and with it the lock.
func (h Host) detach(r Request, output *os.File) error {
	r.Detached = true
	packed, err := Pack(r)
	if err != nil {
		return err
	}
	// This path holds even where a pod has left its image for the host's root.
	job := exec.Command("/proc/self/exe", "rollout", "--"+Flag, "--root", string(h.Tree))
	job.Args[0] = "kmsctl"
	job.Stdin, job.Stdout, job.Stderr = strings.NewReader(packed), output, output
	job.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return job.Start()
}
