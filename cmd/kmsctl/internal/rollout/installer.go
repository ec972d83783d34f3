package rollout

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// An installer is the driver for which a command, or the user, changes the nodes.
// A command's success is no evidence: Cluster API replaces nodes long after kubectl
// has returned. So it goes by what the API shows and, if it can reach the nodes, by
// their EncryptionConfiguration.
type installer struct{ *Rollout }

// A witness is an API server, a plugin's mirror pod or a node's EncryptionConfiguration.
type witness struct {
	name string
	fits []bool // by stage
}

// A sighting is what the cluster showed at one time.
type sighting struct {
	servers, plugins, configs []witness
	running                   []Server
	// loaded says that every server is known to have read its node's configuration.
	loaded bool
}

// all reports whether every witness fits one of some stages, and names one that does not.
func (s sighting) all(some ...int) (odd string, fit bool) {
	for _, w := range slices.Concat(s.servers, s.plugins, s.configs) {
		if !slices.ContainsFunc(some, func(stage int) bool { return w.fits[stage] }) {
			return w.name, false
		}
	}
	return "", true
}

// left reports whether there is a witness for each server, and none fits a stage.
func (s sighting) left(witnesses []witness, stage int) bool {
	return len(witnesses) >= len(s.servers) && !slices.ContainsFunc(witnesses, func(w witness) bool { return w.fits[stage] })
}

// look fails unless every API server is read and ready.
func (d installer) look(ctx context.Context) (sighting, error) {
	var s sighting
	servers, err := d.API.Writers(ctx, d.Plan.Stages[d.last()], !d.DryRun)
	if err != nil {
		return s, err
	}
	s.running, s.loaded = servers, len(servers) > 0
	for _, server := range servers {
		if server.Unready != "" {
			return s, errors.New(server.Unready)
		}
		// Such a server fits every stage, and one at the last would be given the first.
		if !d.DryRun && slices.ContainsFunc(server.Writers, func(w cluster.Writer) bool { return w.Resource == "secrets" && !w.Proven() }) {
			return s, fmt.Errorf("%s does not show what it writes Secrets with; let this user create and delete the Secret kube-system/%s", server.Address, cluster.ProbeName)
		}
		s.servers = append(s.servers, d.witness("the API server "+server.Address, func(stage plan.Stage) bool { return d.serverFits(server, stage) }))
		// A hash that is no stage's says nothing, since an installer may lay the file out anew.
		config := witness{name: "the configuration that " + server.Address + " has loaded"}
		for _, stage := range d.Plan.Stages {
			config.fits = append(config.fits, d.hasLoaded(server, stage))
		}
		if known := slices.Contains(config.fits, true); known {
			s.configs = append(s.configs, config)
		} else {
			s.loaded = false
		}
	}
	if labelled, err := d.API.ControlPlane(ctx); err != nil {
		return s, err
	} else if len(labelled) > len(servers) {
		return s, fmt.Errorf("%d API servers answer, and the control plane has the Nodes %s", len(servers), strings.Join(labelled, ", "))
	}
	pods, err := d.API.Plugins(ctx)
	for _, pod := range pods {
		if shareSocket(pod.Flags, d.Plan.Stages[d.last()].Plugin.Args) {
			s.plugins = append(s.plugins, d.witness("the pod "+pod.Pod, func(stage plan.Stage) bool {
				return node.SameKeys(pod.Flags, stage.Plugin.Args) && (stage.Plugin.Revision == "" || stage.Plugin.Revision == pod.Annotations[plan.RevisionAnnotation])
			}))
		}
	}
	return s, err
}

// lookAtNodes adds what the nodes hold, if they can be reached.
func (d installer) lookAtNodes(ctx context.Context, s *sighting) error {
	names, err := d.names(ctx)
	if err != nil || len(names) == 0 {
		return err
	}
	var states []node.State
	s.loaded = true
	for _, name := range names {
		answer, err := d.ask(ctx, name, d.request(node.InspectConfig, 0))
		if err != nil {
			return err
		}
		state := answer.State
		d.backups[name] = state.Backups
		server, _ := serverOf(state, s.running) // match fails without one
		states, s.loaded = append(states, state), s.loaded && state.APIServer.IsCurrent(server.ConfigHash, server.Reloaded)
		s.configs = append(s.configs, witness{"the EncryptionConfiguration on " + name, state.ConfigFits})
	}
	return match(names, states, s.running)
}

