package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// pollInterval is the pause between two surveys. Each costs a server a scrape of its metrics.
const pollInterval = 3 * time.Second

// A Want is what every API server must write with. With no field set, they must only agree.
type Want struct {
	Provider ProviderName
	KeyID    string       // a KMS v2 key id, to the letter
	Key      keyname.Name // any KMS v2 key id of this key, which the survey must have recognised
}

func (w Want) namesKey() bool { return w.KeyID != "" || w.Key != keyname.Name{} }

// Check returns the reasons why the servers are not all read, ready and proven
// to write as wanted.
func (s *Survey) Check(want Want) []string {
	return slices.Concat(s.unavailable(false), s.contradictions(want), s.unprovenWriters(want, nil))
}

// contradictions says which servers are known not to write as wanted.
func (s *Survey) contradictions(want Want) []string {
	s.Recognise(want.KeyID, want.Key.String())
	var problems []string
	if !want.namesKey() {
		problems = s.Disagreements()
	}
	for _, server := range s.Servers {
		problem := wrongProvider(server, want)
		if problem == "" && want.namesKey() {
			problem = s.wrongKeyID(server, want)
		}
		if problem != "" {
			problems = append(problems, problem)
		}
	}
	return problems
}

// wrongProvider is empty unless the server is known to write, or to have written
// since the survey before, with a provider that cannot be the wanted one.
func wrongProvider(server *Server, want Want) string {
	wrong := func(p ProviderName) bool {
		_, v2 := p.v2Name()
		return want.Provider != "" && p != want.Provider || want.namesKey() && !v2
	}
	for _, w := range server.Writers {
		i, possible := slices.IndexFunc(w.used, wrong), server.metrics.possibleWriters(w.Resource)
		switch {
		case w.isFirst && wrong(w.Provider):
			fix := fmt.Sprintf("put %s first for them in its encryption configuration", cmp.Or(want.Provider, "the KMS v2 provider"))
			if want.Provider == "" && strings.HasPrefix(string(w.Provider), "kms:v1:") {
				fix = "KMS v1 has no key id, so " + fix
			}
			return fmt.Sprintf("%s writes %s with %s; %s, and restart it", server.Address, w.Resource, describeProvider(w.Provider), fix)
		case i >= 0:
			return fmt.Sprintf("%s has just written %s with %s", server.Address, w.Resource, describeProvider(w.used[i]))
		case possible != nil && !slices.ContainsFunc(possible, func(p ProviderName) bool { return !wrong(p) }):
			provider := cmp.Or(want.Provider, "a KMS v2 provider")
			return fmt.Sprintf("%s has created %s, and has never written with %s; put that first for them in its encryption configuration, and restart it", server.Address, w.Resource, provider)
		}
	}
	return ""
}

func (s *Survey) wrongKeyID(server *Server, want Want) string {
	wanted := cmp.Or(want.KeyID, want.Key.String())
	matches := func(hash string) bool {
		if want.KeyID != "" {
			return hash == Hash(want.KeyID)
		}
		return s.isOf(hash, want.Key)
	}
	hashes := slices.Sorted(maps.Values(server.KeyIDHashes))
	if !slices.ContainsFunc(hashes, matches) {
		for _, hash := range hashes {
			if difference := suffixDifference(s.keyIDs[hash], wanted); difference != "" {
				return fmt.Sprintf("%s has the key id %s, which differs only after the #: it %s", server.Address, s.describeHash(hash), difference)
			}
		}
		problem := fmt.Sprintf("%s has %s, not %s", server.Address, s.DescribeKeyIDs(server), wanted)
		const where = "the plugin's log and its metric key_info give the whole id"
		switch unread := slices.ContainsFunc(hashes, func(hash string) bool { return s.keyIDs[hash] == "" }); {
		case unread && s.unknownMarks != nil:
			problem += fmt.Sprintf(" (a plugin has that key, and adds the suffix %s; %s)", strings.Join(s.unknownMarks, ","), where)
		case unread:
			problem += " (that may be the same key with a suffix such as #recovery=... or #kek=...; " + where + ")"
		}
		return problem + "; it asks its plugin once a minute, so wait, then check that plugin's flags"
	}
	for _, w := range server.Writers {
		name, _ := w.Provider.v2Name()
		// A server reports a new key id before it has a seed under it.
		for _, hash := range []string{server.KeyIDHashes[name], w.KeyIDHash} {
			if w.isFirst && !matches(hash) && (w.Proven() || hash != w.KeyIDHash) {
				return fmt.Sprintf("%s writes %s with %s under %s, not %s", server.Address, w.Resource, describeProvider(w.Provider), s.describeHash(hash), wanted)
			}
		}
	}
	return ""
}

