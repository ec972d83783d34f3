// Package status is kmsctl status, which shows what every API server writes
// with and what etcd holds, and proves both against a key.
package status

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/pod"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/status"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/census"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// Command returns the status command.
func Command() *cobra.Command {
	o := status.Options{Cluster: cluster.Options{MissStopped: true}}
	var output terminal.Format
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what every API server writes with, and what is stored",
		Long: `Show each API server's readiness, providers and key id, the provider that it
last wrote with, and its plugin's image and flags; then whether all agree, what
etcd holds, and the last verdict of "kmsctl generate audit". It needs only a
kubeconfig, and shows what it cannot know as unknown. On a control-plane node it
finds etcd by itself. From elsewhere, --node-image reads etcd, the nodes and each
API server through short-lived pods, which are root on the nodes.

Servers publish only a hash of their key id. It is readable when a plugin's
flags, a stored object or --require-key has the same one.

--require-key needs KMS v2 and a running etcd; a snapshot does not show what is
stored now. It has a server whose counters prove nothing encrypt an empty
throw-away Secret or ConfigMap, ` + cluster.ProbeName + `. It fails while a plugin
has a previous encryption context. --rewrite first moves stale objects to the key
id that the servers write with, as "kmsctl migrate" does.

Exit status: 0 when every server was read, is ready and is not known to differ
from another, or with --require-key when that is proven; 1 when not; 2 when it
could not start. Without --require-key, 0 proves nothing about encryption.`,
		Example: `  kmsctl status --context prod
  kmsctl status --context prod --node-image "$KMSCTL_IMAGE" \
    --require-key arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab
  sudo kmsctl status --kubeconfig /etc/kubernetes/admin.conf --require-key "$KEY_ARN"`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.Resources = census.ParseResources(o.Resources)
			if err := validate(o); err != nil {
				return err
			}
			o.Cluster.Note = func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), terminal.Printable(line)) }
			o.Cluster.Warn = func(line string) { terminal.Warn(cmd.ErrOrStderr(), line) }
			r, err := status.Gather(cmd.Context(), o)
			if err != nil {
				return err
			}
			if err := output.Print(cmd.OutOrStdout(), r, report{r}.text); err != nil {
				return fmt.Errorf("write the report: %w", err)
			}
			if len(r.Problems) > 0 {
				return terminal.FailedError{}
			}
			return nil
		},
	}
	o.Cluster.AddFlags(cmd)
	output.AddFlag(cmd)
	cmd.Flags().StringSliceVar(&o.Resources, "resources", []string{"secrets"}, "resources, as the encryption configuration names them")
	cmd.Flags().Func("require-key", "fail unless every server writes with KMS under this `key`, and every object is stored under it", func(value string) error {
		key, err := census.ParseKey(value)
		o.Key = &key
		return err
	})
	cmd.Flags().BoolVar(&o.Rewrite, "rewrite", false, "with --require-key, rewrite stale objects first, unless the servers disagree or a rollout is under way")
	cluster.AddQuotaFlag(cmd, &o.EtcdQuota)
	pod.AddFlag(cmd, &o.NodeImage)
	o.Etcd.AddSnapshot(cmd)
	o.Etcd.Add(cmd)
	cmd.AddCommand(nodeCommands()...)
	return cmd
}

func validate(o status.Options) error {
	switch hasSnapshot := o.Etcd.Snapshot.Path != ""; {
	case len(o.Resources) == 0:
		return errors.New("--resources is empty; name at least one, such as secrets")
	case o.Rewrite && (o.Key == nil || hasSnapshot):
		return errors.New("--rewrite needs --require-key and a running etcd; to rewrite without those, use 'kmsctl migrate'")
	case o.NodeImage != "" && (hasSnapshot || o.Etcd.Root != "/"):
		return errors.New("--node-image reads the nodes, and --snapshot and --root read this machine; give one or the other")
	}
	return nil
}

// nodeCommands are what --node-image runs in its pods.
func nodeCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use: status.AnswerCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return status.Serve(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}, {
		Use: status.RelayCommand + " HOST:PORT", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return status.Relay(cmd.Context(), args[0], cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}}
}
