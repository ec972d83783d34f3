package generate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// runStaged writes the plan from the files at paths.
func (o *options) runStaged(cmd *cobra.Command, t render.Target, paths []string) error {
	if o.out == "" {
		return errors.New("--from writes a folder for each stage; name a place for them with --out")
	}
	inputs, err := deployment.List(paths, cmd.InOrStdin())
	if err != nil {
		return err
	}
	earlier, err := earlierPlan(o.out)
	switch {
	case err != nil:
		return err
	case len(earlier) > 0 && !o.force:
		return fmt.Errorf("%s already holds a plan, so nothing was written; choose another --out, or add --force if that plan is not under way", o.out)
	case slices.ContainsFunc(inputs, func(in deployment.Input) bool { return within(earlier, in.Name) }):
		return fmt.Errorf("--from takes in the plan that is in %s; choose an --out that lies apart from today's files", o.out)
	}
	staged, err := render.Stages(t, &o.Options, inputs)
	if err != nil {
		return err
	}
	for _, warning := range staged.Warnings {
		terminal.Warn(cmd.ErrOrStderr(), warning)
	}
	// A file that is left of the earlier plan would pass for one of this.
	for _, name := range earlier {
		if err := os.RemoveAll(name); err != nil {
			return err
		}
	}
	if err := writeFiles(o.out, staged.Files, o.force); err != nil {
		return err
	}
	return printWritten(cmd.OutOrStdout(), o.out, staged.Files)
}

// earlierPlan returns the absolute paths of a plan's file and folders in dir.
func earlierPlan(dir string) (found []string, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	for _, name := range []string{plan.PlanFile, "stage-1", "stage-2", "stage-3"} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			found = append(found, filepath.Join(dir, name))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("--out must name a folder that you can write to: %w", err)
		}
	}
	return found, nil
}

func within(dirs []string, file string) bool {
	file, err := filepath.Abs(file)
	return err == nil && slices.ContainsFunc(dirs, func(dir string) bool {
		rest, err := filepath.Rel(dir, file)
		return err == nil && filepath.IsLocal(rest)
	})
}
