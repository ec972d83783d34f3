//go:build e2e && linux

package bed

import (
	"bytes"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// commandLimit ends a command that hangs. It leaves room for a rollout of
// several stages on a loaded machine.
const commandLimit = 20 * time.Minute

// A Shell runs commands as root, on the workstation or at a node's console.
// Each command and its output go to the test's log.
type Shell struct {
	t       testing.TB
	host    string
	command func(args []string) *exec.Cmd
}

// Command prepares a program for a test that starts, feeds or kills it itself.
// On the workstation, the command's process is the program's.
func (s Shell) Command(args ...string) *exec.Cmd {
	s.t.Helper()
	return s.command(args)
}

// Run runs a program to its end, whatever its exit status.
func (s Shell) Run(args ...string) rig.Result {
	s.t.Helper()
	return s.logged(strings.Join(args, " "), args)
}

// Try runs a bash script to its first failure, whatever its exit status.
func (s Shell) Try(script string) rig.Result {
	s.t.Helper()
	return s.logged(script, bash(script))
}

// Sh runs a bash script that must succeed, and returns its standard output
// without the white space around it.
func (s Shell) Sh(script string) string {
	s.t.Helper()
	result := s.Try(script)
	if result.Code != 0 {
		s.t.Fatalf("%s: exit status %d from: %s", s.host, result.Code, script)
	}
	return strings.TrimSpace(result.Stdout)
}

// Await repeats a bash script until it succeeds, and logs only a final failure.
func (s Shell) Await(what, script string) {
	s.t.Helper()
	rig.Eventually(s.t, what, func() error {
		result := s.run(bash(script))
		if result.Code == 0 {
			return nil
		}
		time.Sleep(time.Second) // Starting programs costs more than most checks.
		return errors.New(result.Stdout + result.Stderr)
	})
}

func (s Shell) logged(title string, args []string) rig.Result {
	s.t.Helper()
	began := time.Now()
	result := s.run(args)
	s.t.Logf("%s %s$ %s\n%s%s(exit status %d after %.0fs)", began.Format(time.TimeOnly), s.host, title,
		lastLines(result.Stderr, 200), lastLines(result.Stdout, 200), result.Code, time.Since(began).Seconds())
	return result
}

func (s Shell) run(args []string) rig.Result {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := s.command(args)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.WaitDelay = time.Second // for a child that outlives the command and holds its output
	must.Do(s.t, cmd.Start())
	limit := time.AfterFunc(commandLimit, func() { _ = cmd.Process.Kill() })
	_ = cmd.Wait() // The result holds the exit status.
	if !limit.Stop() {
		s.t.Fatalf("%s: %q had not ended after %v:\n%s%s", s.host, args, commandLimit, &stdout, &stderr)
	}
	return rig.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

func bash(script string, args ...string) []string {
	return append([]string{"bash", "-e", "-o", "pipefail", "-c", script, "bash"}, args...)
}

// onMachine runs a command that must succeed, outside every cluster. It keeps
// the machine's environment, where apt and Go find any proxy.
func onMachine(t testing.TB, args ...string) string {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

// lastLines returns the end of text, with a final newline unless it is empty.
func lastLines(text string, count int) string {
	if text == "" {
		return ""
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n") + "\n"
}
