package verify

import (
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// checkHistory follows what etcd may hold of each resource through the stages.
func (j *judge) checkHistory() {
	for _, resource := range j.resources {
		h := &history{judge: j, resource: resource, name: encconfig.Entry(resource), stored: j.today().mayHold(resource)}
		granted := grants{}
		for n, s := range j.stages {
			if n > 0 {
				j.grant(granted, s)
				h.enter(j.stages[n-1], s, granted)
			}
			if s.described.Rewrite && h.isAffected(s) {
				h.rewrite(s)
			}
		}
		h.checkMoved()
		h.checkNarrowPolicy(granted)
	}
}

// history is that of one resource.
type history struct {
	*judge
	resource encconfig.Resource
	name     string
	stored   []way
}

// enter takes the nodes to a stage, one at a time and in any order.
func (h *history) enter(before, next *stage, granted grants) {
	nodes := []node{next.node, halfway(before, next), before.node}
	for _, w := range h.stored {
		if reader, reason := h.firstObstacle(nodes, w, granted); reason != "" {
			h.faultf("%s may still be stored %s, since no rewrite before %s moves them, and a node %s cannot read that: %s", h.name, w, next, reader.where, reason)
		}
	}
	for _, writer := range nodes {
		w := writer.writes(h.resource)
		if _, s := writer.dial(writer.providers(h.resource)[0]); s != nil && w.throughOurPlugin() {
			if reason := granted.obstacleToWriting(s, w); reason != "" {
				h.faultf("in %s %s cannot be written %s: %s", next, h.name, w, reason)
			}
		}
		if slices.Contains(h.stored, w) {
			continue
		}
		h.stored = append(h.stored, w)
		if reader, reason := h.firstObstacle(nodes, w, granted); reason != "" {
			h.faultf("a node %s writes %s %s, and a node %s cannot read that: %s", writer.where, h.name, w, reader.where, reason)
		}
		if w.kind.IsKMS() && !w.throughOurPlugin() && !h.isDialledToday(w) {
			h.faultf("a node %s writes %s through %s, where none of its plugins listens", writer.where, h.name, w.foreign.Path)
		}
	}
	if next.writes(h.resource).kind == encconfig.Identity && before.writes(h.resource).kind != encconfig.Identity {
		h.checkPlaintextIsAsked(next, "writes")
	}
}

func (h *history) firstObstacle(nodes []node, w way, granted grants) (node, string) {
	for _, reader := range nodes {
		if reason := reader.obstacle(h.resource, w, granted); reason != "" {
			return reader, reason
		}
	}
	return node{}, ""
}

// isDialledToday reports whether a socket is that of a plugin which runs, though the plan does not show it.
func (h *history) isDialledToday(w way) bool {
	return slices.ContainsFunc(h.today().rules.KMS(), func(provider encconfig.Provider) bool {
		place, s := h.today().dial(provider)
		return s == nil && place == w.foreign
	})
}

// isAffected reports whether a stage's rewrite takes in the resource.
func (h *history) isAffected(s *stage) bool {
	return slices.ContainsFunc(s.described.SummarizedRules().For(h.resource, h.release), func(i int) bool { return s.described.Rules[i].Affected })
}

func (h *history) rewrite(s *stage) {
	current := s.writes(h.resource)
	if current.kind == encconfig.Identity && slices.ContainsFunc(h.stored, func(w way) bool { return w.kind != encconfig.Identity }) {
		h.checkPlaintextIsAsked(s, "rewrites")
	}
	h.stored = append(slices.DeleteFunc(h.stored, func(w way) bool { return w == current || s.findsStale(h.resource, w) }), current)
}

// checkMoved finds a plan that gives a resource a new way to write, and ends with its objects stored in today's.
func (h *history) checkMoved() {
	was, now := h.today().writes(h.resource), h.last().writes(h.resource)
	same := was.kind == now.kind && was.name == now.name && isKey(was.key)(now.key) && was.context == now.context && was.envelope == now.envelope
	if !same && slices.Contains(h.stored, was) {
		h.faultf("%s are written %s at the end, and no rewrite moves those that are stored %s", h.name, now, was)
	}
}

func (h *history) checkPlaintextIsAsked(s *stage, verb string) {
	listed := slices.ContainsFunc(h.entriesFor(h.resource, h.today(), s), func(entry string) bool {
		return slices.ContainsFunc(h.plan.Decrypts, func(decrypted string) bool {
			return encconfig.ParseResource(decrypted) == encconfig.ParseResource(entry)
		})
	})
	if !listed || !h.says("plaintext") || !h.says(h.entriesFor(h.resource, h.today(), s)...) {
		h.faultf("%s %s %s as plaintext, and the list of changes does not say so", s, verb, h.name)
	}
}

// entriesFor returns the names that a resource goes by in some stages: its own, and the wildcards that decide for it.
func (j *judge) entriesFor(resource encconfig.Resource, stages ...*stage) []string {
	entries := []string{encconfig.Entry(resource)}
	for _, s := range stages {
		for _, i := range s.rules.For(resource, j.release) {
			for _, entry := range s.rules[i].Resources {
				if encconfig.Covers([]string{entry}, resource, j.release) {
					entries = append(entries, entry)
				}
			}
		}
	}
	return entries
}

// checkNarrowPolicy judges the policy that is offered once the retired keys are proven unused.
func (h *history) checkNarrowPolicy(granted grants) {
	last := h.last()
	data, err := h.read(plan.NarrowPolicyFile)
	if err != nil || last.plannedPlugin() == nil {
		return // the plan offers none
	}
	granted[callerOf(last.plannedPlugin())] = h.readPolicy(plan.NarrowPolicyFile, data)
	for _, w := range h.stored {
		retired := slices.ContainsFunc(h.plan.RetiredKeys, func(arn string) bool {
			key, err := keyname.Parse(arn)
			return err == nil && isKey(key)(w.key)
		})
		if retired && w != last.writes(h.resource) || last.obstacle(h.resource, w, nil) != "" {
			continue
		}
		if reason := last.obstacle(h.resource, w, granted); reason != "" {
			h.faultf("%s may be stored %s at the end, and %s", h.name, w, reason)
		}
	}
}
