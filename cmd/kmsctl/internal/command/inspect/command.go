// Package inspect is kmsctl inspect, which counts what etcd holds and proves
// how it is encrypted.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/pod"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/census"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

type options struct {
	where   locate.Flags
	through pod.OneNode
	output  terminal.Format
	offline bool
	kms     opener.KMSOptions

	// What is to be proven, as the flags give it.
	encrypted, key, unused []string
	format                 string
}

// Command returns kmsctl inspect.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "inspect",
		Short: "Show which key protects which objects in etcd",
		Long: `Count the live objects in etcd by resource, provider, key id, format and
recovery copy. It only reads, and never prints a value. On a control-plane node
it finds etcd by itself. With --node-image it runs on such a node, with that
node's files and AWS credentials.

The --require flags exit 0 only on proof. Whatever is unknown fails them with exit
status 1, and so does a file with no checksum or an etcd whose members differ.
Where the stored bytes do not name the key (KMS v1, an alias), --require-key and
--require-unused ask KMS to decrypt the data key.

The stored bytes never name the encryption context. With --encryption-context, KMS
opens every wrapped key under the prefix, and one that needs another context fails
each proof. --previous-encryption-context passes only for --require-unused and
--require-format.`,
		Example: `  sudo kmsctl inspect --require-encrypted secrets --require-key "$KEY_ARN"
  sudo kmsctl inspect --require-unused "$OLD_KEY_ARN"
  kmsctl inspect --context prod --node-image "$KMSCTL_IMAGE" --require-key "$KEY_ARN"
  kmsctl inspect --snapshot backup.db.gz --require-format direct
  kmsctl inspect --etcd-endpoints https://10.0.0.5:2379 --etcd-cacert ca.crt \
    --etcd-cert client.crt --etcd-key client.key`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			claims, err := o.claims(cmd.Flags())
			if err != nil {
				return err
			}
			if err := o.through.Check(); err != nil {
				return err
			}
			if o.through.Image != "" {
				return o.runOnNode(cmd)
			}
			r, err := o.run(cmd.Context(), claims, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			return r.print(cmd.OutOrStdout(), o.output)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&o.encrypted, "require-encrypted", nil, "prove that these `resources` have objects, and none in plaintext")
	flags.StringArrayVar(&o.key, "require-key", nil,
		"prove that this `key` (ARN or id) protects all of --require-encrypted (default: Secrets, and every resource that has an encrypted object)")
	flags.StringArrayVar(&o.unused, "require-unused", nil, "prove that no object needs this `key` (ARN or id); repeatable")
	flags.StringVar(&o.format, "require-format", "", "prove that every KMS-encrypted object has this `format`: direct or envelope")
	flags.BoolVar(&o.offline, "offline", false, "never ask KMS; what would need it is unknown, and fails a proof")
	o.kms.AddFlags(flags)
	o.output.AddFlag(cmd)
	o.through.AddFlags(cmd)
	o.where.AddSnapshot(cmd)
	o.where.Add(cmd)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("require-format", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

var formats = []string{ciphertext.Direct.String(), ciphertext.Envelope.String()}

// claims are the --require flags, checked.
type claims struct {
	encrypted   []string
	key, unused []keyname.Name
	format      string
}

// claims refuses an empty value: an unset shell variable must not turn a proof into a mere count.
func (o *options) claims(flags *pflag.FlagSet) (c claims, err error) {
	c = claims{format: o.format, encrypted: census.ParseResources(o.encrypted)}
	if flags.Changed("require-format") && !slices.Contains(formats, o.format) {
		return c, fmt.Errorf("--require-format %q: use direct or envelope", o.format)
	}
	if flags.Changed("require-encrypted") && len(c.encrypted) == 0 {
		return c, errors.New("--require-encrypted is empty; name a resource, such as secrets")
	}
	if c.key, err = parseKeys("--require-key", o.key); err == nil {
		c.unused, err = parseKeys("--require-unused", o.unused)
	}
	return c, err
}

func parseKeys(flag string, values []string) ([]keyname.Name, error) {
	var keys []keyname.Name
	for _, value := range values {
		key, err := census.ParseKey(value)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func (o *options) runOnNode(cmd *cobra.Command) error {
	if o.where.Snapshot.Path != "" {
		return errors.New("give one of --snapshot FILE and --node-image IMAGE")
	}
	return o.through.Run(cmd.Context(), append([]string{"inspect"}, o.through.Arguments()...), cmd.OutOrStdout(), cmd.ErrOrStderr())
}

func (o *options) run(ctx context.Context, claims claims, stderr io.Writer) (*report, error) {
	kms, err := opener.NewKMS(o.kms)
	if err != nil {
		return nil, err
	}
	defer kms.Close()
	store, err := o.where.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer store.Close()

	current, previous, err := o.kms.Contexts()
	if err != nil {
		return nil, err
	}
	inquiry := census.Inquiry{Keys: slices.Concat(claims.unused, claims.key), Outside: len(claims.unused) > 0, Contexts: len(current) > 0}
	asksKMS := len(inquiry.Keys) > 0 || inquiry.Contexts
	c, err := census.Take(ctx, store, asksKMS || len(claims.encrypted) > 0 || claims.format != "")
	if err != nil {
		return nil, err
	}
	r := newReport(store, c)
	r.OldPlaintext, r.historyErr = c.OldPlaintext(ctx)
	if asksKMS {
		if !o.offline {
			if err := c.AskKMS(ctx, kms, inquiry, stderr); err != nil {
				return nil, err
			}
		}
		r.Keys = c.KeysInUse()
	}
	if inquiry.Contexts {
		r.Contexts = c.ContextsInUse()
	}
	r.Proofs = claims.prove(c, current, previous)
	return r, ctx.Err()
}

// prove judges each claim. One about how objects are encrypted holds only under the
// current contexts. One about what they do not need also allows the previous ones.
func (cl claims) prove(c *census.Census, current, previous []map[string]string) []census.Proof {
	var named []map[string]string
	if len(current) > 0 {
		named = slices.Concat(current, previous)
	}
	var proofs []census.Proof
	for _, key := range cl.unused {
		proofs = append(proofs, c.WithContexts(c.ProveUnused(key), named))
	}
	if cl.format != "" {
		proofs = append(proofs, c.WithContexts(c.ProveFormat(cl.format), named))
	}
	resources := cl.encrypted
	if len(resources) > 0 {
		proofs = append(proofs, c.WithContexts(c.ProveEncrypted(resources), current))
	} else {
		encrypted := c.EncryptedResources()
		encrypted["secrets"] = true
		resources = slices.Sorted(maps.Keys(encrypted))
	}
	for _, key := range cl.key {
		proofs = append(proofs, c.WithContexts(c.ProveKey(key, resources), current))
	}
	return proofs
}
