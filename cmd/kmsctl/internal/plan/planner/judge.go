package planner

import (
	"encoding/base64"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/verify"
)

// judge has verify judge the plan, and warns of each error that check finds at
// its end. Since verify has passed, today's files have that error too.
func (c *changer) judge(result *Result) error {
	if err := verify.Plan(result.Plan, result.ReadFile); err != nil {
		return err
	}
	// A local key that stays on the node is no mistake.
	withKeys := strings.NewReplacer("secret: "+plan.Placeholder, "secret: "+base64.StdEncoding.EncodeToString(make([]byte, 32)))
	var files []render.Output
	for _, f := range result.Files {
		if path.Dir(f.Name) == result.Plan.Stages[len(result.Plan.Stages)-1].Dir {
			files = append(files, render.Output{Name: f.Name, Content: withKeys.Replace(f.Content)})
		}
	}
	var report finding.Report
	options := deployment.Options{Kubernetes: c.Kubernetes, Kops: c.Kops}
	check.Run(render.Load(files, options, &report), options, &report)
	for _, f := range report.Redacted().Findings {
		inherited := slices.ContainsFunc(c.now.Findings, func(old finding.Finding) bool { return old.ID == f.ID && old.Severity == f.Severity })
		if f.Severity == finding.Error && inherited && f.ID != finding.IdentityFirst {
			result.Warnings = append(result.Warnings, "check fails on today's files, and so on the stages: "+f.Message+"; "+f.Fix)
		}
	}
	return nil
}
