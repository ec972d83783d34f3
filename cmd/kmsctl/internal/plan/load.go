package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// PlanFile is the plan's name within its folder.
	PlanFile = "plan.json"
	// NarrowPolicyFile is the IAM policy that grants only what the last stage
	// needs. A plan has one if that is less than its stages grant.
	NarrowPolicyFile = "narrow-iam-policy.json"
	// Version is that of the format.
	Version = 1
)

// Load reads the plan in a folder. It refuses one whose stage files have been
// edited, since the plan's proofs hold only for the files that it was made with.
func Load(dir string) (*Plan, error) {
	const again = "make it with 'kmsctl generate TARGET --from PATH --out DIR'"
	name := filepath.Join(dir, PlanFile)
	data, err := os.ReadFile(name)
	if err != nil {
		return nil, fmt.Errorf("cannot read the plan: %w; %s", err, again)
	}
	plan, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; %s", name, err, again)
	}
	for _, stage := range plan.Stages {
		for _, output := range slices.Sorted(maps.Keys(stage.Outputs)) {
			name := filepath.Join(dir, stage.Dir, output)
			data, err := os.ReadFile(name)
			if err != nil {
				return nil, fmt.Errorf("the plan is incomplete: %w; copy its whole folder", err)
			}
			if !HasDigest(data, stage.Outputs[output]) {
				return nil, fmt.Errorf("%s was changed after the plan was made; make the change in today's files or with a flag, and generate again", name)
			}
		}
	}
	return plan, nil
}

// Parse reads the text of a PlanFile.
func Parse(data []byte) (*Plan, error) {
	var plan Plan
	if err := json.Unmarshal([]byte(plain(data)), &plan); err != nil {
		return nil, fmt.Errorf("it is not a plan: %w", err)
	}
	switch {
	case len(plan.Stages) == 0 || plan.Stages[0].Purpose != Today:
		return nil, errors.New("it is not a plan: it does not start from today")
	case plan.Version != Version:
		return nil, fmt.Errorf("the plan has version %d, and this kmsctl reads %d", plan.Version, Version)
	}
	return &plan, nil
}

// Marshal returns the text of a PlanFile.
func (p *Plan) Marshal() (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(p)
	return text.String(), err
}
