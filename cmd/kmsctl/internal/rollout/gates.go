package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// prepare finds out all that it can before anything changes, asks, and takes the backup.
func (r *Rollout) prepare(ctx context.Context, at int, begun bool) error {
	if begun {
		r.notef("", "going on with stage %d of %d", at+1, r.last())
	} else if at > 0 {
		r.notef("", "every node has finished stage %d of %d", at, r.last())
	}
	if err := r.API.CheckAccess(ctx, r.Plan.Stages[r.last()]); err != nil {
		return err
	}
	if err := r.checkAhead(ctx, at, begun); err != nil || r.DryRun {
		return err
	}
	fresh := at == 0 && !begun && r.last() > 0
	if fresh && r.Transport == nil && !r.HaveBackup && !r.Offer("Have you saved an etcd snapshot, and today's configuration with it?") {
		return errors.New("save an etcd snapshot with today's configuration, and give --have-backup; with --exec or --node-image, rollout takes one itself")
	}
	if (r.last() > 0 || r.Restart) && !r.report.Began {
		if err := r.Confirm("Carry this out?"); err != nil {
			return err
		}
	}
	r.report.Began = true
	if !fresh || r.Transport == nil || r.HaveBackup {
		return nil
	}
	return r.backUp(ctx)
}

// checkAhead rehearses each stage to come on every node, and has one read etcd.
func (r *Rollout) checkAhead(ctx context.Context, at int, begun bool) error {
	names, err := r.names(ctx)
	switch {
	case err != nil:
		return err
	case at == r.last() && r.Restart:
		return r.proveEverywhere(ctx, names)
	case at == r.last():
		return nil
	case len(names) == 0:
		r.Warn("without --exec or --node-image, the keys are tried and the proofs made with this machine's AWS credentials, " +
			"and nothing checks that the nodes can use the keys; run 'kmsctl doctor --key' on each")
		names = []string{""}
	}
	r.notef("", "rehearsing the stages to come")
	answers, err := r.askAll(ctx, names, r.request(node.Rehearse, at))
	if err != nil {
		return fmt.Errorf("the rehearsal failed, so nothing was stopped: %w", err)
	}
	for i, answer := range answers {
		r.samples = append(r.samples, answer.Samples...)
		for _, caveat := range answer.Caveats {
			r.Warn(cmp.Or(names[i], thisMachine) + ": " + caveat)
		}
	}
	// A real run makes this proof before the stage. Locally it also stands in for a look at the
	// nodes' files: a plan that was made from an outdated configuration would drop providers.
	local := r.Transport == nil
	if (r.DryRun || local && at == 0) && !r.Plan.Stages[at].Rewrite {
		if err := r.examine(ctx, r.request(node.Prove, at+1)); err != nil {
			return fmt.Errorf("stage %d is not proven to read what etcd holds: %w", at+1, err)
		}
	} else if !local && !begun {
		// A server that restarts stays unready for one object that it cannot read.
		if err := r.examine(ctx, r.request(node.Read, at)); err != nil {
			return fmt.Errorf("etcd must be sound before a server restarts: %w", err)
		}
	}
	return nil
}

// proveEverywhere shows that each node would read everything after a restart, from which there is no way back.
func (r *Rollout) proveEverywhere(ctx context.Context, names []string) error {
	for _, name := range names {
		answer, err := r.ask(ctx, name, r.request(node.Prove, r.last()))
		if err = cmp.Or(err, obstacles(answer.Stored)); err != nil {
			return fmt.Errorf("nothing was restarted, since %s is not proven to read all of etcd with empty caches: %w", name, err)
		}
		r.notef(name, "proven: with empty caches, it reads the %s that its rules cover in etcd", terminal.Plural(answer.Stored.Objects, "object"))
	}
	return nil
}

func obstacles(found node.Stored) error {
	if len(found.Obstacles) == 0 {
		return nil
	}
	return errors.New(strings.Join(found.Obstacles, ". "))
}

// examine has a node open what etcd holds.
func (r *Rollout) examine(ctx context.Context, request node.Request) error {
	answer, err := r.askOne(ctx, request)
	return cmp.Or(err, obstacles(answer.Stored))
}

// settle does what follows once a stage is on every node.
func (r *Rollout) settle(ctx context.Context, stage int) error {
	s := r.Plan.Stages[stage]
	if err := r.tellKubeadm(ctx, s); err != nil {
		return err
	}
	if s.Rewrite {
		return r.rewrite(ctx, stage)
	}
	if stage == 0 && r.last() > 0 {
		return nil
	}
	return r.API.AwaitWriters(ctx, s, r.keyID)
}

// tellKubeadm keeps the next upgrade or join from undoing an edit of kube-apiserver's manifest.
func (r *Rollout) tellKubeadm(ctx context.Context, stage plan.Stage) error {
	for _, f := range stage.APIServer.Files {
		if f.Edit == nil || !f.Edit.Kubeadm || stage.Purpose == plan.Today {
			continue
		}
		found, err := r.API.EditKubeadm(ctx, func(current string) (string, error) {
			edited, err := f.Edit.ClusterConfiguration([]byte(current))
			if err != nil || plan.Same([]byte(edited), []byte(current)) {
				return "", err
			}
			return edited, nil
		})
		if err != nil {
			return fmt.Errorf("edit the ConfigMap kube-system/kubeadm-config: %w", err)
		}
		if !found {
			r.Warn("there is no ConfigMap kube-system/kubeadm-config; see that whatever writes kube-apiserver's manifest keeps its encryption flag and mounts")
		}
	}
	return nil
}

