// Package keygen is kmsctl keygen, which makes a key pair for recovery copies.
package keygen

import (
	"crypto/fips140"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/newfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
)

// Command returns kmsctl keygen.
func Command() *cobra.Command {
	var identity, recipients, kind string
	cmd := &cobra.Command{
		Use:   "keygen",
		Short: "Make an age key pair for recovery copies",
		Long: `Make an age key pair for recovery copies. No file is ever overwritten.

The recipients file is public, and goes to the daemon's --recovery-recipients-file.
The identity is private: with an etcd backup it reads every Secret, without AWS.
Make it and keep it away from the cluster and from its backups.`,
		Example: `  kmsctl keygen
  kmsctl keygen --identity /mnt/vault/prod.key --recipients prod.pub
  kmsctl keygen --type x25519`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := writePair(kind, identity, recipients); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Private key: %s (keep it away from the cluster and its backups)\n"+
				"Public key:  %s (give it to the daemon's --recovery-recipients-file)\n", terminal.Printable(identity), terminal.Printable(recipients))
			return err
		},
	}
	cmd.Flags().StringVar(&identity, "identity", "recovery-identity.txt", "write the private key to this `file`")
	cmd.Flags().StringVar(&recipients, "recipients", "recovery-recipients.txt", "write the public key to this `file`")
	cmd.Flags().StringVar(&kind, "type", "hybrid", "hybrid (post-quantum) or x25519 (smaller)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("type",
		cobra.FixedCompletions([]string{"hybrid", "x25519"}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

// writePair writes both files or neither.
func writePair(kind, identity, recipients string) error {
	if filepath.Clean(identity) == filepath.Clean(recipients) {
		return errors.New("--identity and --recipients must be different files")
	}
	if identity == "-" || recipients == "-" {
		return errors.New("--identity and --recipients must name files; keys are not written to standard output")
	}
	private, public, err := generate(kind)
	if err != nil {
		return err
	}
	created := "# created: " + time.Now().UTC().Format(time.RFC3339) + "\n"
	if err := create(identity, created+"# public key: "+public+"\n"+private+"\n", 0o600); err != nil {
		return err
	}
	if err := create(recipients, public+"\n", 0o644); err != nil {
		return errors.Join(err, os.Remove(identity))
	}
	if err := tryPair(identity, recipients); err != nil {
		return errors.Join(fmt.Errorf("the new files do not work as a pair: %w; write them to another disk", err), os.Remove(identity), os.Remove(recipients))
	}
	return nil
}

// tryPair reads the files back, makes a recovery copy as the daemon does, and
// opens it as kmsctl recover does.
func tryPair(identityFile, recipientsFile string) error {
	recipients, err := recovery.Load(recipientsFile)
	if err != nil {
		return err
	}
	identities, err := opener.LoadIdentities([]string{identityFile})
	if err != nil {
		return err
	}
	const seedSize = 32
	annotations, err := recipients.Annotations(make([]byte, seedSize))
	if err == nil {
		_, err = identities.DataKey(annotations[recovery.Annotation])
	}
	return err
}

func generate(kind string) (private, public string, err error) {
	if fips140.Enforced() {
		return "", "", recovery.ErrFIPS
	}
	switch kind {
	case "hybrid":
		key, err := age.GenerateHybridIdentity()
		if err != nil {
			return "", "", err
		}
		return key.String(), key.Recipient().String(), nil
	case "x25519", "X25519":
		key, err := age.GenerateX25519Identity()
		if err != nil {
			return "", "", err
		}
		return key.String(), key.Recipient().String(), nil
	}
	return "", "", fmt.Errorf("--type %q: use hybrid or x25519", kind)
}

func create(path, text string, mode fs.FileMode) error {
	err := newfile.WriteDurably(path, mode, func(f *os.File) error {
		_, err := f.WriteString(text)
		return err
	})
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists, and backups may depend on it; name new files with --identity and --recipients", path)
	} else if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}
