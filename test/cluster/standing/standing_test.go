//go:build e2e && linux

// Package standing is the program behind make cluster. It has the form of a
// test because package bed, which makes the cluster, reports through one.
package standing

import (
	"flag"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/test/cluster/bed"
)

var state = flag.String("state", "", "the folder that gets the script which enters the workstation")

// TestUp keeps a cluster running until it is told to end.
func TestUp(t *testing.T) {
	if *state == "" {
		t.Skip("make cluster runs this")
	}
	c := bed.Start(t, bed.Options{Kmsctl: true, QuickRestarts: true})
	c.InstallAWSCLI()
	script := c.EntryScript(append(bed.Variables(),
		"IMAGE="+bed.Image, "KMSCTL_IMAGE="+bed.KmsctlImage, "KEY_ARN="+c.NewKey(), "NEW_KEY_ARN="+c.NewKey())...)

	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	draft := filepath.Join(*state, "shell.new")
	must.Do(t, os.WriteFile(draft, []byte(script), 0o700))
	must.Do(t, os.Rename(draft, filepath.Join(*state, "shell")))
	<-ctx.Done()
}

// TestDown removes what a cluster has left, if its program was killed.
func TestDown(t *testing.T) {
	if *state == "" {
		t.Skip("make cluster-down runs this")
	}
	bed.Sweep(t)
}
