package generate

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/planner"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// runFrom writes the plan from the files at paths.
func (o *options) runFrom(cmd *cobra.Command, paths []string) error {
	if o.out == "" {
		return errors.New("--from writes a folder for each stage; name a place for them with --out")
	}
	inputs, err := deployment.List(paths, cmd.InOrStdin())
	if err != nil {
		return err
	}
	earlier, err := planner.EarlierPlan(o.out)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(inputs, func(in deployment.Input) bool { return within(earlier, in.Name) }) {
		return fmt.Errorf("--from takes in the plan that is in %s; choose an --out that lies apart from today's files", o.out)
	}
	result, err := planner.Change(inputs, o.Options)
	if err != nil {
		return err
	}
	if err := result.Save(o.out, o.force); err != nil {
		return err
	}
	for _, warning := range result.Warnings {
		terminal.Warn(cmd.ErrOrStderr(), warning)
	}
	return printWritten(cmd.OutOrStdout(), o.out, result.Files)
}

func within(dirs []string, file string) bool {
	file, err := filepath.Abs(file)
	return err == nil && slices.ContainsFunc(dirs, func(dir string) bool {
		rest, err := filepath.Rel(dir, file)
		return err == nil && filepath.IsLocal(rest)
	})
}
