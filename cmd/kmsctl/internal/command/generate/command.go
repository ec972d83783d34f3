// Package generate is kmsctl generate, which writes what an installer needs to run the plugin.
package generate

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/planner"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

type options struct {
	planner.Options
	from  []string
	out   string
	force bool
}

// Command returns `kmsctl generate`.
func Command() *cobra.Command {
	o := &options{}
	cmd := &cobra.Command{
		Use:   "generate TARGET --key KEY --image IMAGE --kubernetes-version V [--out DIR]",
		Short: "Write everything that an installer needs to run the plugin",
		Long: `Write the plugin's static pod or unit, the EncryptionConfiguration, an IAM
policy, the installer's fragment and the commands to run, all from one socket
path and right for the versions given. It uses no network.

The daemon's own flags pass through, and the policy follows them.

For a running cluster, name its files with --from. The result is then a plan of
a few stages, for kmsctl rollout. What the flags do not mention stays as it is,
and an empty value removes one of the daemon's flags.`,
		Example: `  # Print what kubeadm needs
  kmsctl generate kubeadm --kubernetes-version 1.34 --image ` + render.ExampleImage + ` \
    --key ` + render.ExampleKey + `

  # Write it for kops, with an alias; the policy needs the ARN behind that
  kmsctl generate kops --kubernetes-version 1.34 --image ` + render.ExampleImage + ` \
    --key alias/k8s --key-arn ` + render.ExampleKey + ` \
    --out kms

  # Plan a running cluster's move to another key, on one of its nodes
  sudo kmsctl generate kubeadm --from /etc/kubernetes --out plan \
    --key ` + render.ExampleKey,
		DisableFlagsInUseLine: true,
		Args:                  cobra.ArbitraryArgs,
		RunE: func(_ *cobra.Command, args []string) error {
			var names []string
			for _, t := range render.Targets {
				names = append(names, t.Name)
			}
			if len(args) == 0 {
				return fmt.Errorf("name a target: %s; see 'kmsctl generate --help'", strings.Join(names, ", "))
			}
			return fmt.Errorf("%q is not a target; use one of %s", args[0], strings.Join(names, ", "))
		},
	}
	flags := cmd.PersistentFlags()
	o.AddFlags(flags)
	flags.StringArrayVar(&o.from, "from", nil, "plan a change of a running cluster from the files at this `path`; more paths may follow")
	flags.StringVar(&o.out, "out", "", "write the files into this folder instead of printing them")
	flags.BoolVar(&o.force, "force", false, "replace files that are already in that folder")
	for _, t := range render.Targets {
		cmd.AddCommand(o.command(t))
	}
	cmd.AddCommand(keyCommand())
	cmd.AddCommand(auditCommand())
	complete(cmd, flags)
	return cmd
}

func (o *options) command(t render.Target) *cobra.Command {
	image := " --image " + render.ExampleImage
	if t.Unit {
		image = ""
	}
	cmd := &cobra.Command{
		Use:   t.Name,
		Short: t.Summary,
		Example: fmt.Sprintf("  kmsctl generate %s --kubernetes-version 1.34%s \\\n    --key %s \\\n    %s --out kms",
			t.Name, image, render.ExampleKey, t.Example),
		Args: func(cmd *cobra.Command, args []string) error {
			if len(o.from) > 0 {
				return nil
			}
			return cobra.NoArgs(cmd, args)
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, paths []string) error { return o.run(cmd, t, paths) },
	}
	o.AddTargetFlags(cmd.Flags(), t)
	complete(cmd, cmd.Flags())
	return cmd
}

func complete(cmd *cobra.Command, flags *pflag.FlagSet) {
	flags.VisitAll(func(f *pflag.Flag) {
		choices, directive := []string(nil), cobra.ShellCompDirectiveNoFileComp
		switch f.Name {
		case "format":
			choices = []string{"direct", "envelope"}
		case "cluster-api-version":
			choices = []string{"v1beta1", "v1beta2"}
		case "out":
			directive = cobra.ShellCompDirectiveFilterDirs
		case "kms-api":
			choices = []string{"v1", "v2"}
		case planner.RecipientsFlag, planner.KEKFlag, planner.CABundleFlag, "from":
			directive = cobra.ShellCompDirectiveDefault
		}
		// This fails only for a flag that is unknown or already has a function.
		_ = cmd.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(choices, directive))
	})
}

func (o *options) run(cmd *cobra.Command, t render.Target, paths []string) error {
	if err := checkOut(cmd); err != nil {
		return err
	}
	o.Target = t
	if len(o.from) > 0 {
		return o.runFrom(cmd, append(o.from, paths...))
	}
	for _, flag := range planner.RunningFlags {
		if cmd.Flags().Changed(flag) {
			return fmt.Errorf("--%s is about a running cluster; name its files with --from", flag)
		}
	}
	files, warnings, err := planner.Install(o.Options)
	if err != nil {
		return err
	}
	return o.emit(cmd, files, warnings)
}

// emit prints the files, or writes them into --out.
func (o *options) emit(cmd *cobra.Command, files []render.Output, warnings []config.Problem) error {
	for _, w := range warnings {
		terminal.Warn(cmd.ErrOrStderr(), w.String())
	}
	if o.out == "" {
		return printFiles(cmd.OutOrStdout(), files)
	}
	if err := render.Write(o.out, files, o.force); err != nil {
		return err
	}
	return printWritten(cmd.OutOrStdout(), o.out, files)
}

func checkOut(cmd *cobra.Command) error {
	if out := cmd.Flag("out"); out.Changed && out.Value.String() == "" {
		return errors.New("--out is empty; name a folder, or leave it out to print")
	}
	return nil
}

// ownFlagsOnly hides and refuses the plugin's flags, which a command that is not
// an installer inherits all the same.
func ownFlagsOnly(cmd *cobra.Command) {
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		cmd.InheritedFlags().VisitAll(func(f *pflag.Flag) { f.Hidden = true })
		return cmd.Root().UsageFunc()(cmd)
	})
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		errs := []error{cobra.NoArgs(cmd, args), checkOut(cmd)}
		cmd.InheritedFlags().VisitAll(func(f *pflag.Flag) {
			if f.Changed {
				errs = append(errs, fmt.Errorf("--%s does not apply to the %s; leave it out", f.Name, cmd.Name()))
			}
		})
		return errors.Join(errs...)
	}
}
