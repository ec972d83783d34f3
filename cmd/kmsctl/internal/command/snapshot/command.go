// Package snapshot is kmsctl snapshot, which saves etcd with the configuration
// that reads it.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/pod"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/backup"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// sendFlag is how the command runs in a pod: the backup goes to standard output.
const sendFlag = "send"

type options struct {
	where        locate.Flags
	through      pod.OneNode
	out          string
	checksumOnly bool
	send         bool
	format       terminal.Format
}

// Command returns kmsctl snapshot.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "snapshot --out FILE",
		Short: "Save etcd with the configuration that reads it, and verify both",
		Long: `Save a snapshot of etcd as FILE, that of any second etcd as FILE.events or the
like, and the files of kube-apiserver and its plugins as FILE.config.tar. Verify
each checksum, then open every saved object through the node's providers.

It runs on a control-plane node, or with --node-image through one. Local keys and
credentials then stay on the node, and FILE.config.tar has placeholders for them.

Exit status: 0 if all is saved and opens, 1 if FILE is saved and something else
fails, 2 if nothing is saved.`,
		Example: `  sudo kmsctl snapshot --out backup.db
  kmsctl snapshot --context prod --node-image "$KMSCTL_IMAGE" --out backup.db`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.send {
				return o.sendTo(cmd.Context(), cmd.OutOrStdout())
			}
			if err := o.check(); err != nil {
				return err
			}
			r, err := o.run(cmd.Context(), cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			stdout := cmd.OutOrStdout()
			if err := o.format.Print(stdout, r, func() string { return text(stdout, r) }); err != nil || r.OK {
				return err
			}
			return terminal.FailedError{Message: o.out + " is saved, but the backup is not verified"}
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.out, "out", "", "the snapshot; the `file` must not exist")
	flags.BoolVar(&o.checksumOnly, "checksum-only", false, "do not open the objects, as when the key is lost")
	flags.StringVar(&o.where.EncryptionConfig, "encryption-config", "", "the EncryptionConfiguration's `file` (default: that of this node's kube-apiserver)")
	flags.BoolVar(&o.send, sendFlag, false, "")
	cobra.CheckErr(flags.MarkHidden(sendFlag))
	o.format.AddFlag(cmd)
	o.through.AddFlags(cmd)
	o.where.Add(cmd)
	return cmd
}

func (o *options) check() error {
	switch folder, err := os.Stat(filepath.Dir(o.out)); {
	case o.out == "" || o.out == "-" || strings.HasSuffix(o.out, "/"):
		return errors.New("give --out FILE, the name of the snapshot")
	case strings.HasSuffix(o.out, ".gz") || strings.HasSuffix(o.out, ".zip"):
		return fmt.Errorf("--out %s: the snapshot is not compressed, as etcd restores it; drop %s, and compress it afterwards", o.out, filepath.Ext(o.out))
	case err != nil || !folder.IsDir():
		return fmt.Errorf("--out %s: there is no folder %s; make it first", o.out, filepath.Dir(o.out))
	}
	return errors.Join(o.through.Check(), backup.CheckFree(o.out))
}

func (o *options) job() backup.Job {
	return backup.Job{Where: &o.where, Redact: o.send, ChecksumOnly: o.checksumOnly}
}

func (o *options) sendTo(ctx context.Context, stdout io.Writer) error {
	if terminal.IsTerminal(stdout) {
		return errors.New("a backup is not for a terminal; give --out FILE")
	}
	return o.job().Send(ctx, stdout)
}

func (o *options) run(ctx context.Context, stderr io.Writer) (*backup.Report, error) {
	if o.through.Image == "" {
		return o.job().Run(ctx, o.out)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, sink := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		err := o.through.Run(ctx, append([]string{"snapshot", "--" + sendFlag}, o.through.Arguments("out", "output")...), sink, stderr)
		sent <- err
		sink.CloseWithError(err)
	}()
	r, err := backup.Receive(ctx, stream, o.out)
	select {
	case failure := <-sent:
		if err != nil && failure != nil {
			err = failure // the cause
		}
	default:
		if err != nil {
			cancel()
		}
		_, _ = io.Copy(io.Discard, stream) // the checksums have spoken; this lets the pod be deleted
	}
	return r, err
}
