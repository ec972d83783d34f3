// Package repair is kmsctl repair, which finds the objects in etcd that
// kube-apiserver cannot read, and puts back or removes the damaged ones.
package repair

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

type options struct {
	where      locate.Flags
	backup     etcd.SnapshotFile
	deletions  []string
	quarantine string
	format     terminal.Format
}

// Command returns kmsctl repair.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Find the objects in etcd that cannot be read, and mend the damaged ones",
		Long: `Compare etcd's members, then open every object as this node's kube-apiserver
would after a restart: through its providers and their sockets. List each that
fails by its etcd key, with the cause and the cure. No value is ever printed.

It changes nothing without --from-snapshot or --delete, and those touch only
objects that are proven to be damaged. They change nothing while a member differs
or cannot be read, or while any object fails for another cause: an outage, a
refusal, an unknown provider, or a context or local key that may be wrong.

Exit status: 0 if every object reads at the end, 1 if not or if a change was
refused, 2 if it could not run.`,
		Example: `  sudo kmsctl repair
  sudo kmsctl repair --from-snapshot backup.db --quarantine /root/quarantine
  sudo kmsctl repair --delete /registry/secrets/prod/db --quarantine /root/quarantine`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.check(cmd); err != nil {
				return err
			}
			r, err := o.run(cmd.Context(), cmd.ErrOrStderr())
			if r == nil {
				return err
			}
			// After an error too, since the report says what was changed before it.
			if err := errors.Join(err, r.print(cmd.OutOrStdout(), o.format)); err != nil {
				return err
			}
			if !r.OK {
				return terminal.FailedError{}
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.where.EncryptionConfig, "encryption-config", "", "the EncryptionConfiguration's `file` (default: that of this node's kube-apiserver)")
	flags.StringVar(&o.backup.Path, "from-snapshot", "", "put back each damaged object's value from this backup `file`")
	flags.StringArrayVar(&o.deletions, "delete", nil, "remove the damaged object with this etcd `key`; repeatable")
	flags.StringVar(&o.quarantine, "quarantine", "", "the `folder` that gets an object's damaged bytes before it is changed")
	o.backup.AddLimitFlag(flags)
	o.format.AddFlag(cmd)
	o.where.Add(cmd)
	cobra.CheckErr(cmd.MarkFlagDirname("quarantine"))
	return cmd
}

func (o *options) changes() bool { return o.backup.Path != "" || len(o.deletions) > 0 }

func (o *options) check(cmd *cobra.Command) error {
	for i, key := range o.deletions {
		o.deletions[i] = usertext.Tidy(key)
	}
	switch {
	case cmd.Flags().Changed("from-snapshot") && o.backup.Path == "", slices.Contains(o.deletions, ""):
		return errors.New("--from-snapshot or --delete is empty; give a value, or leave the flag out")
	case o.changes() && o.quarantine == "":
		return errors.New("--from-snapshot and --delete need --quarantine DIR, which keeps the old bytes")
	case !o.changes() && o.quarantine != "":
		return errors.New("--quarantine goes with --from-snapshot FILE or --delete ETCD_KEY")
	}
	return nil
}

func (o *options) run(ctx context.Context, warnings io.Writer) (*report, error) {
	store, err := o.where.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	reader, err := o.where.Opener(opener.Socket)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	j := job{store: store, reader: reader, deletions: o.deletions, quarantine: o.quarantine}
	if o.backup.Path != "" {
		if j.backup, err = locate.OpenFiles(ctx, string(store.Prefix), o.backup); err != nil {
			return nil, err
		}
		defer j.backup.Close()
		if j.backup.Vouch(ctx) != nil {
			terminal.Warn(warnings, "no checksum vouches for "+o.backup.Path+", so a plaintext or aescbc value from it may be damaged unseen; review what is put back")
		}
	}
	return j.run(ctx)
}
