package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
)

// Each question to a node is a login, so the API is what is polled. What a node
// said stands for trustedFor while the API agrees, and otherwise for askAgainAfter.
const trustedFor, askAgainAfter = 5 * time.Minute, 45 * time.Second

// A placer is the driver that changes the nodes' files itself.
type placer struct {
	*Rollout
	nodes []string
	// states are what each of the nodes last said, and asked is when.
	states []node.State
	asked  []time.Time
}

// learn keeps what a node has said of itself.
func (p *placer) learn(name string, s node.State) {
	i := slices.Index(p.nodes, name)
	p.states[i], p.asked[i], p.backups[name] = s, time.Now(), s.Backups
}

// refresh asks those of some nodes again whose last word is older than age.
func (p *placer) refresh(ctx context.Context, names []string, age time.Duration) error {
	isFresh := func(name string) bool { return time.Since(p.asked[slices.Index(p.nodes, name)]) < age }
	return p.inspect(ctx, slices.DeleteFunc(slices.Clone(names), isFresh)...)
}

func (p *placer) stateOf(name string) node.State { return p.states[slices.Index(p.nodes, name)] }

// inspect asks some nodes where they stand. It has already waited for one that cannot be reached.
func (p *placer) inspect(ctx context.Context, names ...string) error {
	answers, err := p.askAll(ctx, names, p.request(node.Inspect, 0))
	if err != nil {
		return hopeless{err}
	}
	for i, name := range names {
		p.learn(name, answers[i].State)
	}
	return nil
}

func (p *placer) setNodes(names []string) {
	p.nodes, p.states, p.asked = names, make([]node.State, len(names)), make([]time.Time, len(names))
}

// finished returns the last stage that every node has finished.
func (p *placer) finished() (int, error) {
	behind := 0
	for i, s := range p.states {
		if s.Stage < p.states[behind].Stage {
			behind = i
		}
	}
	at := p.states[behind].Stage
	for i, s := range p.states {
		if s.Stage > at+1 || s.Stage > at && s.Mixed {
			return 0, hopeless{fmt.Errorf("%s has the files of stage %d, and %s has gone beyond stage %d, so one may not read what the other writes; "+
				"stop kube-apiserver on the first, and give it the other's files", p.nodes[behind], at, p.nodes[i], at+1)}
		}
	}
	return at, nil
}

func (p *placer) untouched() bool {
	return len(p.asked) > 0 && !slices.ContainsFunc(p.asked, time.Time.IsZero) && !slices.ContainsFunc(p.states, func(s node.State) bool { return s.Stage > 0 || s.Mixed })
}

func (p *placer) locate(ctx context.Context) (at int, begun bool, err error) {
	names, err := p.names(ctx)
	if err != nil {
		return 0, false, err
	}
	p.setNodes(names)
	if err := p.inspect(ctx, names...); err != nil {
		return 0, false, err
	}
	if _, err := p.finished(); err != nil {
		return 0, false, err
	}
	// A node that a killed run left half-way may be down, and comes before all else.
	for _, name := range names {
		step := p.stateOf(name).Step
		if step == nil {
			continue
		}
		if p.DryRun {
			return 0, false, fmt.Errorf("%s is half-way into stage %d; without --dry-run, that is taken up first", name, step.Stage)
		}
		if err := p.resume(ctx, name, *step); err != nil {
			return 0, false, err
		}
	}
	if err := p.checkCount(ctx); err != nil {
		return 0, false, err
	}
	if at, err = p.awaitAll(ctx, briefly); err != nil {
		return 0, false, err
	}
	return at, slices.ContainsFunc(p.states, func(s node.State) bool { return s.Stage > at }), nil
}

// checkCount finds a node that was left out while its API server is down.
func (p *placer) checkCount(ctx context.Context) error {
	labelled, err := p.API.ControlPlane(ctx)
	if err == nil && len(labelled) > len(p.nodes) {
		err = fmt.Errorf("--nodes names %d, and the control plane has the Nodes %s; one that is left out could not read what the others write, "+
			"so name each, or delete a Node that is gone for good", len(p.nodes), strings.Join(labelled, ", "))
	}
	return err
}

// awaitNodes is await, for a check of what some nodes have said. It asks them
// again if that grows old, and once before it gives up.
func (p *placer) awaitNodes(ctx context.Context, limit time.Duration, names []string, what string, check func() error) error {
	name := ""
	if len(names) == 1 {
		name = names[0]
	}
	age := trustedFor
	err := p.await(ctx, limit, name, what, func() error {
		if err := p.refresh(ctx, names, age); err != nil {
			return err
		}
		age = askAgainAfter
		return check()
	})
	if err == nil || errors.As(err, new(hopeless)) || ctx.Err() != nil {
		return err
	}
	if err := p.inspect(ctx, names...); err != nil {
		return err
	}
	return check()
}

