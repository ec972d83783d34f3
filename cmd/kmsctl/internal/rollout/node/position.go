package node

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

const (
	stateDir = "/var/lib/kmsctl"
	// journalPath exists only during a step.
	journalPath = stateDir + "/rollout-step.json"
)

// A journal holds a step's way back. It may hold local keys.
type journal struct {
	Step
	Plan string
	Kept map[string]*File // by path; nil for a file that did not exist
	// Restarted says when systemd was last asked to restart each unit.
	Restarted map[string]time.Time
}

// planID tells one plan from another.
func planID(p *plan.Plan) string {
	text, _ := p.Marshal() // it holds nothing that JSON cannot
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text)))
}

// A node is a Machine whose files are known to belong to a plan.
type node struct {
	Machine
	plan    *plan.Plan
	files   map[string]*File // as they were when the request came
	matched map[plan.File]bool
	journal *journal
	stage   int // the last that it has finished
	mixed   bool
}

func load(m Machine, p *plan.Plan) (*node, error) {
	n := &node{Machine: m, plan: p, files: map[string]*File{}, matched: map[plan.File]bool{}}
	for _, stage := range p.Stages {
		for _, f := range stage.Files() {
			if _, known := n.files[f.Path]; !known {
				file, err := m.Read(f.Path)
				if err != nil {
					return nil, err
				}
				n.files[f.Path] = file
			}
		}
	}
	saved, err := m.Read(journalPath)
	if err != nil {
		return nil, err
	}
	if saved != nil {
		if json.Unmarshal(saved.Data, &n.journal) != nil || n.journal == nil || n.journal.Plan != planID(p) {
			return nil, fmt.Errorf("another plan has left a step unfinished here; run kmsctl rollout with that plan, "+
				"or delete %s once this node is ready", journalPath)
		}
	}
	return n, n.locate()
}

func (n *node) matches(f plan.File) bool {
	if _, known := n.matched[f]; !known {
		n.matched[f] = f.Matches(n.files[f.Path].data())
	}
	return n.matched[f]
}

func (n *node) isAt(stage int) bool {
	return !slices.ContainsFunc(n.plan.Stages[stage].Files(), func(f plan.File) bool { return !n.matches(f) })
}

// strays returns the files that are neither a stage's nor those of the one before.
func (n *node) strays(stage int) []string {
	var paths []string
	before := n.plan.Stages[max(stage-1, 0)].Files()
	for _, f := range n.plan.Stages[stage].Files() {
		i := slices.IndexFunc(before, func(old plan.File) bool { return old.Path == f.Path })
		if i >= 0 && !n.matches(f) && !n.matches(before[i]) {
			paths = append(paths, f.Path)
		}
	}
	return paths
}

func (n *node) locate() error {
	if j := n.journal; j != nil {
		if strays := n.strays(j.Stage); len(strays) > 0 {
			return fmt.Errorf("%s was changed during the step into stage %d, and is neither that stage's nor that of the one before; "+
				"stop whatever manages it, and undo the change", strings.Join(strays, ", "), j.Stage)
		}
		n.stage, n.mixed = j.Stage-1, true
		return nil
	}
	for n.stage = len(n.plan.Stages) - 1; n.stage >= 0; n.stage-- {
		if n.isAt(n.stage) {
			return nil
		}
	}
	fewest := n.strays(0)
	for next := 1; next < len(n.plan.Stages); next++ {
		strays := n.strays(next)
		if len(strays) == 0 {
			n.stage, n.mixed = next-1, true
			return nil
		}
		if len(strays) < len(fewest) {
			fewest = strays
		}
	}
	return fmt.Errorf("%s is neither that of a stage of the plan nor that of the stage before; "+
		"undo the change or copy the file from another node, or make every node alike and generate again", strings.Join(fewest, ", "))
}

// heading returns the stage whose files the node has, or is being given.
func (n *node) heading() int {
	if n.journal != nil && !n.journal.Returning {
		return n.journal.Stage
	}
	return n.stage
}

func (n *node) inspect(ctx context.Context) (State, error) {
	s := State{Stage: n.stage, Mixed: n.mixed}
	if n.journal != nil {
		s.Step = &n.journal.Step
	}
	var err error
	if s.KeyID, err = n.checkPlugin(ctx); err != nil {
		s.PluginProblem = err.Error()
	}
	s.APIServer, err = n.apiServer()
	return s, err
}

