// Package recover is kmsctl recover, which decrypts an etcd snapshot into
// manifests.
package recover

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/extract"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

type options struct {
	snapshot etcd.SnapshotFile
	prefix   string
	keys     opener.KeyOptions
	out      string
	verify   bool
	salvage  bool
	format   terminal.Format
	filter   extract.Filter
}

// Command returns kmsctl recover.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "recover --snapshot FILE (--identity FILE | --kms | --encryption-config FILE) (--out DIR | --verify)",
		Short: "Decrypt objects from an etcd snapshot",
		Long: `Decrypt objects from an etcd snapshot into DIR/RESOURCE/NAMESPACE/NAME.yaml,
ready for kubectl apply. --identity opens their recovery copies, and needs neither
AWS nor a cluster. --kms asks KMS instead or, with --identity, for the rest.
--encryption-config opens aescbc, aesgcm and secretbox objects.

Without --resource it takes Secrets and every resource that has an encrypted
object. If any object fails, it lists them, keeps the others and exits 1.
--verify also exits 1 if the file has no checksum, or nothing was encrypted.`,
		Example: `  kmsctl recover --snapshot backup.db --identity recovery-identity.txt --verify
  kmsctl recover --snapshot backup.db --identity recovery-identity.txt --out recovered
  kmsctl recover --snapshot backup.db.gz --kms --resource secrets --namespace prod --name db --out recovered`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.check(cmd); err != nil {
				return err
			}
			return o.run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	o.snapshot.AddFlags(flags)
	flags.StringVar(&o.prefix, "etcd-prefix", stored.DefaultPrefix, "kube-apiserver's --etcd-prefix")
	o.keys.AddFlags(flags)
	flags.StringVar(&o.out, "out", "", "`folder` to write to; no file in it is overwritten")
	flags.BoolVar(&o.verify, "verify", false, "decrypt and decode, write nothing, and report coverage")
	flags.BoolVar(&o.salvage, "salvage", false, "rescue what can be read of a damaged snapshot; always exits 1")
	o.format.AddFlag(cmd)
	flags.StringSliceVar(&o.filter.Resources, "resource", nil, "only these `resources`, as kmsctl inspect names them; '*' for all")
	flags.StringSliceVarP(&o.filter.Namespaces, "namespace", "n", nil, "only objects in these `namespaces`")
	flags.StringSliceVar(&o.filter.Names, "name", nil, "only objects with these `names`")
	cobra.CheckErr(cmd.MarkFlagDirname("out"))
	return cmd
}

func (o *options) check(cmd *cobra.Command) error {
	switch {
	case o.snapshot.Path == "":
		return errors.New("give --snapshot FILE")
	case !o.keys.OpensKMSValues() && !o.keys.OpensLocalValues():
		return errors.New("give --identity FILE to open recovery copies, --kms to ask KMS, or --encryption-config FILE for local keys")
	case o.out == "" && !o.verify:
		return errors.New("give --out DIR, or --verify to write nothing")
	}
	// An unset shell variable must not widen one Secret to all of them.
	for name, values := range map[string]*[]string{"resource": &o.filter.Resources, "namespace": &o.filter.Namespaces, "name": &o.filter.Names} {
		if *values = usertext.TidyList(*values); cmd.Flags().Changed(name) && len(*values) == 0 {
			return fmt.Errorf("--%s is empty; leave it out to take every %[1]s", name)
		}
	}
	return nil
}

func (o *options) run(ctx context.Context, stdout, stderr io.Writer) (err error) {
	j := extract.Job{Prefix: stored.NewPrefix(o.prefix)}
	if j.Keys, err = o.keys.Load(); err != nil {
		return err
	}
	defer j.Keys.Close()
	snapshot, doubt, err := o.open(ctx)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	if j.Selection, err = o.filter.Resolve(ctx, snapshot, j.Prefix, stderr); err != nil {
		return err
	}
	if !o.verify {
		if j.Folder, err = extract.OpenFolder(o.out); err != nil {
			return fmt.Errorf("--out: %w", err)
		}
		defer j.Folder.Close()
	}

	r, err := j.Run(ctx, snapshot)
	if err != nil {
		return err
	}
	if doubt == "" && o.verify && len(r.Failures) == 0 && r.Decrypted() == 0 {
		doubt = "no selected object is encrypted, so no key was tried"
	}
	r.NoProof = doubt
	if err := o.format.Print(stdout, r, func() string { return text(stdout, r, j.Folder) }); err != nil {
		return err
	}
	switch {
	case len(r.Failures) > 0:
		return terminal.FailedError{Message: fmt.Sprintf("%d of %d objects failed", len(r.Failures), r.Total)}
	case doubt != "" && (o.verify || o.salvage):
		return terminal.FailedError{}
	}
	return nil
}

type source interface {
	extract.Source
	io.Closer
}

// open returns the snapshot and, if it may lack objects, why.
func (o *options) open(ctx context.Context) (_ source, doubt string, _ error) {
	if o.salvage {
		s, err := etcd.OpenSalvage(ctx, o.snapshot)
		if err != nil {
			return nil, "", err
		}
		return s, "salvaged objects may be out of date, altered or already deleted, and others may be missing without a trace", nil
	}
	s, err := o.snapshot.Open(ctx)
	if err != nil {
		return nil, "", err
	}
	if err := s.Vouch(ctx); err != nil {
		doubt = err.Error()
	}
	return s, doubt, nil
}
