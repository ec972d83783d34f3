package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// reloadTime is more than kube-apiserver takes to notice a new configuration, for which it looks every minute.
const reloadTime = 75 * time.Second

// enter begins a step, or takes one up again, and brings it to Placed or Returned.
func (n *node) enter(ctx context.Context) error {
	stage := n.request.Stage
	if n.journal == nil && n.stage == stage-1 {
		n.journal = &journal{Step: Step{Stage: stage, Began: time.Now()}, Plan: PlanID(n.plan), Kept: map[string]*InstalledFile{}, Restarted: map[string]time.Time{}}
		for _, f := range n.request.stage().Files() {
			n.journal.Kept[f.Path] = n.files[f.Path]
		}
		if err := n.saveJournal(); err != nil {
			return err
		}
	}
	// A request that was held up may arrive after the node has moved on.
	if n.journal == nil || n.journal.Stage != stage {
		return fmt.Errorf("this node is not on its way into stage %d; something else has changed it", stage)
	}
	switch n.journal.Phase {
	case Advancing:
		if cause := n.advance(ctx); cause != nil {
			return n.goBack(ctx, cause.Error())
		}
		n.journal.Phase = Placed
		return n.saveJournal()
	case Returning:
		return n.goBack(ctx, "")
	}
	return nil
}

func (n *node) advance(ctx context.Context) error {
	stage := n.request.stage()
	if stage.Plugin.Restart != plan.Unchanged && len(stage.Plugin.Args) > 0 {
		n.request.tell("starting the new plugin")
	}
	if err := n.place(ctx, stage.Plugin.Component); err != nil {
		return err
	}
	if err := n.awaitPlugin(ctx, time.Time{}); err != nil {
		return err
	}
	if err := n.awaitReach(); err != nil {
		return err
	}
	if err := n.readEtcd(ctx); err != nil {
		return err
	}
	switch stage.APIServer.Restart {
	case plan.ByReload:
		n.request.tell("giving kube-apiserver its new configuration")
	case plan.ByKubelet, plan.BySystemd:
		n.request.tell("restarting kube-apiserver")
	}
	if err := n.place(ctx, stage.APIServer); err != nil {
		return err
	}
	return n.awaitServer(ctx, time.Time{})
}

// put writes a file or, given nil, removes it.
func (n *node) put(f plan.File, data []byte) (err error) {
	if data == nil {
		err = n.Remove(f.Path)
	} else {
		err = n.Write(f, data)
	}
	if err != nil {
		return err
	}
	clear(n.matched)
	n.files[f.Path], err = n.Read(f.Path)
	return err
}

// lacks reports whether a component is a plugin's service, and a stage has no plugin.
func (n *node) lacks(stage int, c plan.Component) bool {
	isPlugin := c.Restart == plan.BySystemd && c.Unit == n.plan.Stages[n.journal.Stage].Plugin.Unit
	return isPlugin && len(n.plan.Stages[stage].Plugin.Args) == 0
}

func (n *node) place(ctx context.Context, c plan.Component) error {
	to := n.journal.Stage
	if err := n.stopService(ctx, c, to); err != nil {
		return err
	}
	for _, f := range c.Files {
		if n.matches(f) {
			continue
		}
		var data []byte
		if !f.Absent {
			var err error
			if data, err = f.Render(n.files[f.Path].data()); err != nil {
				return err
			}
		}
		if err := n.put(f, data); err != nil {
			return err
		}
	}
	// Files that match do not show that an earlier try got as far as this.
	return n.startService(ctx, c, to-1, to)
}

// stopService stops and disables a plugin that a stage does not have, while its unit is still there.
func (n *node) stopService(ctx context.Context, c plan.Component, to int) error {
	isUnit := func(f plan.File) bool { return n.files[f.Path] != nil && path.Base(f.Path) == c.Unit }
	if !n.lacks(to, c) {
		return nil
	}
	if err := n.markRestart(c); err != nil {
		return err
	}
	err := n.Systemctl(ctx, "disable", "--now", "--", c.Unit)
	if !slices.ContainsFunc(c.Files, isUnit) {
		return nil // systemd may not know it
	}
	return err
}

// markRestart makes the process that is about to stop count as outdated.
func (n *node) markRestart(c plan.Component) error {
	n.journal.Restarted[c.Unit] = time.Now()
	return n.saveJournal()
}

// startService has systemd take a component from one stage to another.
func (n *node) startService(ctx context.Context, c plan.Component, from, to int) error {
	if c.Restart != plan.BySystemd {
		return nil
	}
	if err := n.markRestart(c); err != nil {
		return err
	}
	if err := n.Systemctl(ctx, "daemon-reload"); err != nil || n.lacks(to, c) {
		return err
	}
	if n.lacks(from, c) {
		if err := n.Systemctl(ctx, "enable", "--", c.Unit); err != nil {
			return err
		}
	}
	return n.restartUnit(ctx, c.Unit)
}

func (n *node) restartUnit(ctx context.Context, unit string) error {
	// This lifts the limit on starts, and fails for a unit that has never run.
	_ = n.Systemctl(ctx, "reset-failed", "--", unit)
	return n.Systemctl(ctx, "restart", "--no-block", "--", unit)
}

