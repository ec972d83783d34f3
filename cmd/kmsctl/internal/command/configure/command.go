// Package configure is kmsctl configure, which takes a running cluster to a wanted state.
package configure

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/planner"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
)

type options struct {
	wanted planner.Options
	// typed are the flags of the wanted state, as they were given.
	typed   []string
	rollout rollout.Options

	out            string
	force, restart bool
}

// Command returns the configure command.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "configure [FLAGS]",
		Short: "Take a running cluster to the state that the flags describe",
		Long: `Read today's files from every control-plane node, plan the way to the state that
the flags describe, show it, ask, roll it out and prove it. The flags are those of
generate, and what they do not mention stays as it is.

It needs only a kubeconfig. It reaches each node through a short-lived pod, which
is root there, of the kmsctl- image beside --image or beside the running plugin's.
--node-image names another image, and --exec another way.

Run it again, from any machine, and it goes on where it stopped. While a change is
unfinished it refuses flags that ask for another. With nothing to change it proves
the present state. It edits no node of kops or Cluster API, and prints the commands
for that installer instead.

Exit status: 0 when the cluster is proven to be in that state, or a dry run finds
nothing wrong; 1 when it stopped on the way; 2 when it changed nothing because it
could not start.`,
		Example: `  kmsctl configure --context prod --key KEY_ARN --image IMAGE   # a first encryption
  kmsctl configure --context prod --key NEW_KEY_ARN             # a new key
  kmsctl configure --context prod --resources configmaps
  kmsctl configure --context prod --restart`,
		DisableFlagsInUseLine: true,
		Args:                  cobra.NoArgs,
		ValidArgsFunction:     cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("out") && o.out == "" {
				return errors.New("--out is empty; name a folder, or leave it out")
			}
			if err := o.rollout.SetUp(cmd); err != nil {
				return err
			}
			defer o.rollout.Close()
			return o.run(cmd)
		},
	}
	f := cmd.Flags()
	o.wanted.AddNodeFlags(f)
	f.VisitAll(func(flag *pflag.Flag) { flag.Value = recorded{flag.Value, flag.Name, &o.typed} })
	o.rollout.AddFlags(cmd)
	f.StringVar(&o.out, "out", "", "also save the plan in this `folder`")
	f.BoolVar(&o.force, "force", false, "replace a plan that is already in that folder")
	f.BoolVar(&o.restart, "restart", false, "restart the plugin and kube-apiserver, one node at a time, once each is proven to read everything")
	return cmd
}

// recorded is a flag that keeps each value as it was typed.
type recorded struct {
	pflag.Value
	name string
	to   *[]string
}

func (r recorded) Set(value string) error {
	*r.to = append(*r.to, "--"+r.name+"="+value)
	return r.Value.Set(value)
}
