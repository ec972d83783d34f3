package cluster

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

// The CronJob of "kmsctl generate audit" and its Jobs are found by this label.
const (
	AuditNamespace = systemNamespace
	AuditLabel     = "app.kubernetes.io/name"
	AuditName      = "kmsctl-audit"
)

const jobsPath = "/apis/batch/v1/namespaces/" + systemNamespace + "/jobs"

// An Audit is one finished run of that CronJob.
type Audit struct {
	Job      string    `json:"job"`
	Passed   bool      `json:"passed"`
	Finished time.Time `json:"finished"`
	Key      string    `json:"key"` // that it set out to prove
}

// LastAudit returns the run that finished last, or nil if none has.
func (c *Cluster) LastAudit(ctx context.Context) (*Audit, error) {
	var jobs batchv1.JobList
	if err := c.api.once(ctx, get(jobsPath+"?labelSelector="+url.QueryEscape(AuditLabel+"="+AuditName), &jobs)); err != nil {
		return nil, fmt.Errorf("list the jobs in %s: %w", AuditNamespace, err)
	}
	var last *Audit
	for _, job := range jobs.Items {
		i := slices.IndexFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
			return c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed)
		})
		if i < 0 || len(job.Spec.Template.Spec.Containers) == 0 {
			continue
		}
		if end := job.Status.Conditions[i]; last == nil || end.LastTransitionTime.After(last.Finished) {
			last = &Audit{Job: job.Name, Passed: end.Type == batchv1.JobComplete, Finished: end.LastTransitionTime.UTC()}
			for _, arg := range job.Spec.Template.Spec.Containers[0].Args {
				if key, ok := strings.CutPrefix(arg, "--require-key="); ok {
					last.Key = key
				}
			}
		}
	}
	return last, nil
}
