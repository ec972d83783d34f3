package status

import (
	"fmt"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
)

const uncounted = "it is unknown how many API servers there are; name each with --servers, or allow get on the EndpointSlice default/kubernetes"

func (g *gatherer) judgeServers(survey *cluster.Survey) {
	r := &g.report
	if len(survey.Disagreements()) > 0 {
		r.Agree = new(false)
	} else if r.Unknown.Agree = survey.AgreementUnknown(); r.Unknown.Agree == "" {
		r.Agree = new(true)
	}

	problems := survey.Problems()
	if g.Key != nil {
		if problems = survey.Check(cluster.Want{Key: *g.Key}); !survey.Counted() {
			problems = append(problems, uncounted)
		}
	}
	if len(problems) > 0 && r.Rollout != nil && r.Rollout.Running {
		problems = slices.DeleteFunc(problems, func(p string) bool { return slices.Contains(survey.Disagreements(), p) })
		g.fail("a rollout is in progress, and changes one API server at a time; run this again when it has ended")
	}
	g.fail(problems...)
}

// judgeContexts fails a proof while some object may need a previous context. A
// key id is the same under every context, so only KMS could tell which do.
func (g *gatherer) judgeContexts(files []string) {
	if unknown := g.report.Unknown.Plugins; unknown != "" && g.pods == nil {
		g.fail(fmt.Sprintf("it is unknown whether a plugin has a previous encryption context (%s); allow that", unknown))
	}
	if places := slices.Concat(cluster.WithPreviousContext(g.plugins), files); len(places) > 0 {
		g.fail(fmt.Sprintf("a plugin has a previous encryption context, in %s, and objects may still need it. %s", cluster.FirstFew(places), cluster.PreviousContextCure))
	}
}

func (g *gatherer) notCovered() []string {
	limits := []string{
		"old revisions and older backups",
		"encryption contexts, which 'kmsctl inspect --encryption-context' proves",
		"whether each object opens after a restart, which 'kmsctl doctor' shows",
	}
	if g.pods == nil && slices.ContainsFunc(g.report.Servers, func(s Server) bool { return len(s.Plugins) == 0 }) {
		limits = append(limits, "a previous context of a plugin that is no static pod, on another node; --node-image reads those")
	}
	return limits
}
