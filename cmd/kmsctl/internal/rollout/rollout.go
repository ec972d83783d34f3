// Package rollout takes a control plane through the stages of a plan.
//
// It remembers nothing between runs. Each finds the stage from the nodes' files,
// their processes and the API servers' metrics, so one may be killed anywhere.
// No node enters a stage until every API server is seen to run the one before.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
)

// Rollout is one run.
type Rollout struct {
	Plan *plan.Plan
	API  API
	// Call carries out a request on a node. Without it the nodes cannot be
	// reached, and Local stands in for them where etcd is needed.
	Call  func(ctx context.Context, name string, r node.Request) (node.Answer, error)
	Local func(ctx context.Context, r node.Request) node.Answer
	// Nodes are the names for Call. With none, the cluster says which there are.
	Nodes []string
	// Apply, if set, has an installer put a stage on every node.
	Apply func(ctx context.Context, stage int) error
	// Placed is a stage that the user says is on every node.
	Placed int

	Etcd       etcd.ServerOptions
	EtcdPrefix string
	// Wait is how long a node, or the API servers, may take to come right.
	Wait time.Duration

	DryRun, HaveBackup, ClearHistory bool
	// Confirm returns nil if the user agrees to go on.
	Confirm func(question string) error
	// Offer asks what the user may decline. It says no if there is nobody to ask.
	Offer func(question string) bool
	// Note is given the progress, and Warn what does not stop the run.
	Note, Warn func(string)

	lock   Lock
	report Report
	// keyID is what every plugin was last seen to report, if they were asked.
	keyID string
}

// Report is what a run did. Its JSON names are a promise.
type Report struct {
	// Complete says that every server runs the last stage, and that etcd was proven to fit it.
	Complete bool          `json:"complete"`
	DryRun   bool          `json:"dryRun"`
	Changes  []string      `json:"changes"`
	Stages   []StageReport `json:"stages"`
	// Backup is NODE:FOLDER, if this run took one.
	Backup string `json:"backup,omitempty"`
	// Rewritten counts the objects that this run rewrote, and Proven those that it opened at the end.
	Rewritten int `json:"rewritten"`
	Proven    int `json:"proven"`
	// LocalProof says that the proofs used this machine's credentials, and not a node's.
	LocalProof     bool              `json:"localProof"`
	HistoryCleared bool              `json:"historyCleared"`
	RetiredKeys    []node.RetiredKey `json:"retiredKeys"`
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

// A driver is a way to get a stage onto the nodes, and to see that it is there.
type driver interface {
	// locate returns the last stage that is on every node, and whether any has begun the next.
	locate(ctx context.Context) (stage int, begun bool, err error)
	// enter takes every node from the stage before into this one.
	enter(ctx context.Context, stage int) error
}

// Run carries the plan out, from wherever the cluster is.
func (r *Rollout) Run(ctx context.Context) (Report, error) {
	r.report = Report{DryRun: r.DryRun, LocalProof: r.Call == nil, Changes: append([]string{}, r.Plan.Changes...), Stages: []StageReport{}, RetiredKeys: []node.RetiredKey{}}
	for i, stage := range r.Plan.Stages[1:] {
		r.report.Stages = append(r.report.Stages, StageReport{Stage: i + 1, Purpose: stage.Purpose, Nodes: []string{}})
	}
	// A plan that changes nothing must still be held against every server.
	for i := 0; r.last() == 0 && i < len(r.Plan.Stages[0].Rules); i++ {
		r.Plan.Stages[0].Rules[i].Affected = true
	}
	err := r.run(ctx)
	if err != nil {
		r.report.Error = err.Error()
	}
	return r.report, err
}

// PlacesFiles reports whether this run changes the nodes itself.
func (r *Rollout) PlacesFiles() bool { return r.Call != nil && r.Apply == nil && !r.Plan.ReplacesNodes }

func (r *Rollout) last() int { return len(r.Plan.Stages) - 1 }

func (r *Rollout) run(ctx context.Context) error {
	var d driver = installer{r}
	if r.PlacesFiles() {
		d = &placer{Rollout: r}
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
	if err != nil && ctx.Err() != nil {
		if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
			return cause
		}
		return errors.New("interrupted; run the same command again to go on")
	}
	return err
}

func (r *Rollout) advance(ctx context.Context, d driver) error {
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
		if !begun {
			if err := r.settle(ctx, stage); err != nil {
				return err
			}
		}
		r.notef(stage+1, "%s", r.Plan.Stages[stage+1].Summary)
		if err := r.admit(ctx, stage+1); err != nil {
			return err
		}
		if err := d.enter(ctx, stage+1); err != nil {
			return err
		}
		r.report.Stages[stage].Done, begun = true, false
	}
	if err := r.settle(ctx, r.last()); err != nil {
		return err
	}
	return r.conclude(ctx)
}

func (r *Rollout) notef(stage int, format string, args ...any) {
	r.Note(fmt.Sprintf("stage %d/%d: ", stage, r.last()) + fmt.Sprintf(format, args...))
}

func (r *Rollout) request(action node.Action, stage int) node.Request {
	request := node.Request{Action: action, Plan: r.Plan, Stage: stage, Etcd: r.Etcd, EtcdPrefix: r.EtcdPrefix}
	if r.lock != nil {
		request.LockHolder = r.lock.Holder()
	}
	return request
}

const thisMachine = "this machine"

// A refusal is a node's own answer, as opposed to a failure to reach it.
type refusal struct{ error }

// ask carries out a request on a node or, for the name "", on this machine.
func (r *Rollout) ask(ctx context.Context, name string, request node.Request) (a node.Answer, err error) {
	if name == "" {
		a, name = r.Local(ctx, request), thisMachine
	} else if a, err = r.Call(ctx, name, request); err != nil {
		return a, fmt.Errorf("%s: %w", name, err)
	}
	if a.Error != "" {
		return a, refusal{fmt.Errorf("%s: %s", name, a.Error)}
	}
	return a, nil
}

// names returns the nodes, or none if they cannot be reached. An installer may have replaced them.
func (r *Rollout) names(ctx context.Context) ([]string, error) {
	if r.Call == nil || len(r.Nodes) > 0 {
		return r.Nodes, nil
	}
	names, err := r.API.ControlPlane(ctx)
	if err == nil && len(names) == 0 {
		err = errors.New("no Node is labelled as the control plane's; give --nodes")
	}
	return names, err
}

// askOne carries out a request that any node can, or else this machine.
func (r *Rollout) askOne(ctx context.Context, request node.Request) (node.Answer, error) {
	names, err := r.names(ctx)
	if err != nil {
		return node.Answer{}, err
	}
	return r.ask(ctx, append(names, "")[0], request)
}

const (
	pollInterval = time.Second
	// briefly is the patience for what should already be so.
	briefly = 10 * time.Second
)

// hopeless marks an error that waiting will not mend.
type hopeless struct{ error }

func (h hopeless) Unwrap() error { return h.error }

// await repeats check until it passes, and otherwise returns its last error.
func (r *Rollout) await(ctx context.Context, limit time.Duration, check func() error) error {
	began, told := time.Now(), time.Now()
	for {
		err := check()
		if err == nil || errors.As(err, new(hopeless)) || time.Since(began) >= min(limit, r.Wait) {
			return err
		}
		if time.Since(told) >= 3*briefly {
			told = time.Now()
			r.Note("waiting: " + err.Error())
		}
		// Each look costs every API server a scrape of its metrics.
		select {
		case <-time.After(min(pollInterval+time.Since(began)/20, briefly)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
