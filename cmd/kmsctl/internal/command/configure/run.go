package configure

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/configure"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/planner"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

func (o *options) run(cmd *cobra.Command) error {
	ctx := cmd.Context()
	c, err := o.rollout.Connect(ctx)
	if err != nil {
		return err
	}
	installer, err := configure.FindInstaller(ctx, c)
	if err != nil {
		return err
	}
	if installer != nil {
		return o.leaveTo(cmd, c, installer)
	}
	record, err := o.rollout.Unfinished(ctx)
	if err != nil {
		return err
	}
	if o.wanted.RunningKubernetes, err = c.Version(ctx); err != nil {
		return err
	}
	nodes, err := o.readNodes(ctx)
	if err != nil {
		return err
	}
	if record != nil {
		begun, err := configure.Begun(record, nodes)
		if err != nil {
			return err
		}
		if begun {
			return o.resume(cmd, record, nodes[0])
		}
	}
	result, err := configure.Plan(nodes, o.wanted)
	if err != nil {
		return err
	}
	return o.begin(cmd, result)
}

// pluginImage returns --image, if kmsctl's image lies beside it.
func (o *options) pluginImage() string {
	if o.wanted.ToUpstream {
		return ""
	}
	return usertext.Tidy(o.wanted.Image)
}

func (o *options) readNodes(ctx context.Context) ([]configure.NodeFiles, error) {
	if err := o.rollout.UsePods(ctx, o.pluginImage()); err != nil {
		return nil, err
	}
	names, err := o.rollout.NodeNames(ctx)
	if err != nil {
		return nil, err
	}
	o.rollout.Note("reading the files of " + strings.Join(names, ", "))
	answers, err := o.rollout.Ask(ctx, names, node.Request{Action: node.Files})
	nodes := make([]configure.NodeFiles, len(names))
	for i, answer := range answers {
		nodes[i] = configure.NodeFiles{Name: names[i], Files: answer.Files, LastPlan: answer.LastPlan}
	}
	return nodes, err
}

func (o *options) begin(cmd *cobra.Command, result *planner.Result) error {
	for _, warning := range result.Warnings {
		o.rollout.Warn(warning)
	}
	if o.out != "" {
		if err := result.Save(o.out, o.force); err != nil {
			return err
		}
		o.rollout.Note("the plan is saved in " + o.out)
	} else if result.CarriesSecret && !o.rollout.DryRun {
		return errors.New("the plan holds a password from --env, so the cluster cannot keep it; give --out, and if this stops go on with 'kmsctl rollout' of that folder")
	}
	narrow, _ := result.ReadFile(plan.NarrowPolicyFile) // a plan that retires nothing has none
	err := o.rollout.Run(cmd, rollout.Task{Plan: result.Plan, Dir: o.out, NarrowPolicy: narrow, Restart: o.restart})
	if errors.Is(err, rollout.ErrDenied) && len(result.Grants) > 0 {
		return withGrants(err, result.Grants)
	}
	return err
}

// withGrants adds to a refusal by KMS the commands that end it.
func withGrants(denied error, grants []render.Grant) error {
	var commands strings.Builder
	for _, grant := range grants {
		command, err := grant.Command()
		if err != nil {
			return errors.Join(denied, err)
		}
		commands.WriteString("\n\n" + command)
	}
	return fmt.Errorf("%w\n\nThe nodes need this policy. Set NODE_ROLE to the IAM role that the plugin starts with, run this, and then configure again:%s", denied, &commands)
}

func (o *options) resume(cmd *cobra.Command, record *rollout.Record, n configure.NodeFiles) error {
	if len(o.typed) > 0 {
		if err := configure.CheckResumes(record, n, o.wanted); err != nil {
			return err
		}
	}
	if o.out != "" {
		o.rollout.Warn("this goes on with an unfinished change, so nothing is saved in " + o.out)
	}
	return o.rollout.Run(cmd, rollout.Task{Plan: record.Plan, Restart: o.restart})
}

// leaveTo prints how the installer makes the change.
func (o *options) leaveTo(cmd *cobra.Command, c *cluster.Cluster, installer *configure.Installer) error {
	owns := installer.Name + " owns the control-plane nodes and would undo an edit, so nothing was changed"
	if o.restart {
		return errors.New(owns + "; run 'kmsctl doctor --node-image IMAGE', and then have it replace them")
	}
	image, _ := o.rollout.NodeImage(cmd.Context(), o.pluginImage()) // without one, the command asks for it
	fmt.Fprint(cmd.OutOrStdout(), terminal.PrintableLines(installer.Commands(o.typed, c.Flags(), image)))
	return errors.New(strings.TrimSpace(owns + ". Run the two commands above, and between them grant what plan/STEPS.md says. " + installer.Prepare))
}
