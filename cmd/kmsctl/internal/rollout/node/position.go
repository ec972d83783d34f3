package node

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

const (
	stateDir = nodefs.StateDir
	// journalPath exists only during a step.
	journalPath = stateDir + "/rollout-step.json"
)

// A journal holds a step's way back. It may hold local keys.
type journal struct {
	Step
	Plan string
	Kept map[string]*InstalledFile // by path; nil for a file that did not exist
	// Restarted says when systemd was last asked to restart each unit.
	Restarted map[string]time.Time
	// Restored says when each file was put back, once it has its old time again.
	Restored map[string]time.Time
}

// PlanID tells one plan from another.
func PlanID(p *plan.Plan) string {
	return Fingerprint(p)[:12]
}

// A node is a Machine whose files are known to belong to a plan.
type node struct {
	Machine
	evidence Evidence
	request  Request
	plan     *plan.Plan

	files   map[string]*InstalledFile
	matched map[plan.File]bool
	journal *journal
	stage   int // the last that it has finished
	mixed   bool
}

// load reads the files, and then the journal, which a step writes before any of them.
func (n *node) load() error {
	n.files, n.matched, n.journal = map[string]*InstalledFile{}, map[plan.File]bool{}, nil
	for _, stage := range n.plan.Stages {
		for _, f := range stage.Files() {
			if _, known := n.files[f.Path]; !known {
				file, err := n.Read(f.Path)
				if err != nil {
					return err
				}
				n.files[f.Path] = file
			}
		}
	}
	saved, err := n.Read(journalPath)
	if err != nil {
		return err
	}
	if saved != nil {
		var j journal
		switch err := json.Unmarshal(saved.Data, &j); {
		case err == nil && j.Plan == PlanID(n.plan):
			n.journal = &j
		case err != nil || j.Phase != Returned && j.Phase != Placed:
			return fmt.Errorf("another plan has left a step unfinished here; run kmsctl rollout with that plan, "+
				"or delete %s once this node is ready", journalPath)
		}
	}
	return n.locate()
}

func (n *node) saveJournal() error {
	data, err := json.Marshal(n.journal)
	if err != nil {
		return err
	}
	return n.Write(plan.File{Path: journalPath, Mode: "0600"}, data)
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
	n.mixed = false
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
	if n.journal != nil && !n.journal.GoesBack() {
		return n.journal.Stage
	}
	return n.stage
}