// awaitAll waits until the API servers are exactly those of the nodes, and each
// is ready and runs its node's files. It returns the stage that all have finished.
func (p *placer) awaitAll(ctx context.Context, limit time.Duration) (at int, err error) {
	err = p.awaitNodes(ctx, limit, p.nodes, "every API server to be ready", func() error {
		if at, err = p.finished(); err != nil {
			return err
		}
		servers, gap := p.API.Servers(ctx)
		for i, s := range p.states {
			if s.Step != nil {
				return hopeless{fmt.Errorf("%s is half-way into stage %d, which this run did not begin", p.nodes[i], s.Step.Stage)}
			}
			if _, err := serving(p.nodes[i], s, servers, gap); err != nil {
				return err
			}
		}
		return cmp.Or(match(p.nodes, p.states, servers), gap)
	})
	p.keyID = p.states[0].KeyID
	if slices.ContainsFunc(p.states, func(s node.State) bool { return s.KeyID != p.keyID }) {
		p.keyID = ""
	}
	return at, err
}

// match fails unless each node has an API server of its own, and each server a node.
func match(names []string, states []node.State, servers []Server) error {
	owners := map[string]string{}
	for i, s := range states {
		server, found := serverOf(s, servers)
		if !found {
			return fmt.Errorf("%s: %s", names[i], stranger)
		}
		if other := owners[server.Address]; other != "" {
			return fmt.Errorf("%s and %s are one machine; check --nodes and --exec", other, names[i])
		}
		owners[server.Address] = names[i]
	}
	for _, server := range servers {
		if owners[server.Address] == "" {
			return fmt.Errorf("the API server %s is on none of the nodes, and could not read what they would write; add its node to --nodes", server.Address)
		}
	}
	return nil
}

const stranger = "its kube-apiserver is not among those of the kubeconfig's cluster; check --kubeconfig and --context, and name each server with --servers"

// serverOf returns a node's API server. Processes are told apart by the
// hundredth of a second in which they started.
func serverOf(s node.State, servers []Server) (Server, bool) {
	i := slices.IndexFunc(servers, func(server Server) bool { return math.Abs(server.Started-s.APIServer.ID) < 0.005 })
	if i < 0 {
		return Server{}, false
	}
	return servers[i], true
}

// serving fails unless a node's plugin and API server run its files, and are ready.
func serving(name string, s node.State, servers []Server, gap error) (Server, error) {
	server, found := serverOf(s, servers)
	current := s.APIServer.IsCurrent(server.ConfigHash, server.Reloaded)
	var problem string
	switch {
	case s.Problem != "":
		problem = s.Problem
	case !found && gap != nil:
		problem = "its kube-apiserver does not answer: " + gap.Error()
	case !found:
		problem = stranger
	case !current && s.Step == nil:
		problem = "the EncryptionConfiguration was saved after kube-apiserver read it; restart kube-apiserver, so that it is known to run that file"
	case !current:
		problem = "kube-apiserver has not taken up the files that are in place"
	default:
		problem = server.Unready
	}
	if problem != "" {
		return server, fmt.Errorf("%s: %s", name, problem)
	}
	return server, nil
}

func (p *placer) enter(ctx context.Context, stage int) error {
	// A rewrite and a proof take time, in which something else may have changed a node.
	if err := p.refresh(ctx, p.nodes, briefly); err != nil {
		return err
	}
	for {
		// Something else may have changed a node since its step, so all are asked before the stage counts.
		done := !slices.ContainsFunc(p.states, func(s node.State) bool { return s.Stage < stage })
		if done {
			if err := p.refresh(ctx, p.nodes, pollInterval); err != nil {
				return err
			}
		}
		// Every other server must carry the load, and be seen to read what this one will write.
		at, err := p.awaitAll(ctx, p.Wait)
		switch {
		case err != nil:
			return err
		case at == stage:
			return nil
		case at != stage-1:
			return fmt.Errorf("something has given a node the files of stage %d; stop whatever manages them", at)
		}
		name := p.nodes[slices.IndexFunc(p.states, func(s node.State) bool { return s.Stage == at })]
		if slices.Contains(p.report.Stages[stage-1].Nodes, name) {
			return fmt.Errorf("something has put the old files back on %s; stop whatever manages them", name)
		}
		if err := p.hook(ctx, "--before-node", p.BeforeNode, name, stage); err != nil {
			return err
		}
		if err := p.step(ctx, name, stage); err != nil {
			return err
		}
	}
}
