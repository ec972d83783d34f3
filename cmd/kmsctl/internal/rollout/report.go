package rollout

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// Report is what a run did. Its JSON names are a promise.
type Report struct {
	// Complete says that every server runs the last stage, and that etcd was proven to fit it.
	Complete bool          `json:"complete"`
	DryRun   bool          `json:"dryRun"`
	Changes  []string      `json:"changes"`
	Stages   []StageReport `json:"stages"`
	// Unconfirmed is the last stage, if nothing but --placed says that the nodes have it.
	Unconfirmed int `json:"unconfirmedStage,omitempty"`
	// Backup is NODE:FOLDER, if this run took one. BackupRemoved says that the
	// plan's backup is gone again, and BackupsLeft are those of any plan that are not.
	Backup        string   `json:"backup,omitempty"`
	BackupRemoved bool     `json:"backupRemoved"`
	BackupsLeft   []string `json:"backupsLeft"`
	// Rewritten counts the objects that this run rewrote, and Proven those that it opened at the end.
	Rewritten int `json:"rewritten"`
	Proven    int `json:"proven"`
	// LocalProof says that the proofs used this machine's credentials, and not a node's.
	LocalProof     bool              `json:"localProof"`
	HistoryCleared bool              `json:"historyCleared"`
	RetiredKeys    []node.RetiredKey `json:"retiredKeys"`
	// Restarted are the nodes that were restarted as they were.
	Restarted []string `json:"restarted,omitempty"`
	// PutBack is a node that failed, and has the files of the stage before again.
	PutBack string `json:"putBack,omitempty"`
	Error   string `json:"error,omitempty"`

	// Began says that the checks passed, so that something may have changed.
	Began bool `json:"-"`
}

// StageReport is what became of one stage.
type StageReport struct {
	Stage   int          `json:"stage"`
	Purpose plan.Purpose `json:"purpose"`
	Done    bool         `json:"done"`
	// Nodes are those that this run took into it.
	Nodes []string `json:"nodes"`
}

func newReport(r *Rollout) Report {
	report := Report{DryRun: r.DryRun, LocalProof: r.Transport == nil, Changes: append([]string{}, r.Plan.Changes...), Stages: []StageReport{}, RetiredKeys: []node.RetiredKey{}}
	for i, stage := range r.Plan.Stages[1:] {
		report.Stages = append(report.Stages, StageReport{Stage: i + 1, Purpose: stage.Purpose, Nodes: []string{}})
	}
	return report
}

func describePlan(task Task) string {
	p := task.Plan
	switch {
	case len(p.Stages) == 1 && task.Restart:
		return "No file changes. One node at a time restarts its plugin and kube-apiserver, once each is proven to read everything.\n"
	case len(p.Stages) == 1:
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
			{i > 0, "first proves that it reads all of etcd"},
			{stage.Plugin.Restart != plan.Unchanged && len(stage.Plugin.Args) > 0, "restarts the plugin"},
			{stage.Plugin.Restart != plan.Unchanged && len(stage.Plugin.Args) == 0, "removes the plugin"},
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

func describeEnd(task Task, r Report) string {
	p := task.Plan
	var b strings.Builder
	switch {
	case r.DryRun && r.Error == "":
		return "The checks pass. Nothing was changed.\n"
	case !r.Complete:
		return ""
	}
	proven := fmt.Sprintf("reads the %s that its rules cover in etcd", terminal.Plural(r.Proven, "object"))
	if r.Unconfirmed > 0 {
		fmt.Fprintf(&b, "Not confirmed: nothing but --placed says that the nodes run stage %d, which %s. To have that checked, run this again with --node-image or --exec.\n", r.Unconfirmed, proven)
	} else {
		fmt.Fprintf(&b, "Done: every API server runs the plan's last state, which %s.\n", proven)
	}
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
	inUse := func(key node.RetiredKey) bool { return !key.Unused }
	if task.hasNarrowPolicy() && !slices.ContainsFunc(r.RetiredKeys, inUse) {
		fmt.Fprintf(&b, "Once no backup needs them, %s is a policy without the old keys.\n", filepath.Join(task.Dir, plan.NarrowPolicyFile))
	}
	if task.Dir == "" && task.NarrowPolicy != nil && !slices.ContainsFunc(r.RetiredKeys, inUse) {
		fmt.Fprintf(&b, "Once no backup needs them, this is a policy without the old keys: %s\n", strings.Join(strings.Fields(string(task.NarrowPolicy)), " "))
	}
	if r.BackupRemoved {
		b.WriteString("The backup from before the change was removed.\n")
	}
	for _, backup := range r.BackupsLeft {
		fmt.Fprintf(&b, "The backup %s holds any plaintext or local key of its time. Move it somewhere safe, or delete it.\n", backup)
	}
	if p.FirstEncryption && !p.ReplacesNodes {
		fmt.Fprintf(&b, "A new control-plane node needs these files before it joins: kmsctl node-files%s | ssh NODE sudo tar -xC /\n", task.clusterFlags)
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
