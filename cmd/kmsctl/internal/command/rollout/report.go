package rollout

import (
	"fmt"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

func describePlan(p *plan.Plan) string {
	if len(p.Stages) == 1 {
		return "The plan changes no file, so this only checks the cluster against it.\n"
	}
	var b strings.Builder
	b.WriteString("The plan:\n")
	for _, change := range p.Changes {
		fmt.Fprintf(&b, "  - %s\n", change)
	}
	for i, stage := range p.Stages {
		var work []string
		for _, part := range []struct {
			does bool
			what string
		}{
			{stage.Prove, "first proves that etcd needs nothing that it drops"},
			{stage.Plugin.Restart != plan.Unchanged, "restarts the plugin"},
			{stage.APIServer.Restart == plan.ByReload, "has kube-apiserver reload"},
			{stage.APIServer.Restart != plan.ByReload && stage.APIServer.Restart != plan.Unchanged, "restarts kube-apiserver"},
			{stage.Rewrite, "then rewrites objects"},
		} {
			if part.does {
				work = append(work, part.what)
			}
		}
		if i > 0 {
			fmt.Fprintf(&b, "Stage %d: %s\n", i, stage.Summary)
		}
		if len(work) > 0 {
			fmt.Fprintf(&b, "  It %s.\n", strings.Join(work, ", "))
		}
	}
	return terminal.PrintableLines(b.String())
}

func describeEnd(p *plan.Plan, r rollout.Report) string {
	var b strings.Builder
	switch {
	case r.DryRun && r.Error == "":
		return "The checks pass. Nothing was changed.\n"
	case !r.Complete:
		return ""
	}
	fmt.Fprintf(&b, "Done: every API server runs the plan's last state, which reads the %s that its rules cover in etcd.\n", terminal.Plural(r.Proven, "object"))
	if r.LocalProof {
		b.WriteString("That was proven with this machine's AWS credentials. To prove it with the nodes', run 'kmsctl doctor' on each.\n")
	}
	for _, key := range r.RetiredKeys {
		if key.Unused {
			fmt.Fprintf(&b, "The old key %s is now unused in this etcd. Older backups still need it, so it was left as it is.\n", key.Key)
		} else {
			fmt.Fprintf(&b, "Keep the old key %s: it is not proven unused (%s).\n", key.Key, key.Reason)
		}
	}
	if r.Backup != "" {
		fmt.Fprintf(&b, "The backup from before the change is in %s.\n", r.Backup)
	}
	switch {
	case p.FirstEncryption && r.HistoryCleared:
		b.WriteString("etcd's history is cleared. Its write-ahead logs and every older backup still hold plaintext, so replace the credentials that matter.\n")
	case p.FirstEncryption:
		b.WriteString("etcd's history and every older backup still hold plaintext. To clear the history, run this again with --clear-history.\n")
	case r.HistoryCleared:
		b.WriteString("etcd's history is cleared.\n")
	}
	return terminal.PrintableLines(b.String())
}
