package planner

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
)

// Save writes the plan into a folder. With force it replaces an earlier plan there.
func (r *Result) Save(dir string, force bool) error {
	earlier, err := EarlierPlan(dir)
	if err != nil {
		return err
	}
	if len(earlier) > 0 && !force {
		return fmt.Errorf("%s already holds a plan, so nothing was written; choose another --out, or add --force if that plan is not under way", dir)
	}
	// A file that is left of the earlier plan would pass for one of this.
	for _, name := range earlier {
		if err := os.RemoveAll(name); err != nil {
			return err
		}
	}
	return render.Write(dir, r.Files, force)
}

// EarlierPlan returns the absolute paths of a plan's files and folders in dir.
func EarlierPlan(dir string) (found []string, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	names := []string{plan.PlanFile, "stage-1", "stage-2", "stage-3", "stage-4"}
	if _, err := os.Lstat(filepath.Join(dir, plan.PlanFile)); err == nil { // or else these are someone's own
		names = append(names, render.TodayDir, plan.NarrowPolicyFile)
	}
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			found = append(found, filepath.Join(dir, name))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("--out must name a folder that you can write to: %w", err)
		}
	}
	return found, nil
}
