// Package rollout takes a control plane through the stages of a plan.
//
// Each run finds the stage from the nodes' files, their processes and the API
// servers' metrics, so one may be killed anywhere. No node enters a stage until
// every API server is seen to run the one before, and the stage is proven to
// read all that etcd holds.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
)

// Rollout is one run. Options makes one from flags.
type Rollout struct {
	Plan *plan.Plan
	// Configs holds each stage's EncryptionConfiguration as the plan's folder has it, where it has one.
	Configs map[int][]byte
	// Pods holds each stage's plugin as an installer would bring it, where the plan's folder has all of that.
	Pods map[int][]plan.File
	API  API
	// Without a Transport the nodes cannot be reached, and Local stands in for
	// them where etcd or KMS is needed.
	Transport Transport
	Local     func(ctx context.Context, r node.Request) node.Answer
	// Nodes are the names for Transport. With none, the cluster says which there are.
	Nodes []string
	// Apply, if set, has an installer put a stage on every node.
	Apply func(ctx context.Context, stage int) error
	// Placed is a stage that the user says is on every node.
	Placed int
	// BeforeNode and AfterNode, if set, surround the change of each node. Either may be run twice.
	BeforeNode, AfterNode Hook

	Etcd       etcd.ServerOptions
	EtcdPrefix string
	// Wait is how long a node, or the API servers, may take to come right.
	Wait time.Duration

	DryRun, HaveBackup, KeepBackup, ClearHistory bool
	// Restart has each node restart its plugin and kube-apiserver at the end.
	Restart bool
	// Confirm returns nil if the user agrees to go on.
	Confirm func(question string) error
	// Offer asks what the user may decline. It says no if there is nobody to ask.
	Offer func(question string) bool
	// Note is given the progress, and Warn what does not stop the run, from any goroutine.
	Note, Warn func(string)

	lock   Lock
	report Report
	// record is the cluster's, if it is of this plan.
	record *Record
	// stage is the one that the nodes are being taken into, or 0.
	stage int
	// keyID is what every plugin was last seen to report, if they were asked.
	keyID string
	// samples are what the stages to come would write, on each node.
	samples []node.Sample
	// backups are the folders that each node was last seen to have.
	backups map[string][]string
	reached sync.Map // the nodes that have answered
	turn    int
}

// Hook is a command of the user's.
type Hook func(ctx context.Context, node string, stage int) error

// A driver is a way to get a stage onto the nodes, and to see that it is there.
type driver interface {
	// locate returns the last stage that is on every node, and whether any has begun the next.
	locate(ctx context.Context) (stage int, begun bool, err error)
	// enter takes every node from the stage before into this one.
	enter(ctx context.Context, stage int) error
	// untouched reports whether every node is known to run today's files.
	untouched() bool
}

// Run carries the plan out, from wherever the cluster is.
func (r *Rollout) Run(ctx context.Context) (Report, error) {
	r.report, r.backups = newReport(r), map[string][]string{}
	// A plan that changes nothing must still be held against every server.
	for i := 0; r.last() == 0 && i < len(r.Plan.Stages[0].Rules); i++ {
		r.Plan.Stages[0].Rules[i].Affected = true
	}
	err := r.run(ctx)
	if err != nil {
		r.report.Error = err.Error()
	}
	r.report.BackupsLeft = r.backupsLeft()
	return r.report, err
}

// PlacesFiles reports whether this run changes the nodes itself.
func (r *Rollout) PlacesFiles() bool {
	return r.Transport != nil && r.Apply == nil && !r.Plan.ReplacesNodes
}

func (r *Rollout) last() int { return len(r.Plan.Stages) - 1 }

func (r *Rollout) run(ctx context.Context) error {
	var d driver = installer{r}
	if r.PlacesFiles() {
		d = &placer{Rollout: r}
	} else if r.Restart {
		return errors.New("a restart needs a way to the nodes, and nodes that no installer owns")
	}
	if err := r.API.Connect(ctx); err != nil {
		if p, ok := d.(*placer); ok && !r.DryRun {
			err = p.rescue(ctx, err)
		}
		if err != nil {
			return err
		}
	}
	if !r.DryRun {
		var err error
		if r.lock, ctx, err = r.API.Lock(ctx); err != nil {
			return err
		}
		defer r.lock.Release()
	}
	err := r.advance(ctx, d)
	switch cause := context.Cause(ctx); {
	case err == nil:
		return nil
	case errors.Is(cause, context.Canceled):
		return errors.New("interrupted. A node that was changing finishes or goes back by itself; run the same command again to go on")
	case cause != nil:
		return cause
	case r.report.Began && r.last() > 0 && d.untouched():
		// Nothing is left to finish, so another plan may take this one's place.
		return errors.Join(err, r.tidy(ctx))
	}
	return err
}

func (r *Rollout) advance(ctx context.Context, d driver) error {
	if err := r.readRecord(ctx); err != nil {
		return err
	}
	at, begun, err := d.locate(ctx)
	if err != nil {
		return err
	}
	for stage := range at {
		r.report.Stages[stage].Done = true
	}
	if err := r.prepare(ctx, at, begun); err != nil || r.DryRun {
		return err
	}
	for stage := at; stage < r.last(); stage++ {
		if r.stage = stage; !begun {
			if err := r.settle(ctx, stage); err != nil {
				return err
			}
		}
		r.stage = stage + 1
		r.notef("", "%s", r.Plan.Stages[stage+1].Summary)
		if err := r.admit(ctx, stage+1); err != nil {
			return err
		}
		if err := d.enter(ctx, stage+1); err != nil {
			return err
		}
		r.report.Stages[stage].Done, begun = true, false
	}
	r.stage = r.last()
	if err := r.settle(ctx, r.last()); err != nil {
		return err
	}
	if p, ok := d.(*placer); ok && r.Restart {
		if err := p.restartAll(ctx); err != nil {
			return err
		}
	}
	return r.conclude(ctx)
}

// notef tells of progress, on a node if name is not empty.
func (r *Rollout) notef(name, format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if name != "" {
		line = name + ": " + line
	}
	if r.stage > 0 {
		line = fmt.Sprintf("stage %d/%d: %s", r.stage, r.last(), line)
	}
	r.Note(line)
}

func (r *Rollout) request(action node.Action, stage int) node.Request {
	request := node.Request{Action: action, Plan: r.Plan, Stage: stage, Wait: r.Wait, Etcd: r.Etcd, EtcdPrefix: r.EtcdPrefix}
	if r.Plan.ReplacesNodes || r.Transport == nil {
		request.Configs, request.Pods = map[int]string{}, r.Pods
		for stage, config := range r.Configs {
			if r.Transport != nil {
				config = plan.Redact(config)
			}
			request.Configs[stage] = string(config)
		}
	}
	return request
}
