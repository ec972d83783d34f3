// Package rekey is kmsctl rekey, which writes a copy of an etcd snapshot under
// another KMS key.
package rekey

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/newfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/rewrap"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

type options struct {
	snapshot etcd.SnapshotFile
	prefix   string
	keys     opener.KeyOptions
	to       config.Config
	out      string
	drop     bool
	format   terminal.Format
}

// Command returns kmsctl rekey.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "rekey --snapshot FILE (--identity FILE | --kms) --to-key KEY --out FILE",
		Short: "Put an etcd snapshot under another KMS key",
		Long: `Write a snapshot in which every KMS value of one cluster, old revisions included,
is under --to-key. Objects keep their bytes, UIDs and revisions, and none is
written to disk decrypted. --identity needs nothing of the old key; --kms asks it.
Whatever lies outside --etcd-prefix stays byte for byte.

The output appears only after it has been read back through the new key. If a
live object does not open, all such are listed and the exit status is 1.`,
		Example: `  kmsctl rekey --snapshot backup.db --identity recovery-identity.txt --to-key "$NEW_KEY" --out rekeyed.db
  kmsctl rekey --snapshot backup.db.gz --kms --encryption-context cluster=prod \
    --to-key "$NEW_KEY" --to-encryption-context cluster=prod --out rekeyed.db`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := o.check(); err != nil {
				return err
			}
			if o.to, err = readToFlags(cmd.Flags(), cmd.ErrOrStderr()); err != nil {
				return err
			}
			return o.run(cmd.Context(), cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	o.snapshot.AddFlags(flags)
	flags.StringVar(&o.prefix, "etcd-prefix", stored.DefaultPrefix, "kube-apiserver's --etcd-prefix")
	o.keys.AddFlags(flags)
	addToFlags(flags)
	flags.StringVar(&o.out, "out", "", "the new snapshot; the `file` must not exist")
	flags.BoolVar(&o.drop, "drop-unreadable", false, "delete live objects that do not open from the output, and go on")
	o.format.AddFlag(cmd)
	return cmd
}

func (o *options) check() error {
	switch {
	case o.snapshot.Path == "":
		return errors.New("give --snapshot FILE")
	case !o.keys.OpensKMSValues():
		return errors.New("give --identity FILE to open recovery copies, or --kms to ask the old key")
	case o.out == "" || o.out == "-" || strings.HasSuffix(o.out, "/"):
		return errors.New("give --out FILE, the name of the new snapshot")
	case strings.HasSuffix(o.out, ".gz") || strings.HasSuffix(o.out, ".zip"):
		return fmt.Errorf("--out %s: the output is not compressed, as etcd restores it; drop %s, and compress it afterwards", o.out, filepath.Ext(o.out))
	}
	return nil
}

func (o *options) run(ctx context.Context, stdout io.Writer) error {
	var background sync.WaitGroup
	defer background.Wait()
	running, stop := context.WithCancel(ctx)
	defer stop()
	background.Go(func() { holdMemory(running) })

	var r *rewrap.Report
	var failure error
	err := newfile.WriteDurably(o.out, 0o600, func(out *os.File) error {
		r, failure = o.fill(ctx, out)
		return failure
	})
	switch {
	case failure == nil && err != nil:
		return o.outError(err)
	case failure != nil && ctx.Err() != nil:
		return errors.New("interrupted; nothing was written")
	case r == nil:
		return failure
	}
	r.Written = failure == nil
	return errors.Join(o.format.Print(stdout, r, func() string { return o.text(stdout, r) }), failure)
}

// fill writes the output and reads it back. A refusal comes with its report.
func (o *options) fill(ctx context.Context, out *os.File) (*rewrap.Report, error) {
	keys, err := o.keys.Load()
	if err != nil {
		return nil, err
	}
	defer keys.Close()
	target, err := openTarget(ctx, o.to, keys.Limiter)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	input, err := etcd.OpenRevisions(ctx, o.snapshot)
	if err != nil {
		return nil, err
	}
	defer input.Close()

	job := &rewrap.Job{Input: input, Prefix: stored.NewPrefix(o.prefix), Keys: keys, Target: target, OpenLocal: o.keys.OpensLocalValues()}
	r, err := job.Write(ctx, out.Name())
	if errors.As(err, new(*fs.PathError)) { // the input is mapped, so this is the output
		err = o.outError(err)
	}
	if err != nil {
		return nil, fmt.Errorf("nothing was written: %w", err)
	}
	if err := o.refusal(r); err != nil {
		return r, err
	}
	synced := make(chan error, 1)
	go func() { synced <- out.Sync() }() // the disk works during the read-back
	switch checkErr, syncErr := job.Check(ctx, out.Name()), <-synced; {
	case checkErr != nil:
		return nil, fmt.Errorf("nothing was written, since the output does not read back: %w", checkErr)
	case syncErr != nil:
		return nil, o.outError(syncErr)
	}
	return r, nil
}

// refusal says why the output must not be kept, if it must not.
func (o *options) refusal(r *rewrap.Report) error {
	var why string
	switch {
	case r.Rekeyed == 0 && len(r.Failures)+len(r.DroppedRevisions) == 0:
		why = "the snapshot holds no KMS value, so it needs no KMS key"
		if r.Outside.Values > 0 {
			why = fmt.Sprintf("no KMS value is under %s, and %d are outside it; check --etcd-prefix", stored.NewPrefix(o.prefix), r.Outside.Values)
		}
	case r.Rekeyed == 0:
		why = "no KMS value opens"
	case len(r.Failures) > 0 && !o.drop:
		why = terminal.Plural(len(r.Failures), "live object") + " cannot be opened; cure that, or give --drop-unreadable to go without"
	default:
		return nil
	}
	return terminal.FailedError{Message: "nothing was written: " + why}
}

func (o *options) outError(err error) error {
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("--out %s already exists, and nothing is overwritten; name a new file", o.out)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("--out %s: %w", o.out, err)
}
