package rig

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// Env returns this process's environment without anything that could lead a
// program to a real AWS account, cluster or proxy, followed by extra. Later
// entries win, and the AWS SDK reads "NAME=" as unset. AWS_ENDPOINT_URL_STS
// follows AWS_ENDPOINT_URL unless extra sets it.
func Env(extra ...string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return strings.HasPrefix(name, "AWS_") || strings.HasPrefix(name, "ETCD") ||
			slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "KUBECONFIG", "NOTIFY_SOCKET"}, name)
	})
	endpoint := "http://127.0.0.1:9"
	for _, entry := range extra {
		if url, ok := strings.CutPrefix(entry, "AWS_ENDPOINT_URL="); ok && url != "" {
			endpoint = url
		}
	}
	return slices.Concat(env, []string{
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=test",
		"AWS_SECRET_ACCESS_KEY=test",
		"AWS_ENDPOINT_URL=" + endpoint,
		// The STS client inside the SDK's credential chain obeys only this one.
		"AWS_ENDPOINT_URL_STS=" + endpoint,
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"KUBECONFIG=" + os.DevNull,
	}, extra)
}

// A Command says how to run a program.
type Command struct {
	Path  string
	Args  []string
	Env   []string // passed to Env
	Dir   string
	Stdin string
	Limit time.Duration // for Run; by default five times Patience
}

func (c Command) prepare(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Env = Env(c.Env...)
	cmd.Dir = c.Dir
	cmd.SysProcAttr = dieWithParent()
	if c.Stdin != "" {
		cmd.Stdin = strings.NewReader(c.Stdin)
	}
	return cmd
}

// A Result is what a finished program left.
type Result struct {
	Stdout, Stderr string
	Code           int // the exit status
}

// Run runs the command to its end, whatever its exit status.
func (c Command) Run(t testing.TB) Result {
	t.Helper()
	limit := cmp.Or(c.Limit, 5*Patience)
	ctx, cancel := context.WithTimeoutCause(context.Background(), limit, fmt.Errorf("it did not end within %s", limit))
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := c.prepare(ctx)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || !exit.Exited()) {
		t.Fatalf("%v: %v\n%s%s", cmd, cmp.Or(context.Cause(ctx), err), &stdout, &stderr)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Output runs a command that must succeed, and returns its standard output.
func (c Command) Output(t testing.TB) string {
	t.Helper()
	result := c.Run(t)
	if result.Code != 0 {
		t.Fatalf("%s %q: exit status %d\n%s%s", c.Path, c.Args, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Cmd is shorthand for a Command with only a path and arguments.
func Cmd(path string, args ...string) Command {
	return Command{Path: path, Args: args}
}