// unprovenWriters says of which servers it is not proven what they write with. The
// resources in except are left out.
func (s *Survey) unprovenWriters(want Want, except []string) []string {
	var problems []string
	for _, server := range s.Servers {
		var resources []string
		var obstacle string
		for _, w := range server.Writers {
			if want != (Want{}) && !w.Proven() && !slices.Contains(except, w.Resource) {
				resources, obstacle = append(resources, w.Resource), cmp.Or(obstacle, w.obstacle)
			}
		}
		if len(resources) > 0 {
			problem := fmt.Sprintf("%s is idle, or has changed since it last wrote, so it is not proven what it writes %s with", server.Address, FirstFew(resources))
			problems = append(problems, strings.TrimSuffix(problem+": "+obstacle, ": "))
		}
	}
	return problems
}

// Await surveys the servers until all are read and ready, none is known to write
// otherwise than wanted, and each that can be is proven by a throw-away object.
// It gives up after wait, and with 0 looks once. The last survey's Check says
// whether anything is left unproven.
func (c *Cluster) Await(ctx context.Context, resources []Resource, want Want, wait time.Duration) (*Survey, error) {
	g := requirement{Cluster: c, resources: resources, want: want, probeIn: systemNamespace}
	s, err := g.await(ctx, nil, wait)
	s.close()
	return s, err
}

// A requirement holds a run back while the servers do not write as wanted.
type requirement struct {
	*Cluster
	resources []Resource
	want      Want
	probeIn   string // the namespace of the throw-away object; empty for none
	serving   bool   // a server that lacks only its caches counts as ready
}

// An UnmetError lists the reasons why the servers do not meet a Want.
type UnmetError []string

func (e UnmetError) Error() string { return strings.Join(e, ". ") }

// await always returns a survey, whose connections are open.
func (g requirement) await(ctx context.Context, earlier *Survey, wait time.Duration) (*Survey, error) {
	deadline := time.Now().Add(wait)
	for told := ""; ; {
		s, err := g.check(ctx, earlier)
		if _, unmet := errors.AsType[UnmetError](err); !unmet || !time.Now().Before(deadline) {
			return s, err
		}
		if err.Error() != told {
			told = err.Error()
			g.note("waiting: " + told)
		}
		s.close()
		if err := Sleep(ctx, min(pollInterval, time.Until(deadline))); err != nil {
			return s, err
		}
		// A server that is down for a moment must stay missed.
		if earlier == nil || len(s.Servers) >= len(earlier.Servers) {
			earlier = s
		}
	}
}

func (g requirement) check(ctx context.Context, earlier *Survey) (*Survey, error) {
	s := g.survey(ctx, g.resources, earlier)
	problems := func() UnmetError { return append(s.unavailable(g.serving), s.contradictions(g.want)...) }
	if len(problems()) == 0 {
		if err := g.probeAll(ctx, s); err != nil {
			return s, err
		}
	}
	if len(problems()) == 0 {
		return s, nil
	}
	if g.want.namesKey() {
		plugins, _ := g.Plugins(ctx) // only to make the message readable
		for _, p := range plugins {
			s.Recognise(p.KeyIDs()...)
			if key, _ := keyid.Split(g.want.KeyID); s.unknownMarks == nil {
				s.unknownMarks = p.unknownMarks(key)
			}
		}
	}
	return s, problems()
}

func (g requirement) probeAll(ctx context.Context, s *Survey) error {
	for i := 0; g.probeIn != "" && i < len(g.resources); i++ {
		if err := g.probe(ctx, s, g.resources[i], g.probeIn); err != nil {
			return err
		}
	}
	return nil
}
