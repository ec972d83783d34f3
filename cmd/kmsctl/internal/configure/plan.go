// Package configure joins the planner to a running cluster: it plans from the
// files that the nodes have, and finds a change that is unfinished. It neither
// plans nor steps by itself.
package configure

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/planner"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
)

// NodeFiles is one node's files, redacted.
type NodeFiles struct {
	Name  string
	Files []node.Copy
	// LastPlan is the fingerprint of the last plan in which it took a step.
	LastPlan string
}

// Plan returns the way from the nodes' files to the wanted state, if that is the same for all.
func Plan(nodes []NodeFiles, wanted planner.Options) (*planner.Result, error) {
	var first *planner.Result
	for _, n := range nodes {
		result, err := n.plan(wanted)
		switch {
		case err != nil:
			return nil, err
		case first == nil:
			first = result
		case !slices.Equal(result.Plan.Changes, first.Plan.Changes):
			return nil, fmt.Errorf("the nodes differ: %s needs %s, and %s needs %s. Give them the same files, which 'kmsctl node-files --nodes NODE' copies from one",
				nodes[0].Name, inWords(first.Plan.Changes), n.Name, inWords(result.Plan.Changes))
		}
	}
	return first, nil
}

func inWords(changes []string) string {
	if len(changes) == 0 {
		return "no change"
	}
	return "(" + strings.Join(changes, "; ") + ")"
}

// Begun reports whether the record is of a change that a node has begun, and so
// must be finished. The cluster's copy of a plan counts only if a node vouches for it.
func Begun(record *rollout.Record, nodes []NodeFiles) (bool, error) {
	named := func(n NodeFiles) bool { return record.PlanID != "" && strings.HasPrefix(n.LastPlan, record.PlanID) }
	vouches := func(n NodeFiles) bool { return n.LastPlan == node.Fingerprint(record.Plan) }
	switch {
	case !slices.ContainsFunc(nodes, named):
		return false, nil
	case record.Plan == nil:
		return false, fmt.Errorf("%s, and the cluster could not keep its plan; go on with 'kmsctl rollout' of that plan's folder", describe(record))
	case !slices.ContainsFunc(nodes, vouches):
		return false, fmt.Errorf("the plan in the ConfigMap kube-system/%s is not the one that the nodes began; find out who changed it, "+
			"and go on with 'kmsctl rollout' of the plan's folder", cluster.RolloutLock)
	}
	return true, nil
}

// CheckResumes returns nil if an unfinished change leads to the wanted state, so that going on with it gives what was asked.
func CheckResumes(record *rollout.Record, n NodeFiles, wanted planner.Options) error {
	const finish = "finish it first, with the flags that began it or with none"
	end, err := n.after(record.Plan)
	var result *planner.Result
	if err == nil {
		result, err = end.plan(wanted)
	}
	switch {
	case err != nil:
		return fmt.Errorf("%s, and these flags do not fit its end (%w); %s", describe(record), err, finish)
	case !result.NothingToChange():
		return fmt.Errorf("%s, and these flags ask for more %s; %s", describe(record), inWords(result.Plan.Changes), finish)
	}
	return nil
}

func describe(record *rollout.Record) string {
	return fmt.Sprintf("a change is unfinished, at stage %d of %d %s", record.Stage, record.Stages, inWords(record.Changes))
}

// after returns the node as the last stage of a plan leaves it.
func (n NodeFiles) after(p *plan.Plan) (NodeFiles, error) {
	n.Files = slices.Clone(n.Files)
	for _, f := range p.Stages[len(p.Stages)-1].Files() {
		var data []byte
		if i := slices.IndexFunc(n.Files, func(c node.Copy) bool { return c.Path == f.Path }); i >= 0 {
			data = n.Files[i].Data
			n.Files = slices.Delete(n.Files, i, i+1)
		}
		if f.Absent {
			continue
		}
		if !f.Matches(data) {
			var err error
			if data, err = f.Render(data); err != nil {
				return n, err
			}
		}
		n.Files = append(n.Files, node.Copy{Path: f.Path, Data: data})
	}
	return n, nil
}

// plan gives the planner a copy of the files in a folder, and has its messages name the node instead.
func (n NodeFiles) plan(wanted planner.Options) (*planner.Result, error) {
	dir, err := os.MkdirTemp("", "kmsctl-node-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := n.copyTo(dir); err != nil {
		return nil, fmt.Errorf("copy the files of %s: %w", n.Name, err)
	}
	result, err := planner.ChangeNode(dir, wanted)
	// --current-key-arn is about the state before a change, and no longer fits once that is made.
	if err != nil && wanted.CurrentKeyARN != "" {
		wanted.CurrentKeyARN = ""
		if made, madeErr := planner.ChangeNode(dir, wanted); madeErr == nil && made.NothingToChange() {
			result, err = made, nil
		}
	}
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), dir, n.Name+":"))
	}
	for i, warning := range result.Warnings {
		result.Warnings[i] = strings.ReplaceAll(warning, dir, n.Name+":")
	}
	return result, nil
}

func (n NodeFiles) copyTo(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, f := range n.Files {
		name := path.Join(".", f.Path)
		if err := errors.Join(root.MkdirAll(path.Dir(name), 0o700), root.WriteFile(name, f.Data, 0o600)); err != nil {
			return err
		}
	}
	return nil
}