func (d installer) witness(name string, fits func(plan.Stage) bool) witness {
	w := witness{name: name}
	for _, stage := range d.Plan.Stages {
		w.fits = append(w.fits, fits(stage))
	}
	return w
}

func shareSocket(a, b []string) bool {
	x, _ := config.Parse(a) // each holds what could be read
	y, _ := config.Parse(b)
	return slices.ContainsFunc(x.Keys, func(k config.Key) bool {
		return slices.ContainsFunc(y.Keys, func(l config.Key) bool { return k.Socket == l.Socket })
	})
}

// hasLoaded reports whether a server gives the hash of a stage's EncryptionConfiguration.
func (d installer) hasLoaded(server Server, stage plan.Stage) bool {
	for i, config := range d.Configs {
		if d.Plan.Stages[i].Config == stage.Config && strings.HasSuffix(server.ConfigHash, fmt.Sprintf("%x", sha256.Sum256(config))) {
			return true
		}
	}
	return false
}

// serverFits reports whether nothing that a server shows contradicts a stage.
func (d installer) serverFits(server Server, stage plan.Stage) bool {
	names := map[string]bool{}
	for _, rule := range stage.Rules {
		for _, p := range rule.Providers {
			if p.Kind == encconfig.KMSv2 {
				names[p.Name] = true
				if _, knows := server.KeyIDHashes[p.Name]; !knows {
					return false
				}
			}
		}
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(server.KeyIDHashes)), func(name string) bool { return !names[name] }) {
		return false
	}
	for _, w := range server.Writers {
		i := stage.SummarizedRules().Writing(encconfig.ParseResource(w.Resource), d.Plan.Release())
		if i < 0 || !w.Proven() {
			continue
		}
		want := wanted(stage, stage.Rules[i], "")
		if w.Provider != want.Provider || want.KeyID != "" && w.KeyIDHash != cluster.Hash(want.KeyID) {
			return false
		}
	}
	return true
}

// shows reports whether a sighting is evidence that every node has a stage, and not the one before.
func (d installer) shows(s sighting, stage int) bool {
	if _, fit := s.all(stage); !fit {
		return false
	}
	now, before := d.Plan.Stages[stage], d.Plan.Stages[stage-1]
	samePlugin := now.Plugin.Restart == plan.Unchanged && slices.Equal(now.Plugin.Args, before.Plugin.Args) && now.Plugin.Revision == before.Plugin.Revision
	sameProviders := slices.EqualFunc(now.SummarizedRules(), before.SummarizedRules(), func(a, b encconfig.Rule) bool {
		return slices.EqualFunc(a.Providers, b.Providers, encconfig.Provider.Same)
	})
	// A machine that Cluster API rebuilt has all of a stage, but kops keeps the configuration apart.
	rebuilt := d.Plan.Target == render.ClusterAPI && s.left(s.plugins, stage-1)
	if (samePlugin || s.left(s.plugins, stage-1)) && (sameProviders || s.loaded || s.left(s.servers, stage-1) || rebuilt) {
		if d.report.Unconfirmed == stage {
			d.report.Unconfirmed = 0
		}
		return true
	}
	if stage > d.Placed || d.disproves(s, stage) != nil {
		return false
	}
	if stage == d.last() {
		d.report.Unconfirmed = stage
	}
	return true
}

// disproves says why the user's word that a stage is in place cannot be true, if the cluster's record shows that.
func (d installer) disproves(s sighting, stage int) error {
	switch {
	case d.record == nil || d.record.Stage > stage:
		return nil
	case d.record.Stage < stage:
		return fmt.Errorf("stage %d has not been asked for yet", stage)
	case s.loaded || d.Plan.Stages[stage].Config == d.Plan.Stages[stage-1].Config:
		return nil
	}
	for _, server := range s.running {
		if slices.ContainsFunc(d.record.Before, func(l Load) bool { return l.isOf(server) }) {
			return fmt.Errorf("the API server %s has neither restarted nor reloaded since stage %d was asked for, so it does not have it", server.Address, stage)
		}
	}
	return nil
}

