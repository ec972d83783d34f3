package doctor

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// keyFlags are the daemon's flags that decide whether a key works.
var keyFlags = []string{
	"key", "region", "replica-regions", "kms-endpoint", "encryption-context", "format",
	"profile", "role-arn", "role-external-id", "role-session-name", "source-arn",
	"previous-key", "previous-encryption-context", "kek-file",
}

type options struct {
	where      locate.Flags
	kubeconfig string
	skipEtcd   bool
	versions   deployment.Options
	keyArgs    []string // keyFlags, as the daemon takes them
}

// Command returns kmsctl doctor.
func Command() *cobra.Command {
	var o options
	var format terminal.Format
	var child bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Test the plugin on a control-plane node, or a key before you install",
		Long: `Doctor finds the manifests of the control-plane node that it runs on, checks them
as 'kmsctl check' does, and then tests what is live: the socket, a KMS v1 and v2
round trip, health, who AWS thinks the plugin is, each key and replica, the
clock, and etcd's certificates. It calls AWS with the plugin's own flags,
environment and credential files, and says when it cannot.

It also answers whether this node will read everything after a restart: it opens
what etcd holds through kube-apiserver's providers and their sockets, and each
wrapped key again under the flags in the plugin's files; where those are filled
in at start, give them here. Of KMS v1 in the direct format it opens 200 objects
for each provider, from the oldest to the newest.

Against kubernetes-sigs/aws-encryption-provider it also warns of what a switch
would change. With --key and no plugin running it tests just that key, with this
shell's credentials.

It changes nothing. A test that gets no answer ends within 15 seconds.

Exit status: 0 with no errors, 1 with some, 2 if it could not run.`,
		Example: `  # On a control-plane node
  sudo kmsctl doctor --kubeconfig /etc/kubernetes/admin.conf

  # From a debug pod on the host network that mounts the node at /host
  kmsctl doctor --root /host -o json

  # Before installing: may this node use the key, at home and in a replica?
  kmsctl doctor --key alias/k8s --region eu-west-1 --replica-regions eu-central-1

  # Before a move to another region: will these flags open what is stored?
  sudo kmsctl doctor --key "$NEW_KEY_ARN" --previous-key "$OLD_KEY_ARN"`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("doctor takes no argument; for another tree give --root %s, and for files use 'kmsctl check'", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if child {
				return serveAWSTests(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
			}
			if err := o.validate(); err != nil {
				return err
			}
			report, err := examine(cmd.Context(), o)
			if report == nil {
				return err
			}
			return cmp.Or(err, report.Print(cmd.OutOrStdout(), format))
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.skipEtcd, "skip-etcd", false, "do not read etcd, as before the cluster exists; a pass then says nothing about stored data")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "with this `file`, also test that every control-plane node has its mirror pod")
	flags.BoolVar(&child, childFlag, false, "")
	daemon := config.Flags()
	for _, name := range keyFlags {
		usage := "with --key: " + daemon.Lookup(name).Usage
		if name == "key" {
			usage = "test this KMS `key`: id, ARN, alias or alias ARN"
		}
		flags.Func(name, usage, func(value string) error {
			o.keyArgs = append(o.keyArgs, "--"+name+"="+value)
			return nil
		})
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions))
	}
	check.AddVersionFlags(cmd, &o.versions)
	format.AddFlag(cmd)
	o.where.Add(cmd)
	cobra.CheckErr(flags.MarkHidden(childFlag))
	return cmd
}

func (o options) validate() error {
	if len(o.keyArgs) == 0 {
		return nil
	}
	_, err := parseKeyArgs(o.keyArgs)
	return err
}

// parseKeyArgs is the daemon's parser, for a command line that needs no sockets.
func parseKeyArgs(args []string) (config.Config, error) {
	first, _ := config.Parse(args)
	for i := range first.Keys {
		args = append(args[:len(args):len(args)], fmt.Sprintf("--listen=/%d", i))
	}
	return config.Parse(args)
}