func (r *Rollout) rewrite(ctx context.Context, stage int) error {
	r.notef("", "rewriting objects, once every API server writes as planned")
	if err := r.lock.Renew(ctx); err != nil {
		return err
	}
	rewritten, err := r.API.Rewrite(ctx, r.Plan.Stages[stage], r.keyID)
	r.report.Rewritten += rewritten
	if err != nil {
		return fmt.Errorf("the rewrite did not finish: %w", err)
	}
	r.notef("", "rewrote %s", terminal.Plural(rewritten, "object"))
	return nil
}

// admit returns nil if nodes may enter a stage. Nothing in a plan waives any of it.
func (r *Rollout) admit(ctx context.Context, stage int) error {
	if err := r.checkNewWrites(ctx, stage); err != nil {
		return err
	}
	request := r.request(node.Prove, stage)
	if _, err := r.prove(ctx, request, stage-1, r.Plan.Stages[stage-1].Rewrite); err != nil {
		return fmt.Errorf("nothing more was changed, since stage %d is not proven to read all of etcd: %w", stage, err)
	}
	return r.saveRecord(ctx, stage)
}

// checkNewWrites has every running plugin read what the stage's will write, on any node.
func (r *Rollout) checkNewWrites(ctx context.Context, stage int) error {
	request := r.request(node.OpenSamples, stage-1)
	request.Samples = slices.DeleteFunc(slices.Clone(r.samples), func(s node.Sample) bool { return s.Stage != stage })
	names, err := r.names(ctx)
	if err != nil || len(request.Samples) == 0 {
		return err
	}
	if _, err := r.askAll(ctx, names, request); err != nil {
		return fmt.Errorf("a running plugin cannot read what stage %d would write: %w", stage, err)
	}
	return nil
}

// prove carries out a request for a proof, while the servers write as a stage
// has it. With rewritten, nothing of that stage's affected rules may be stale.
func (r *Rollout) prove(ctx context.Context, request node.Request, writing int, rewritten bool) (node.Stored, error) {
	if s := r.Plan.Stages[writing]; rewritten {
		request.Rewritten = &node.Rewritten{Stage: writing}
		for _, rule := range s.Rules {
			request.Rewritten.KeyID = cmp.Or(request.Rewritten.KeyID, wanted(s, rule, r.keyID).KeyID)
		}
	}
	answer, err := r.askOne(ctx, request)
	// A write may have been under way, or a run killed before its rewrite.
	if err == nil && answer.Stored.Stale {
		if err = r.rewrite(ctx, writing); err == nil {
			answer, err = r.askOne(ctx, request)
		}
	}
	found := answer.Stored
	switch {
	case err != nil && r.Transport == nil:
		return found, fmt.Errorf("%w. With --exec or --node-image, the proof is made on a node", err)
	case err != nil:
		return found, err
	case found.Stale:
		return found, fmt.Errorf("%w. No rewrite reaches an object that the API no longer serves; if that is the cause, delete its key with etcdctl", obstacles(found))
	case len(found.Obstacles) > 0:
		return found, obstacles(found)
	}
	for _, member := range found.Unread {
		r.Warn("the proof does not cover damage on the disk of etcd member " + member)
	}
	r.notef("", "proven: with empty caches, it reads the %s that its rules cover in etcd", terminal.Plural(found.Objects, "object"))
	return found, nil
}

// conclude proves the end state.
func (r *Rollout) conclude(ctx context.Context) error {
	request := r.request(node.Prove, r.last())
	request.Last = true
	proven, err := r.prove(ctx, request, r.last(), slices.ContainsFunc(r.Plan.Stages, func(s plan.Stage) bool { return s.Rewrite }))
	if err != nil {
		return fmt.Errorf("every node has the last stage, but etcd is not proven to fit it: %w", err)
	}
	if proven.Objects == 0 {
		return errors.New("every node has the last stage, but etcd holds no object under its rules, so nothing is proven; create a Secret and run this again")
	}
	r.report.Proven, r.report.RetiredKeys = proven.Objects, append(r.report.RetiredKeys, proven.Retired...)
	if err := r.tidy(ctx); err != nil {
		return fmt.Errorf("the change is made and proven, but %w; run this again", err)
	}
	const question = "Clear the plaintext from etcd's history? Each member pauses in turn, and watchers list again."
	if r.ClearHistory || r.Plan.FirstEncryption && r.Offer(question) {
		if err := r.lock.Renew(ctx); err != nil {
			return err
		}
		r.notef("", "clearing etcd's history")
		if _, err := r.askOne(ctx, r.request(node.ClearHistory, r.last())); err != nil {
			return fmt.Errorf("the change is made and proven, but etcd's history was not cleared: %w", err)
		}
		r.report.HistoryCleared = true
	}
	r.report.Complete = true
	return nil
}
