// Command kmsctl installs, checks, migrates and recovers clusters that use
// aws-encryption-provider.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/check"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/configure"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/demo"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/doctor"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/generate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/inpod"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/inspect"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/kek"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/keygen"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/migrate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/nodefiles"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/recover"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/rekey"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/repair"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/snapshot"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/status"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/version"
)

func main() {
	os.Exit(run())
}

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal asks a command to finish; a second one ends it.
	context.AfterFunc(ctx, stop)

	ctx, stderr := terminal.WithProgress(ctx, os.Stderr)
	cmd := root()
	cmd.SetErr(stderr)
	err := cmd.ExecuteContext(ctx)
	if err != nil && err.Error() != "" {
		fmt.Fprintln(stderr, "kmsctl:", terminal.PrintableLines(err.Error()))
	}
	return terminal.ExitCode(err)
}

func root() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kmsctl",
		Short: "Install, check, migrate and recover aws-encryption-provider",
		Example: `  kmsctl demo
  kmsctl generate kubeadm --key KEY_ARN --image IMAGE --kubernetes-version 1.34 --out kms
  kmsctl check /etc/kubernetes
  kmsctl inspect --snapshot etcd.db`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	terminal.PlainSwitches(cmd)
	cmd.SetVersionTemplate("kmsctl {{.Version}}\n")
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	cmd.AddCommand(
		check.Command(), demo.Command(), doctor.Command(), generate.Command(), inspect.Command(), kek.Command(), keygen.Command(),
		migrate.Command(), recover.Command(), rekey.Command(), repair.Command(), rollout.Command(), snapshot.Command(), status.Command(),
		configure.Command(), inpod.Command(), nodefiles.Command(),
	)
	return cmd
}
