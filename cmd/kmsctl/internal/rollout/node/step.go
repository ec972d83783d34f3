package node

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

func (n *node) saveJournal() error {
	data, err := json.Marshal(n.journal)
	if err != nil {
		return err
	}
	return n.Write(plan.File{Path: journalPath, Mode: "0600"}, data)
}

// advancing fails unless the node is on its way into the stage. A request that
// was held up may arrive after the node has moved on.
func (n *node) advancing(stage int) error {
	if n.journal == nil || n.journal.Stage != stage || n.journal.Returning {
		return fmt.Errorf("this node is not on its way into stage %d; something else has changed it", stage)
	}
	return nil
}

// placePlugin begins a step, or takes it up again.
func (n *node) placePlugin(ctx context.Context, stage int) error {
	if n.journal == nil && n.stage == stage-1 {
		n.journal = &journal{Step: Step{Stage: stage, Began: time.Now()}, Plan: planID(n.plan), Kept: map[string]*File{}, Restarted: map[string]time.Time{}}
		for _, f := range n.plan.Stages[stage].Files() {
			n.journal.Kept[f.Path] = n.files[f.Path]
		}
		if err := n.saveJournal(); err != nil {
			return err
		}
	}
	if err := n.advancing(stage); err != nil {
		return err
	}
	return n.place(ctx, n.plan.Stages[stage].Plugin.Component)
}

func (n *node) placeAPIServer(ctx context.Context, stage int) error {
	if err := n.advancing(stage); err != nil {
		return err
	}
	if _, err := n.checkPlugin(ctx); err != nil {
		return err
	}
	return n.place(ctx, n.plan.Stages[stage].APIServer)
}

func (n *node) place(ctx context.Context, c plan.Component) error {
	for _, f := range c.Files {
		if n.matches(f) {
			continue
		}
		data, err := f.Render(n.files[f.Path].data())
		if err != nil {
			return err
		}
		if err := n.Write(f, data); err != nil {
			return err
		}
	}
	// Files that match do not show that an earlier try got as far as this.
	return n.restart(ctx, c)
}

// isFirstPlugin reports whether a component is a plugin that the step brings to a node that had none.
func (n *node) isFirstPlugin(c plan.Component) bool {
	stage := n.journal.Stage
	return len(n.plan.Stages[stage-1].Plugin.Args) == 0 && c.Unit == n.plan.Stages[stage].Plugin.Unit
}

func (n *node) restart(ctx context.Context, c plan.Component) error {
	if c.Restart != plan.BySystemd {
		return nil
	}
	// From here on, the process that is about to stop counts as outdated.
	n.journal.Restarted[c.Unit] = time.Now()
	if err := n.saveJournal(); err != nil {
		return err
	}
	if err := n.Systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	if n.isFirstPlugin(c) {
		if err := n.Systemctl(ctx, "enable", "--", c.Unit); err != nil {
			return err
		}
	}
	// This lifts the limit on starts, and fails for a unit that has never run.
	_ = n.Systemctl(ctx, "reset-failed", "--", c.Unit)
	return n.Systemctl(ctx, "restart", "--no-block", "--", c.Unit)
}

// finish ends a step that has been seen to work.
func (n *node) finish(stage int) error {
	if n.journal == nil && n.stage == stage {
		return nil
	}
	if err := n.advancing(stage); err != nil {
		return err
	}
	if !n.isAt(stage) {
		return fmt.Errorf("something has put files of stage %d back; stop whatever manages them", stage-1)
	}
	return n.Remove(journalPath)
}

// touched reports whether a file has been written since the step began.
func (n *node) touched(f plan.File) bool {
	kept, now := n.journal.Kept[f.Path], n.files[f.Path]
	return (kept == nil) != (now == nil) || kept != nil && !kept.Modified.Equal(now.Modified)
}

// restore gives a component the files that it had before the step.
func (n *node) restore(ctx context.Context, stage int, c plan.Component) error {
	if n.journal == nil || n.journal.Stage != stage {
		return nil
	}
	n.journal.Returning = true
	if err := n.saveJournal(); err != nil {
		return err
	}
	if _, restarted := n.journal.Restarted[c.Unit]; !restarted && !slices.ContainsFunc(c.Files, n.touched) {
		return nil
	}
	for _, f := range c.Files {
		if kept := n.journal.Kept[f.Path]; kept != nil && !slices.Equal(kept.Data, n.files[f.Path].data()) {
			if err := n.Write(f, kept.Data); err != nil {
				return err
			}
		}
	}
	stops := c.Restart == plan.BySystemd && n.isFirstPlugin(c)
	if stops && n.files[c.Files[len(c.Files)-1].Path] != nil {
		if err := n.Systemctl(ctx, "disable", "--now", "--", c.Unit); err != nil {
			return err
		}
	}
	// New files go last, once nothing names them.
	for _, f := range slices.Backward(c.Files) {
		if n.journal.Kept[f.Path] == nil {
			if err := n.Remove(f.Path); err != nil {
				return err
			}
		}
	}
	if stops {
		return nil
	}
	return n.restart(ctx, c)
}

// abandon ends a step that has been undone. The files get their old times back,
// or a program that never restarted would seem to be behind them.
func (n *node) abandon(stage int) error {
	if n.journal == nil || n.journal.Stage != stage || !n.journal.Returning {
		return nil
	}
	for _, f := range n.plan.Stages[stage].Files() {
		kept := n.journal.Kept[f.Path]
		if (kept == nil) != (n.files[f.Path] == nil) || !slices.Equal(kept.data(), n.files[f.Path].data()) {
			return fmt.Errorf("%s has not been put back", f.Path)
		}
	}
	for path, kept := range n.journal.Kept {
		if kept != nil {
			if err := n.SetModified(path, kept.Modified); err != nil {
				return err
			}
		}
	}
	return n.Remove(journalPath)
}
