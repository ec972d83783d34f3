// Package rollout is kmsctl rollout, which carries out a plan of kmsctl generate --from.
package rollout

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/verify"
)

// Command returns the rollout command.
func Command() *cobra.Command {
	var o rollout.Options
	var onNode bool
	cmd := &cobra.Command{
		Use:   "rollout DIR",
		Short: "Carry out the stages that generate --from has planned",
		Long: `Verify the plan in DIR, and carry it out from wherever the cluster is.

It reaches the nodes through pods of --node-image, which are root there, or through
--exec, for which each node needs kmsctl. It rehearses the new plugin on every
node, takes a backup, and changes one node at a time. A node that does not come
back and read everything goes back by itself, and the run stops.

With --apply an installer changes the nodes, and rollout only checks, backs up
and proves there. With no way to the nodes, the proofs need etcd and the key from
this machine, and without --apply it says what to do and stops.

Before every stage it opens all of etcd as that stage would. It is safe to kill
and to run again, and never disables or deletes a key.

Exit status: 0 when every server runs the last stage and etcd is proven to fit
it, or a dry run finds nothing wrong; 1 when it stopped on the way; 2 when it
changed nothing because it could not start.`,
		Example: `  kmsctl rollout kms --context prod --exec 'ssh {node} sudo sh -s' --nodes cp1,cp2,cp3
  kmsctl rollout kms --context prod --node-image KMSCTL_IMAGE --apply ./apply-stage.sh`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 && !onNode {
				return errors.New("name one folder, the --out of 'kmsctl generate TARGET --from PATH'; separate --nodes with commas")
			}
			return nil
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, args []string) error {
			if onNode {
				return node.Host{Tree: nodefs.Tree(o.Root)}.Serve(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
			}
			p, err := verify.Folder(args[0])
			if err != nil {
				return err
			}
			if err := o.SetUp(cmd); err != nil {
				return err
			}
			defer o.Close()
			err = o.Run(cmd, rollout.Task{Plan: p, Dir: args[0]})
			if errors.Is(err, rollout.ErrDenied) {
				err = fmt.Errorf("%w. The plan's STEPS.md says how to grant what the nodes need", err)
			}
			return err
		},
	}
	o.AddFlags(cmd)
	o.AddInstallerFlags(cmd)
	f := cmd.Flags()
	f.BoolVar(&onNode, node.Flag, false, "answer one request of a rollout")
	f.StringVar(&o.Root, "root", "/", "the folder that holds this node's file system")
	cobra.CheckErr(errors.Join(f.MarkHidden(node.Flag), f.MarkHidden("root")))
	return cmd
}
