// Package inpod is the hidden command that the pods of --node-image run.
package inpod

import (
	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/pod"
)

// Command returns that command.
func Command() *cobra.Command {
	return &cobra.Command{
		Use:    pod.Command,
		Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return pod.Hold(cmd.Context())
			}
			return pod.Enter(args, cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
}
