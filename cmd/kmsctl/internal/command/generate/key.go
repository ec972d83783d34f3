package generate

import (
	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render/kmskey"
)

// keyCommand returns `kmsctl generate key`.
func keyCommand() *cobra.Command {
	var (
		key kmskey.Options
		to  options
	)
	cmd := &cobra.Command{
		Use:   "key --alias NAME --region REGION --admin ARN --node-role ARN [--out DIR]",
		Short: "The KMS key and its policy, as Terraform and as AWS CLI commands",
		Long: `Write what creates the KMS key, as Terraform and as AWS CLI commands: yearly
rotation, protection from deletion, an alias, replicas, and a key policy that
lets only the given roles use it, under the given context. It uses no network.

The key is made in the administrators' account. The other roles may be in any
account, and need not exist yet. Each flag that takes an ARN may be repeated.`,
		Example: `  kmsctl generate key --alias prod --region eu-west-1 --encryption-context cluster=prod \
    --admin arn:aws:iam::111122223333:role/admin \
    --node-role arn:aws:iam::111122223333:role/masters.prod.example.com \
    --operator-role arn:aws:iam::111122223333:role/on-call --out key`,
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			k, err := kmskey.New(key)
			if err != nil {
				return err
			}
			files, err := k.Files()
			if err != nil {
				return err
			}
			return to.emit(cmd, files, k.Warnings)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&key.Alias, "alias", "", "the key's alias, a `name` such as the cluster's (required)")
	flags.StringVar(&key.Region, "region", "", "the key's home `region` (required)")
	flags.StringSliceVar(&key.Replicas, "replica-regions", nil, "make a multi-Region key, with a replica in each of these `regions`")
	flags.StringArrayVar(&key.Admins, "admin", nil, "the `ARN` of a role or user that manages the key; whoever creates it must be one (required)")
	flags.StringArrayVar(&key.Nodes, "node-role", nil, "the `ARN` of the control-plane nodes' role, or of the daemon's --role-arn (required)")
	flags.StringArrayVar(&key.Operators, "operator-role", nil, "the `ARN` of a role that may run kmsctl kek, recover and rekey, and so read backups")
	flags.StringArrayVar(&key.Contexts, "encryption-context", nil, "the daemon's `pairs`; the policy allows no other context")
	flags.StringArrayVar(&key.PreviousContexts, "previous-encryption-context", nil, "other `pairs` to allow, while data or backups are under them; repeatable")
	flags.StringVar(&to.out, "out", "", "write the files into this folder instead of printing them")
	flags.BoolVar(&to.force, "force", false, "replace files that are already in that folder")
	complete(cmd, flags)
	ownFlagsOnly(cmd)
	return cmd
}
