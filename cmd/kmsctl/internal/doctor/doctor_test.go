package doctor

// Most tests drive the command, and are beside it.

import (
	"context"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/faketime"
)

func TestATestThatIgnoresItsDeadlineIsLeftBehind(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		ctx, cancel := context.WithTimeout(t.Context(), totalTime)
		defer cancel()
		began, report := time.Now(), new(finding.Report)
		runTests(ctx, []test{
			{finding.MirrorPod, "a helper", func(context.Context, *finding.Report) { <-release }},
			{finding.Health, "a port", func(_ context.Context, r *finding.Report) { r.Passf(finding.Health, "fine") }},
		}, report)
		if took := time.Since(began); took >= 15*time.Second || report.Count(finding.Error) != 1 || len(report.Passed) != 1 {
			t.Errorf("after %s: %+v", took, report)
		}
	})
}

func TestASocketThatNoFileAccountsForIsNamed(t *testing.T) {
	report := new(finding.Report)
	(&shadowedPlugin{path: "/run/other.sock", opened: 1}).judge(false, report)
	if report.Count(finding.Warning) != 1 || len(report.Passed) > 0 {
		t.Errorf("got %+v, want one warning", report)
	}
}
