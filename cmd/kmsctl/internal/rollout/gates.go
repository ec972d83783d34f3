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
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// prepare finds out all that it can before anything changes, asks, and takes the backup.
func (r *Rollout) prepare(ctx context.Context, at int, begun bool) error {
	if at > 0 || begun {
		r.Note(fmt.Sprintf("every node has finished stage %d of %d", at, r.last()))
	}
	if err := r.API.CheckAccess(ctx, r.Plan.Stages[r.last()]); err != nil {
		return err
	}
	if err := r.checkAhead(ctx, at); err != nil || r.DryRun {
		return err
	}
	fresh := at == 0 && !begun && r.last() > 0
	if fresh && r.Call == nil && !r.HaveBackup && !r.Offer("Have you saved an etcd snapshot, and today's configuration with it?") {
		return errors.New("save an etcd snapshot with today's configuration, and give --have-backup; with --exec, rollout takes one itself")
	}
	if r.last() > 0 && !r.report.Began {
		if err := r.Confirm("Carry this out?"); err != nil {
			return err
		}
	}
	r.report.Began = true
	if !fresh || r.Call == nil || r.HaveBackup {
		return nil
	}
	names, err := r.names(ctx)
	if err != nil {
		return err
	}
	answer, err := r.ask(ctx, names[0], r.request(node.Backup, 0))
	if err != nil {
		return fmt.Errorf("no backup was taken: %w; mend that, or take one yourself and give --have-backup", err)
	}
	r.report.Backup = names[0] + ":" + answer.Backup
	r.Note("saved etcd and today's configuration in " + r.report.Backup)
	if r.Apply != nil || r.Plan.ReplacesNodes {
		r.Warn("the backup is lost when its node is replaced; copy it elsewhere now")
	}
	return nil
}

// checkAhead has every node use the key of each stage to come, and one read etcd as it is.
func (r *Rollout) checkAhead(ctx context.Context, at int) error {
	names, err := r.names(ctx)
	if err != nil || at == r.last() {
		return err
	}
	if len(names) == 0 {
		return r.checkAheadLocally(ctx, at)
	}
	for i := 0; r.PlacesFiles() && i < len(names); i++ {
		if _, err := r.ask(ctx, names[i], r.request(node.TryFiles, at)); err != nil {
			return err
		}
	}
	for stage := at + 1; stage <= r.last(); stage++ {
		plugin, before := r.Plan.Stages[stage].Plugin, r.Plan.Stages[stage-1].Plugin
		if stage > at+1 && plugin.Restart == plan.Unchanged && slices.Equal(plugin.Args, before.Args) {
			continue
		}
		for _, name := range names {
			answer, err := r.ask(ctx, name, r.request(node.TryKey, stage))
			if err != nil {
				return fmt.Errorf("the plugin of stage %d could not use its key on %w. The plan's folder has the IAM policy that the nodes need", stage, err)
			}
			for _, caveat := range answer.Sample.Caveats {
				r.Warn(name + ": " + caveat)
			}
		}
	}
	r.Note("every node can use the plan's keys")
	// A server that restarts stays unready for one object that it cannot read.
	if err := r.examine(ctx, names[0], node.Read, at); err != nil {
		return fmt.Errorf("etcd must be sound before a server restarts: %w", err)
	}
	return nil
}

// checkAheadLocally stands in for a look at the nodes' files. A plan that was made
// from an outdated configuration would drop providers in its first stage.
func (r *Rollout) checkAheadLocally(ctx context.Context, at int) error {
	r.Warn("without --exec, the proofs use this machine's AWS credentials, and nothing checks that the nodes can use the keys; " +
		"run 'kmsctl doctor --key' on each")
	if at > 0 || r.Plan.Stages[1].Prove { // admit proves such a stage, after any rewrite
		return nil
	}
	if err := r.examine(ctx, "", node.Prove, 1); err != nil {
		return fmt.Errorf("stage 1 is not proven to read what etcd holds: %w. Plan from the cluster's present files; with --exec, the proofs are made on a node", err)
	}
	return nil
}

