package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
)

func (p *placer) hook(ctx context.Context, flag string, hook Hook, name string, stage int) error {
	if hook == nil {
		return nil
	}
	p.notef(name, "running %s", flag)
	if err := hook(ctx, name, stage); err != nil {
		return fmt.Errorf("%s failed for %s: %w; run the same command again to go on", flag, name, err)
	}
	return nil
}

// change has a node carry out a request that changes it.
func (p *placer) change(ctx context.Context, name string, action node.Action, stage int) error {
	// Until it answers, it may be anywhere on the way.
	p.states[slices.Index(p.nodes, name)].Mixed = true
	answer, err := p.ask(ctx, name, p.request(action, stage))
	if errors.Is(err, ErrUnreachable) {
		return fmt.Errorf("%w. A step that the node has begun ends or is undone there by itself; run this again once it can be reached", err)
	}
	if err == nil {
		p.learn(name, answer.State)
	}
	return err
}

// step takes one node into a stage, or leaves it at the one before. The node
// judges what it can see, and goes back by itself. The API then has the last word.
func (p *placer) step(ctx context.Context, name string, stage int) error {
	if err := p.lock.Renew(ctx); err != nil {
		return err
	}
	p.lock.Describe(fmt.Sprintf("stage %d of %d, node %s", stage, p.last(), name))
	if err := p.change(ctx, name, node.Enter, stage); err != nil {
		return err
	}
	if step := p.stateOf(name).Step; step != nil && step.GoesBack() {
		return p.wentBack(ctx, name, stage, fmt.Errorf("%s: %s", name, step.Cause))
	}
	// A server that is drained may be out of the API's reach. While the step is
	// open, a later run comes back here.
	if err := p.hook(ctx, "--after-node", p.AfterNode, name, stage); err != nil {
		return err
	}
	if err := p.awaitServing(ctx, name, stage); errors.As(err, new(hopeless)) || ctx.Err() != nil {
		return err
	} else if err != nil {
		return p.putBack(ctx, name, stage, err)
	}
	if err := p.change(ctx, name, node.Finish, stage); err != nil {
		return err
	}
	p.notef(name, "ready, and reads everything")
	p.report.Stages[stage-1].Nodes = append(p.report.Stages[stage-1].Nodes, name)
	return nil
}

// awaitServing waits until the API shows that a node's server runs its files, is ready, and reads a stage's resources.
func (p *placer) awaitServing(ctx context.Context, name string, stage int) error {
	return p.awaitNodes(ctx, p.Wait, []string{name}, "the API to show its kube-apiserver ready, with these files", func() error {
		servers, gap := p.API.Servers(ctx)
		server, err := serving(name, p.stateOf(name), servers, gap)
		if err != nil {
			return err
		}
		if err := p.API.ReadThrough(ctx, server, p.Plan.Stages[stage]); err != nil {
			return fmt.Errorf("%s: its kube-apiserver does not read everything: %w", name, err)
		}
		return nil
	})
}

// putBack undoes a step that the node took to have worked.
func (p *placer) putBack(ctx context.Context, name string, stage int, cause error) error {
	p.notef(name, "putting it back, since %v", cause)
	// A node that does not serve goes back whether or not it can be drained.
	if err := p.hook(ctx, "--before-node", p.BeforeNode, name, stage); err != nil {
		p.Warn(err.Error())
	}
	if err := p.change(ctx, name, node.Back, stage); err != nil {
		return fmt.Errorf("%w. Putting that node back did not finish (%w)", cause, err)
	}
	return p.wentBack(ctx, name, stage, cause)
}

// wentBack ends a step that has been undone for a cause, and says how that went.
func (p *placer) wentBack(ctx context.Context, name string, stage int, cause error) error {
	p.report.PutBack = name
	if err := p.endReturn(ctx, name, stage); err != nil {
		return fmt.Errorf("%w. That node has the files of stage %d again, but %w", cause, stage-1, err)
	}
	return fmt.Errorf("%w. That node is back at stage %d, and ready; mend the cause and run this again", cause, stage-1)
}

