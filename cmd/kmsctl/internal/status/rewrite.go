package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/census"
)

// rewriteStale moves objects to the key id that every server writes with, if that
// is one of the required key. errRollout is why it is unknown whether a rollout runs.
func (g *gatherer) rewriteStale(ctx context.Context, errRollout error) *Rewrite {
	if g.report.Rollout != nil {
		return &Rewrite{Skipped: "a rollout is under way"}
	}
	keyID, stale, err := g.findStale(ctx)
	if err = cmp.Or(errRollout, err); err != nil {
		g.fail("nothing was rewritten: " + err.Error())
		return &Rewrite{Skipped: "see below"}
	}
	if !stale {
		return &Rewrite{Skipped: "no object is stale"}
	}

	result, err := g.cluster.Rewrite(ctx, g.resources, cluster.RewriteOptions{Want: cluster.Want{KeyID: keyID}, EtcdQuota: g.EtcdQuota})
	if err != nil {
		problem := "the rewrite did not finish: " + err.Error()
		if len(result.Failures) > 0 {
			f := result.Failures[0]
			problem += fmt.Sprintf(". The first was %s %s: %s", f.Resource, path.Join(f.Namespace, f.Name), f.Error)
		}
		g.fail(problem)
	}
	return &Rewrite{Rewritten: cluster.Total(result.Resources).Rewritten}
}

// findStale returns the servers' key id, and whether any object is stored otherwise.
func (g *gatherer) findStale(ctx context.Context) (keyID string, stale bool, err error) {
	survey := g.cluster.Survey(ctx, g.resources, true)
	if problems := survey.Problems(); len(problems) > 0 {
		return "", false, cluster.UnmetError(problems)
	}
	if !survey.Counted() {
		return "", false, errors.New(uncounted)
	}
	// Servers publish only a hash. After a rotation no object has the new id, until this one does.
	var a Answer
	g.cluster.WithProbe(ctx, g.resources, func() { a = g.readStored(ctx) })
	if a.Stored == nil {
		return "", false, errors.New(a.EtcdError)
	}
	g.recognise(survey, a)
	if keyID = survey.KeyIDOf(*g.Key); keyID == "" {
		return "", false, fmt.Errorf("the API servers are not known to write under %s", g.Key)
	}
	return keyID, slices.ContainsFunc(a.Stored.Groups, func(group census.Group) bool {
		_, configured := survey.Servers[0].KeyIDHashes[group.ProviderName]
		return census.Covers(g.claimed, group.Resource) && (group.KeyID != keyID || !configured)
	}), nil
}
