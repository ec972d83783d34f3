// Package nodefiles is kmsctl node-files, which gives a new control-plane node what encryption needs.
package nodefiles

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/configure"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// Command returns the node-files command.
func Command() *cobra.Command {
	var (
		o           rollout.Options
		withSecrets bool
	)
	cmd := &cobra.Command{
		Use:   "node-files",
		Short: "Write a tar of the files that a new control-plane node needs",
		Long: `Write to standard output a tar of the plugin's manifest or unit, the
EncryptionConfiguration and the files that they name, with their modes and their
paths from /. Unpack it on a new node before 'kubeadm join', which brings
kube-apiserver's flag but none of these.

It reads the nodes as configure does, and those that answer must agree. It refuses
while a change is unfinished. A file that holds a local key or a credential leaves
a node only with both --exec and --with-secrets.`,
		Example: `  kmsctl node-files --context prod | ssh cp4 sudo tar -xC /
  kmsctl node-files --context prod --exec 'ssh {node} sudo sh -s' --with-secrets | ssh cp4 sudo tar -xC /`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if terminal.IsTerminal(cmd.OutOrStdout()) {
				return errors.New("the output is a tar, and this is a terminal; pipe it, as in 'kmsctl node-files | ssh NODE sudo tar -xC /'")
			}
			if withSecrets && !cmd.Flags().Changed("exec") {
				return errors.New("--with-secrets needs --exec, so that no key or credential passes through the API server")
			}
			if err := o.SetUp(cmd); err != nil {
				return err
			}
			defer o.Close()
			files, err := configure.NewNodeFiles(cmd.Context(), &o, withSecrets)
			if err != nil {
				return err
			}
			return configure.WriteTar(cmd.OutOrStdout(), files)
		},
	}
	o.AddReachFlags(cmd)
	cmd.Flags().BoolVar(&withSecrets, "with-secrets", false, "with --exec, also copy files that hold a local key or a credential")
	return cmd
}