func inspectConfig(m Machine) (State, error) {
	process, err := m.APIServer()
	if err != nil {
		return State{}, err
	}
	s := State{APIServer: APIServer{Process: process, MayReload: true}}
	file, err := m.Config()
	if file != nil {
		s.Config, s.APIServer.Outdated.To = plan.Digest(file.Data), file.Modified
	}
	return s, err
}

// checkRendering fails if a file of a stage to come cannot be made here.
func (n *node) checkRendering() error {
	var files []plan.File
	for _, stage := range n.plan.Stages[n.stage+1:] {
		files = append(files, stage.Files()...)
	}
	for _, f := range files {
		if f.Content == "" && f.Edit == nil {
			continue // it stays as it is today
		}
		if _, err := f.Render(n.files[f.Path].data()); err != nil {
			return err
		}
	}
	return nil
}

// outdated returns the times at which a program would not have read its files.
func (n *node) outdated(c plan.Component) Window {
	var w Window
	if n.journal != nil {
		w.To = n.journal.Restarted[c.Unit]
	}
	for _, f := range c.Files {
		if file := n.files[f.Path]; file != nil && file.Modified.After(w.To) {
			w.To = file.Modified
		}
	}
	if n.journal != nil && n.journal.Returning {
		w.From = n.journal.Began
	}
	return w
}

func (n *node) apiServer() (APIServer, error) {
	process, err := n.APIServer()
	if n.journal != nil {
		if c := n.plan.Stages[n.journal.Stage].APIServer; c.Restart != plan.Unchanged {
			return APIServer{process, n.outdated(c), c.Restart == plan.ByReload}, err
		}
	}
	// A manifest may be saved again without a restart, and to no effect.
	files := slices.DeleteFunc(slices.Clone(n.plan.Stages[n.heading()].APIServer.Files), func(f plan.File) bool { return f.Edit != nil })
	return APIServer{process, n.outdated(plan.Component{Files: files}), true}, err
}

// checkPlugin fails unless the plugin runs as the node's stage has it.
func (n *node) checkPlugin(ctx context.Context) (keyID string, err error) {
	want := n.plan.Stages[n.heading()].Plugin
	if len(want.Args) == 0 {
		return "", nil
	}
	// Today's may be a build of the upstream plugin, of which less is known.
	planned := slices.ContainsFunc(n.plan.Stages[1:n.heading()+1], func(s plan.Stage) bool { return s.Plugin.Restart != plan.Unchanged })
	process, keyID, err := n.Plugin(ctx, want.Socket, planned)
	if err != nil {
		return "", fmt.Errorf("the plugin on %s does not serve: %w", want.Socket, err)
	}
	if n.journal != nil {
		if c := n.plan.Stages[n.journal.Stage].Plugin.Component; c.Restart != plan.Unchanged && n.outdated(c).holds(process.Started) {
			return "", fmt.Errorf("the plugin on %s has not restarted", want.Socket)
		}
	}
	switch {
	case !SameKeys(process.Args, want.Args):
		return "", fmt.Errorf("the plugin on %s runs with other keys, contexts or format than its files say", want.Socket)
	case planned && keyID != "" && want.KeyID != "" && !plan.MatchesKeyID(want.KeyID, keyID):
		return "", fmt.Errorf("the plugin has the key id %s, and the plan %s", keyID, want.KeyID)
	}
	return keyID, nil
}

// SameKeys reports whether two command lines of the daemon read and write under
// the same keys and contexts, in the same format.
func SameKeys(a, b []string) bool {
	x, _ := config.Parse(a) // each holds what could be read
	y, _ := config.Parse(b)
	return x.Format == y.Format && x.KeyIDSuffix == y.KeyIDSuffix && x.TrackKeyMaterial == y.TrackKeyMaterial &&
		slices.Equal(x.PreviousKeys, y.PreviousKeys) && slices.Equal(x.AllowedKeys, y.AllowedKeys) &&
		reflect.DeepEqual(x.PreviousContexts, y.PreviousContexts) &&
		slices.EqualFunc(x.Keys, y.Keys, func(k, l config.Key) bool { return k.Name == l.Name && maps.Equal(k.Context, l.Context) })
}
