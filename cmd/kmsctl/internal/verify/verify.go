// Package verify judges a plan from its files alone. It shares no reasoning
// with the planner, so that a mistake of the planner's is not made twice.
//
// It holds that:
//   - nodes in neighbouring stages, or halfway between them, read each other's writes;
//   - whatever a stage stops reading was made stale and rewritten before, as is whatever gets a new way to write;
//   - nothing becomes plaintext, and nothing else changes, unless the list of changes says so;
//   - each stage can run, and plan.json puts on the nodes what its folders show.
//
// Files cannot tell of data under a key that no flag names. That is left to the
// proof from etcd, which rollout makes before every stage.
package verify

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// ReadFile returns a file of a plan, by a name such as stage-1/iam-policy.json.
type ReadFile func(name string) ([]byte, error)

// Faults are the reasons for which a plan is unsafe.
type Faults []string

func (f Faults) Error() string {
	const most = 8
	text := "the plan is not safe:\n  " + strings.Join(f[:min(len(f), most)], "\n  ")
	if len(f) > most {
		text += fmt.Sprintf("\n  and %d more", len(f)-most)
	}
	return text
}

// Folder loads the plan in a folder, and judges it.
func Folder(dir string) (*plan.Plan, error) {
	p, err := plan.Load(dir)
	if err != nil {
		return nil, err
	}
	if err := Plan(p, func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(dir, name)) }); err != nil {
		return nil, fmt.Errorf("%s: %w\nmake it again with 'kmsctl generate TARGET --from PATH --out DIR'", dir, err)
	}
	return p, nil
}

// Plan returns nil if a plan is safe. If its files can be read, the error is Faults.
func Plan(p *plan.Plan, read ReadFile) error {
	if len(p.Stages) == 0 {
		return errors.New("the plan has no stages")
	}
	if len(p.Stages) == 1 && !p.Stages[0].Rewrite {
		return nil // it does nothing
	}
	release, err := releases.ParseVersion(p.Kubernetes)
	if err != nil {
		return fmt.Errorf("the plan's Kubernetes release: %w", err)
	}
	j := &judge{plan: p, release: release, read: read}
	if err := j.readStages(); err != nil {
		return err
	}
	for n, next := range j.stages[1:] {
		j.checkDelivery(j.stages[n], next)
		j.checkRuns(next)
	}
	j.checkDescription()
	j.checkHistory()
	j.checkChanges()
	if len(j.faults) > 0 {
		return j.faults
	}
	return nil
}

// judge gathers the faults of one plan.
type judge struct {
	plan    *plan.Plan
	release releases.Version
	read    ReadFile

	stages []*stage // from today
	// resources are one of each kind that the stages' rules tell apart.
	resources []encconfig.Resource
	faults    Faults
}

func (j *judge) today() *stage { return j.stages[0] }
func (j *judge) last() *stage  { return j.stages[len(j.stages)-1] }

func (j *judge) faultf(format string, args ...any) {
	if fault := fmt.Sprintf(format, args...); !slices.Contains(j.faults, fault) {
		j.faults = append(j.faults, fault)
	}
}

func (j *judge) readStages() (err error) {
	j.stages = make([]*stage, len(j.plan.Stages))
	var configurations []encconfig.Rules
	for n, described := range slices.Backward(j.plan.Stages) {
		if n == 0 && described.Dir == "" {
			j.stages[n], err = j.describedToday()
		} else {
			j.stages[n], err = j.readStage(n)
		}
		if err != nil {
			return fmt.Errorf("cannot judge %s of the plan: %w", stageName(n), err)
		}
		configurations = append(configurations, j.stages[n].rules, described.SummarizedRules())
	}
	j.resources = encconfig.Classes(configurations...)
	return nil
}