// An installer may have begun a stage that does not show yet.
func (installer) untouched() bool { return false }

func (d installer) locate(ctx context.Context) (at int, begun bool, err error) {
	var s sighting
	if err := d.await(ctx, d.Wait, "", "every API server to be ready", func() (err error) { s, err = d.look(ctx); return err }); err != nil {
		return 0, false, err
	}
	if err := d.lookAtNodes(ctx, &s); err != nil {
		return 0, false, err
	}
	var odd string
	for next := 1; next <= d.last(); next++ {
		name, fit := s.all(next-1, next)
		if fit && !d.shows(s, next) {
			_, untouched := s.all(next - 1)
			return next - 1, !untouched, nil
		}
		if odd == "" {
			odd = name
		}
	}
	if name, fit := s.all(d.last()); !fit {
		return 0, false, fmt.Errorf("the cluster is at no stage of the plan, nor between two that follow each other: see %s and 'kmsctl status', "+
			"and plan from the cluster's present files", cmp.Or(odd, name))
	}
	return d.last(), false, nil
}

// A PendingError says that the user must put a stage in place.
type PendingError struct {
	Stage int
	// Unseen says that nothing contradicts the stage, but that nothing shows it either.
	Unseen bool
}

func (e PendingError) Error() string {
	text := fmt.Sprintf("put the folder stage-%d in place as the plan's STEPS.md says, one node at a time, and run this again", e.Stage)
	if e.Unseen {
		text += fmt.Sprintf(". The API does not show whether the nodes have this stage, so add --placed=%d once each has it and has restarted", e.Stage)
	}
	return text
}

func (d installer) enter(ctx context.Context, stage int) error {
	d.lock.Describe(fmt.Sprintf("stage %d of %d", stage, d.last()))
	if d.Apply != nil {
		if err := d.lock.Renew(ctx); err != nil {
			return err
		}
		if err := d.Apply(ctx, stage); err != nil {
			return fmt.Errorf("--apply failed in stage %d: %w; mend that and run this again", stage, err)
		}
		d.notef("", "applied")
	}
	var unseen bool
	check := func() error {
		unseen = false
		s, err := d.look(ctx)
		// Each look at the nodes is a login, so the API comes first.
		if _, fit := s.all(stage); err == nil && fit {
			err = d.lookAtNodes(ctx, &s)
		}
		if err != nil || d.shows(s, stage) {
			return err
		}
		var odd string
		if odd, unseen = s.all(stage); !unseen {
			return fmt.Errorf("%s does not have stage %d", odd, stage)
		}
		if err := d.disproves(s, stage); err != nil {
			unseen = false
			return err
		}
		if d.Plan.ReplacesNodes && s.left(s.plugins, stage-1) {
			return hopeless{fmt.Errorf("every node is new, but nothing shows that it has the EncryptionConfiguration of stage %d", stage)}
		}
		return fmt.Errorf("nothing shows that every node has stage %d", stage)
	}
	if d.Apply == nil {
		if err := check(); err != nil {
			d.notef("", "%v", err)
			return PendingError{stage, unseen}
		}
	} else if err := d.await(ctx, d.Wait, "", "every node to show the stage", check); err != nil && unseen {
		return fmt.Errorf("%w; once each has it and has restarted, run this again with --placed=%d", err, stage)
	} else if err != nil {
		return fmt.Errorf("%w after %s; run this again, with a longer --wait if the installer is still at work", err, d.Wait)
	}
	return d.readEverywhere(ctx, stage)
}

func (d installer) readEverywhere(ctx context.Context, stage int) error {
	return d.await(ctx, briefly, "", "every API server to read everything", func() error {
		servers, err := d.API.Servers(ctx)
		for _, server := range servers {
			if err := d.API.ReadThrough(ctx, server, d.Plan.Stages[stage]); err != nil {
				return fmt.Errorf("%s does not read everything: %w; apply the stage before again", server.Address, err)
			}
		}
		return err
	})
}
