package census

import (
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// ContextCount counts the objects that need one encryption context.
type ContextCount struct {
	Context string `json:"context"` // empty for none
	Count   int    `json:"count"`
}

func underPrefix(resource string) bool { return resource != "" }

// ContextsInUse returns the contexts that KMS has shown to be needed under the prefix.
func (c *Census) ContextsInUse() []ContextCount {
	var contexts []ContextCount
	known := c.keys.contexts.within(underPrefix)
	for _, pairs := range slices.Sorted(maps.Keys(known)) {
		contexts = append(contexts, ContextCount{pairs, known[pairs].count})
	}
	return contexts
}

// describeContext names a context in a sentence.
func describeContext(pairs string) string {
	if pairs == "" {
		return "no encryption context"
	}
	return "the encryption context " + pairs
}

// WithContexts adds to a proof the claim that every wrapped key under the prefix
// opens with one of these contexts. A key id says nothing of the context, so that
// takes an Inquiry into Contexts.
func (c *Census) WithContexts(p Proof, contexts []map[string]string) Proof {
	if len(contexts) == 0 {
		p.NotCovered = append(p.NotCovered, "which encryption context the objects need; give the plugin's --encryption-context to prove that too")
		return p
	}
	var claimed []string
	for _, pairs := range contexts {
		claimed = append(claimed, describeContext(config.FormatContext(pairs)))
	}
	obstacles := tallies{}
	for pairs, t := range c.keys.contexts.within(underPrefix) {
		if needed := describeContext(pairs); !slices.Contains(claimed, needed) {
			obstacles.add("written with "+needed+"; keep that as the plugin's --previous-encryption-context until they are rewritten, "+
				"which takes a new --key-id-suffix (on KMS v1, a new provider name) and then 'kmsctl migrate --context CLUSTER'", t)
		}
	}
	failures := c.keys.unopened.within(underPrefix)
	for reason, t := range c.keys.unknown.within(underPrefix) {
		isListed := func(o Obstacle) bool { return strings.HasSuffix(o.Reason, reason) }
		if !slices.ContainsFunc(p.Obstacles, isListed) {
			failures.add(reason, t)
		}
	}
	for reason, t := range failures {
		obstacles.add("context unknown: "+reason, t)
	}
	for q, t := range c.keys.pending {
		if underPrefix(q.resource) {
			obstacles.add("context unknown: only KMS can tell, and it was not asked; leave out --offline", t)
		}
	}
	names := strings.Join(claimed, " or ")
	if p.Proven && len(obstacles) > 0 {
		p.Warning = "not every object opens with " + names
	}
	p.Claim += ", and every wrapped key opens with " + names
	return p.with(obstacles)
}