// goBack restores kube-apiserver first. Under the new configuration and the old
// plugin, KMS v1 would write what never turns stale.
func (n *node) goBack(ctx context.Context, cause string) error {
	j, stage := n.journal, n.request.stage()
	if j == nil || j.Stage != n.request.Stage || j.Phase == Returned {
		return nil
	}
	if j.Phase = Returning; cause != "" {
		j.Cause = cause
		n.request.tell("going back, since " + cause)
	}
	if err := n.saveJournal(); err != nil {
		return err
	}
	if n.touched(stage.APIServer) {
		if err := n.restore(ctx, stage.APIServer); err != nil {
			return err
		}
		if err := n.awaitNewServerGone(stage); err != nil {
			return err
		}
	}
	if n.touched(stage.Plugin.Component) {
		if err := n.restore(ctx, stage.Plugin.Component); err != nil {
			return err
		}
	}
	// There is nothing more to undo. The answer's State says whether the node serves.
	if n.awaitPlugin(ctx, time.Time{}) == nil {
		_ = n.awaitServer(ctx, time.Time{})
	}
	return n.markReturned()
}

// awaitNewServerGone waits until no kube-apiserver runs the files of a step that is being undone.
func (n *node) awaitNewServerGone(stage plan.Stage) error {
	if !n.touched(stage.Plugin.Component) {
		return nil
	}
	if stage.APIServer.Restart == plan.ByReload {
		n.request.tell("waiting for kube-apiserver to reload the old configuration")
		time.Sleep(reloadTime) // only its metrics would tell, and the node has no right to read them
		return nil
	}
	return n.await("the new kube-apiserver to stop", func() (bool, error) {
		server, err := n.apiServer()
		if err == nil && server.Runs() && server.Outdated.holds(server.Started) {
			err = errors.New("kube-apiserver still runs the new files")
		}
		return false, err
	})
}

// touched reports whether the step has changed a component's files, or restarted its service.
func (n *node) touched(c plan.Component) bool {
	if _, restarted := n.journal.Restarted[c.Unit]; restarted {
		return true
	}
	return slices.ContainsFunc(c.Files, func(f plan.File) bool {
		kept, now := n.journal.Kept[f.Path], n.files[f.Path]
		return (kept == nil) != (now == nil) || kept != nil && !kept.Modified.Equal(now.Modified)
	})
}

// restore gives a component the files that it had before the step.
func (n *node) restore(ctx context.Context, c plan.Component) error {
	to := n.journal.Stage - 1
	for _, f := range c.Files {
		kept, now := n.journal.Kept[f.Path], n.files[f.Path]
		if kept == nil || now != nil && slices.Equal(kept.Data, now.Data) {
			continue
		}
		like := plan.File{Path: f.Path, Mode: fmt.Sprintf("%04o", kept.Mode), Group: strconv.Itoa(kept.GID)}
		if err := n.put(like, kept.data()); err != nil {
			return err
		}
	}
	if err := n.stopService(ctx, c, to); err != nil {
		return err
	}
	// New files go last, once nothing names them.
	for _, f := range slices.Backward(c.Files) {
		if n.journal.Kept[f.Path] == nil && n.files[f.Path] != nil {
			if err := n.put(f, nil); err != nil {
				return err
			}
		}
	}
	return n.startService(ctx, c, to+1, to)
}

// markReturned gives the files their old times back, or a program that never
// restarted would seem to be behind them once the journal is gone.
func (n *node) markReturned() error {
	j := n.journal
	if j.Restored == nil {
		j.Restored = map[string]time.Time{}
		for name := range j.Kept {
			if file := n.files[name]; file != nil {
				j.Restored[name] = file.Modified
			}
		}
		if err := n.saveJournal(); err != nil {
			return err
		}
	}
	for name, kept := range j.Kept {
		if kept != nil {
			if err := n.SetModified(name, kept.Modified); err != nil {
				return err
			}
		}
	}
	j.Phase = Returned
	return n.saveJournal()
}

// finish ends a step that is Placed or Returned.
func (n *node) finish() error {
	j := n.journal
	switch {
	case j == nil || j.Stage != n.request.Stage:
		return nil
	case j.Phase != Placed && j.Phase != Returned:
		return fmt.Errorf("this node is still half-way into stage %d", j.Stage)
	case j.Phase == Placed && !n.isAt(j.Stage):
		return fmt.Errorf("something has put files of stage %d back; stop whatever manages them", j.Stage-1)
	}
	return n.Remove(journalPath)
}

// restartBoth restarts the plugin and then kube-apiserver, which empties their caches.
func (n *node) restartBoth(ctx context.Context) error {
	if n.journal != nil || n.mixed || n.stage != n.request.Stage {
		return fmt.Errorf("this node is not at stage %d; something else has changed it", n.request.Stage)
	}
	stage := n.request.stage()
	restart := func(c plan.Component, p Process) error {
		if c.Unit != "" {
			return n.restartUnit(ctx, c.Unit)
		}
		return n.Terminate(p)
	}
	plugin, _, err := n.checkPlugin(ctx)
	if err != nil {
		return err
	}
	if plugin.Runs() {
		n.request.tell("restarting the plugin")
		began := time.Now()
		if err := restart(stage.Plugin.Component, plugin); err != nil {
			return err
		}
		if err := n.awaitPlugin(ctx, began); err != nil {
			return err
		}
	}
	// The running server's caches are all that is left if this fails.
	if err := cmp.Or(n.awaitReach(), n.readEtcd(ctx)); err != nil {
		return fmt.Errorf("kube-apiserver was left running, since %w", err)
	}
	server, err := n.APIServer()
	if err != nil || !server.Runs() {
		return cmp.Or(err, errNoServer)
	}
	n.request.tell("restarting kube-apiserver")
	began := time.Now()
	if err := restart(stage.APIServer, server); err != nil {
		return err
	}
	return n.awaitServer(ctx, began)
}