// examine has a node open what etcd holds.
func (r *Rollout) examine(ctx context.Context, name string, action node.Action, stage int) error {
	answer, err := r.ask(ctx, name, r.request(action, stage))
	if err == nil && len(answer.Stored.Obstacles) > 0 {
		err = fmt.Errorf("%s: %s", cmp.Or(name, thisMachine), strings.Join(answer.Stored.Obstacles, ". "))
	}
	return err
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
			if err != nil || plan.Digest([]byte(edited)) == plan.Digest([]byte(current)) {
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
	r.notef(stage, "rewriting objects, once every API server writes as planned")
	if err := r.lock.Renew(ctx); err != nil {
		return err
	}
	rewritten, err := r.API.Rewrite(ctx, r.Plan.Stages[stage], r.keyID)
	r.report.Rewritten += rewritten
	if err != nil {
		return fmt.Errorf("the rewrite did not finish: %w", err)
	}
	r.notef(stage, "rewrote %s", terminal.Plural(rewritten, "object"))
	return nil
}

// admit returns nil if nodes may enter a stage.
func (r *Rollout) admit(ctx context.Context, stage int) error {
	if err := r.checkNewWrites(ctx, stage); err != nil {
		return err
	}
	if !r.Plan.Stages[stage].Prove {
		return nil
	}
	if _, err := r.prove(ctx, r.request(node.Prove, stage), stage-1); err != nil {
		return fmt.Errorf("nothing more was dropped, since stage %d is not proven to read all of etcd: %w", stage, err)
	}
	return nil
}

// checkNewWrites has every running plugin read what the stage's will write.
func (r *Rollout) checkNewWrites(ctx context.Context, stage int) error {
	next, now := r.Plan.Stages[stage], r.Plan.Stages[stage-1]
	throughKMS := func(rule plan.Rule) bool { return stored.Provider(rule.Providers[0].Kind).IsKMS() }
	if next.Purpose != plan.Write || len(now.Plugin.Args) == 0 || !slices.ContainsFunc(next.Rules, throughKMS) {
		return nil
	}
	names, err := r.names(ctx)
	if err != nil || len(names) == 0 {
		return err
	}
	written, err := r.ask(ctx, names[0], r.request(node.TryKey, stage))
	if err != nil {
		return err
	}
	request := r.request(node.OpenSample, stage-1)
	request.Sample = written.Sample
	for _, name := range names {
		if _, err := r.ask(ctx, name, request); err != nil {
			return fmt.Errorf("a running plugin cannot read what stage %d would write: %w", stage, err)
		}
	}
	return nil
}

// prove carries out a request for a proof, while the servers write as a stage has it.
func (r *Rollout) prove(ctx context.Context, request node.Request, writing int) (node.Stored, error) {
	request.Rewritten = slices.ContainsFunc(r.Plan.Stages[:writing+1], func(s plan.Stage) bool { return s.Rewrite })
	for _, rule := range r.Plan.Stages[writing].Rules {
		request.KeyID = cmp.Or(request.KeyID, wanted(r.Plan.Stages[writing], rule, r.keyID).KeyID)
	}
	answer, err := r.askOne(ctx, request)
	// A write may have been under way, or a run killed before its rewrite.
	if err == nil && answer.Stored.Stale {
		if err = r.rewrite(ctx, writing); err == nil {
			answer, err = r.askOne(ctx, request)
		}
	}
	switch {
	case err != nil && r.Call == nil:
		return answer.Stored, fmt.Errorf("%w. With --exec, the proof is made on a node", err)
	case err != nil:
		return answer.Stored, err
	case answer.Stored.Stale:
		return answer.Stored, fmt.Errorf("%s. No rewrite reaches an object that the API no longer serves; if that is the cause, delete its key with etcdctl", strings.Join(answer.Stored.Obstacles, ". "))
	case len(answer.Stored.Obstacles) > 0:
		return answer.Stored, errors.New(strings.Join(answer.Stored.Obstacles, ". "))
	}
	for _, member := range answer.Stored.Unread {
		r.Warn("the proof does not cover damage on the disk of etcd member " + member)
	}
	r.notef(request.Stage, "proven: with empty caches, it reads the %s that its rules cover in etcd", terminal.Plural(answer.Stored.Objects, "object"))
	return answer.Stored, nil
}

// conclude proves the end state.
func (r *Rollout) conclude(ctx context.Context) error {
	request := r.request(node.Prove, r.last())
	request.Last = true
	proven, err := r.prove(ctx, request, r.last())
	if err != nil {
		return fmt.Errorf("every node has the last stage, but etcd is not proven to fit it: %w", err)
	}
	if proven.Objects == 0 {
		return errors.New("every node has the last stage, but etcd holds no object under its rules, so nothing is proven; create a Secret and run this again")
	}
	r.report.Proven, r.report.RetiredKeys = proven.Objects, append(r.report.RetiredKeys, proven.Retired...)
	const question = "Clear the plaintext from etcd's history? Each member pauses in turn, and watchers list again."
	if r.ClearHistory || r.Plan.FirstEncryption && r.Offer(question) {
		if err := r.lock.Renew(ctx); err != nil {
			return err
		}
		if _, err := r.askOne(ctx, r.request(node.ClearHistory, r.last())); err != nil {
			return fmt.Errorf("the change is made and proven, but etcd's history was not cleared: %w", err)
		}
		r.report.HistoryCleared = true
	}
	r.report.Complete = true
	return nil
}
