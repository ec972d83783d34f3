package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
)

// step takes one node into a stage, or leaves it at the one before.
func (p *placer) step(ctx context.Context, name string, stage int) error {
	if err := p.lock.Renew(ctx); err != nil {
		return err
	}
	err := p.forward(ctx, name, stage)
	if err != nil && ctx.Err() == nil {
		return p.putBack(ctx, name, stage, err)
	}
	if err != nil {
		return err
	}
	// The node works, so a failure here is no reason to go back.
	if err := p.tell(ctx, name, node.Finish, stage); err != nil {
		return err
	}
	p.notef(stage, "%s: ready, and reads everything", name)
	p.report.Stages[stage-1].Nodes = append(p.report.Stages[stage-1].Nodes, name)
	return nil
}

// tell carries out an action, and tries again for a moment if it fails.
func (p *placer) tell(ctx context.Context, name string, action node.Action, stage int) error {
	return p.await(ctx, briefly, func() error {
		_, err := p.ask(ctx, name, p.request(action, stage))
		return err
	})
}

func (p *placer) forward(ctx context.Context, name string, stage int) error {
	s := p.Plan.Stages[stage]
	if s.Plugin.Restart != plan.Unchanged {
		p.notef(stage, "%s: starting the new plugin", name)
	}
	if err := p.tell(ctx, name, node.PlacePlugin, stage); err != nil {
		return err
	}
	if err := p.awaitPlugin(ctx, name); err != nil {
		return err
	}
	// The running kube-apiserver's caches would hide what the plugin cannot read.
	if err := p.await(ctx, briefly, func() error { return p.examine(ctx, name, node.Read, stage) }); err != nil {
		return err
	}
	switch s.APIServer.Restart {
	case plan.Unchanged:
	case plan.ByReload:
		p.notef(stage, "%s: waiting for kube-apiserver to reload its configuration", name)
	default:
		p.notef(stage, "%s: restarting kube-apiserver", name)
	}
	if err := p.tell(ctx, name, node.PlaceAPIServer, stage); err != nil {
		return err
	}
	return p.await(ctx, p.Wait, func() error {
		server, err := p.serves(ctx, name)
		if err != nil {
			return err
		}
		if err := p.API.ReadThrough(ctx, server, s); err != nil {
			return fmt.Errorf("%s: its kube-apiserver does not read everything: %w", name, err)
		}
		return nil
	})
}

func (p *placer) awaitPlugin(ctx context.Context, name string) error {
	return p.await(ctx, p.Wait, func() error {
		s, err := p.inspect(ctx, name)
		if err == nil && s.PluginProblem != "" {
			err = fmt.Errorf("%s: %s", name, s.PluginProblem)
		}
		return err
	})
}

// serves returns a node's API server, if that runs its files and is ready.
func (p *placer) serves(ctx context.Context, name string) (Server, error) {
	s, err := p.inspect(ctx, name)
	if err != nil {
		return Server{}, err
	}
	if !s.APIServer.MayReload && !s.APIServer.IsCurrent(time.Time{}) {
		return Server{}, fmt.Errorf("%s: kube-apiserver has not started with its files; see its log, and that of the kubelet or systemd", name)
	}
	servers, gap := p.API.Servers(ctx)
	return serving(name, s, servers, gap)
}

// putBack undoes a step that failed for a cause, and says how that went.
func (p *placer) putBack(ctx context.Context, name string, stage int, cause error) error {
	p.notef(stage, "%s: putting it back: %v", name, cause)
	if err := p.back(ctx, name, stage); err != nil {
		return fmt.Errorf("%w. Putting that node back did not finish (%w); run this again, which takes it up from there", cause, err)
	}
	p.report.PutBack = name
	err := p.await(ctx, p.Wait, func() error {
		_, err := p.serves(ctx, name)
		return err
	})
	if err != nil {
		return fmt.Errorf("%w. That node has the files of stage %d again, but does not serve (%w); run 'kmsctl doctor' there", cause, stage-1, err)
	}
	return fmt.Errorf("%w. That node is back at stage %d, and ready; mend the cause and run this again", cause, stage-1)
}

// back restores kube-apiserver first. Under the new configuration and the old
// plugin, KMS v1 would write what never turns stale.
func (p *placer) back(ctx context.Context, name string, stage int) error {
	if err := p.tell(ctx, name, node.RestoreAPIServer, stage); err != nil {
		return err
	}
	err := p.await(ctx, p.Wait, func() error {
		s, err := p.inspect(ctx, name)
		if err != nil || s.APIServer.Started.IsZero() {
			return err
		}
		var server Server
		if s.APIServer.MayReload {
			servers, _ := p.API.Servers(ctx) // one that does not answer may have reloaded at any time
			var found bool
			if server, found = serverOf(s, servers); !found && p.Plan.Stages[stage].APIServer.Restart == plan.ByReload {
				return fmt.Errorf("%s: kube-apiserver does not say which files it runs", name)
			}
		}
		if p.Plan.Stages[stage].APIServer.Restart != plan.Unchanged && !s.APIServer.IsCurrent(server.Reloaded) {
			return fmt.Errorf("%s: kube-apiserver still runs the new files", name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := p.tell(ctx, name, node.RestorePlugin, stage); err != nil {
		return err
	}
	if err := p.awaitPlugin(ctx, name); err != nil {
		return err
	}
	return p.tell(ctx, name, node.Abandon, stage)
}

// agree asks once, before the first change.
func (p *placer) agree(question string) error {
	if p.report.Began {
		return nil
	}
	err := p.Confirm(question)
	p.report.Began = err == nil
	return err
}

// resume finishes a step that an earlier run left, in the direction that it was going.
func (p *placer) resume(ctx context.Context, name string, step node.Step) error {
	if err := p.agree(fmt.Sprintf("%s is half-way into stage %d. Go on from there?", name, step.Stage)); err != nil {
		return err
	}
	if !step.Returning {
		return p.step(ctx, name, step.Stage)
	}
	p.notef(step.Stage, "%s: putting it back, as the last run began to", name)
	if err := p.back(ctx, name, step.Stage); err != nil {
		return err
	}
	return p.await(ctx, p.Wait, func() error {
		_, err := p.serves(ctx, name)
		return err
	})
}

// rescue deals with an API that does not answer. A killed run may have left its
// only server restarting, or unable to start. It returns nil once the API answers.
func (p *placer) rescue(ctx context.Context, unreachable error) error {
	if len(p.Nodes) == 0 {
		return fmt.Errorf("%w. If an earlier run left a node half-way, give --nodes, so that it can be put back", unreachable)
	}
	p.nodes = p.Nodes
	states, _, err := p.inspectAll(ctx)
	i := slices.IndexFunc(states, func(s node.State) bool { return s.Step != nil })
	if i < 0 {
		return errors.Join(unreachable, err)
	}
	name, step := p.nodes[i], *states[i].Step
	p.notef(step.Stage, "%s is half-way, and the API does not answer; waiting for it", name)
	if unreachable = p.await(ctx, p.Wait, func() error { return p.API.Connect(ctx) }); unreachable == nil || ctx.Err() != nil {
		return unreachable
	}
	// There is no lock to be had. A run that was alive would have ended this step by now.
	now, err := p.inspect(ctx, name)
	if err != nil || now.Step == nil || !now.Step.Began.Equal(step.Began) {
		return errors.Join(unreachable, err)
	}
	if err := p.agree(fmt.Sprintf("Put %s back to stage %d?", name, step.Stage-1)); err != nil {
		return err
	}
	return p.putBack(ctx, name, step.Stage, unreachable)
}