func (p *placer) endReturn(ctx context.Context, name string, stage int) error {
	if err := p.hook(ctx, "--after-node", p.AfterNode, name, stage); err != nil {
		return err
	}
	if err := p.awaitServing(ctx, name, stage-1); err != nil {
		return fmt.Errorf("it is not seen to serve (%w); run 'kmsctl doctor' there", err)
	}
	return p.change(ctx, name, node.Finish, stage)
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

// resume ends a step that an earlier run left, in the direction that it was going.
func (p *placer) resume(ctx context.Context, name string, step node.Step) error {
	if err := p.agree(fmt.Sprintf("The last run left %s in its step into stage %d. Go on from there?", name, step.Stage)); err != nil {
		return err
	}
	p.stage = step.Stage
	defer func() { p.stage = 0 }()
	if !step.GoesBack() {
		return p.step(ctx, name, step.Stage)
	}
	if step.Cause != "" {
		p.Warn(fmt.Sprintf("%s went back from stage %d by itself, since %s", name, step.Stage, step.Cause))
	}
	if err := p.change(ctx, name, node.Back, step.Stage); err != nil {
		return err
	}
	if err := p.endReturn(ctx, name, step.Stage); err != nil {
		return fmt.Errorf("%s has the files of stage %d again, but %w", name, step.Stage-1, err)
	}
	return nil
}

// rescue deals with an API that does not answer. A killed run may have left its
// only server restarting, or a reboot may have ended its step. It returns nil once the API answers.
func (p *placer) rescue(ctx context.Context, unreachable error) error {
	if len(p.Nodes) == 0 {
		return fmt.Errorf("%w. If an earlier run left a node half-way, give --exec and --nodes, so that its step can be ended", unreachable)
	}
	p.setNodes(p.Nodes)
	err := p.inspect(ctx, p.nodes...)
	i := slices.IndexFunc(p.states, func(s node.State) bool { return s.Step != nil })
	if i < 0 {
		return errors.Join(unreachable, err)
	}
	// There is no lock to be had, and none is needed: a node runs one step at a time, to its end.
	name, stage := p.nodes[i], p.states[i].Step.Stage
	if err := p.agree(fmt.Sprintf("The API does not answer, and %s is in its step into stage %d. End that step?", name, stage)); err != nil {
		return err
	}
	if err := p.change(ctx, name, node.Enter, stage); err != nil {
		return errors.Join(unreachable, err)
	}
	unreachable = p.await(ctx, p.Wait, name, "the API to answer", func() error { return p.API.Connect(ctx) })
	switch step := p.states[i].Step; {
	case unreachable == nil && step != nil && step.GoesBack():
		return p.wentBack(ctx, name, stage, fmt.Errorf("%s: %s", name, step.Cause))
	case unreachable == nil || ctx.Err() != nil || step == nil || step.GoesBack():
		return unreachable
	}
	return p.putBack(ctx, name, stage, unreachable)
}

// restartAll restarts the plugin and kube-apiserver of one node after another.
func (p *placer) restartAll(ctx context.Context) error {
	stage := p.last()
	for _, name := range p.nodes {
		if _, err := p.awaitAll(ctx, p.Wait); err != nil {
			return err
		}
		if err := p.hook(ctx, "--before-node", p.BeforeNode, name, stage); err != nil {
			return err
		}
		if err := p.lock.Renew(ctx); err != nil {
			return err
		}
		p.lock.Describe("restarting node " + name)
		if err := p.change(ctx, name, node.Restart, stage); err != nil {
			return fmt.Errorf("%w. No other node was restarted after it", err)
		}
		if err := p.hook(ctx, "--after-node", p.AfterNode, name, stage); err != nil {
			return err
		}
		if err := p.awaitServing(ctx, name, stage); err != nil {
			return fmt.Errorf("%w. No other node was restarted after it; run 'kmsctl doctor' there", err)
		}
		p.notef(name, "ready, and reads everything")
		p.report.Restarted = append(p.report.Restarted, name)
	}
	return nil
}
