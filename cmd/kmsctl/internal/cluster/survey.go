package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// A Survey is what the API servers, which never compare notes, said at one time.
type Survey struct {
	Servers []*Server // those that could be read
	// Stopped says which servers ran lately, by their leases.
	Stopped []string

	expected        int  // there are at least so many
	counted         bool // the user or the cluster says how many there are
	stoppedIsUnread bool // Stopped counts in Unread
	errs            []string
	keyIDs          map[string]string // by hash
	// unknownMarks are those that a plugin adds to the wanted key, with values that are not known.
	unknownMarks []string
	close        func() // ends the servers' connections
}

// Survey reads every API server once. It writes nothing, so what an idle server
// writes with stays unproven, unless probe allows a throw-away object.
func (c *Cluster) Survey(ctx context.Context, resources []Resource, probe bool) *Survey {
	s := c.survey(ctx, resources, nil)
	defer s.close()
	for _, res := range resources {
		if probe && c.probe(ctx, s, res, systemNamespace) != nil {
			c.warn(errOutOfSpace.Error())
		}
	}
	return s
}

// survey builds on an earlier one, if there is any: no server may have gone
// missing, and what was proven of one that has not changed still holds.
func (c *Cluster) survey(ctx context.Context, resources []Resource, earlier *Survey) *Survey {
	if earlier == nil {
		earlier = &Survey{}
	}
	closed, closeAll := context.WithCancel(context.WithoutCancel(ctx))
	s := c.findServers(ctx, closed, len(earlier.Servers))
	s.close = closeAll
	maps.Copy(s.keyIDs, earlier.keyIDs)
	for _, server := range s.Servers {
		for _, res := range resources {
			server.Writers = append(server.Writers, server.metrics.writerByCounters(res.String(), earlier.find(server)))
		}
	}
	return s
}

// find returns the survey's entry for the same process as server, or nil.
func (s *Survey) find(server *Server) *Server {
	for _, other := range s.Servers {
		if other.metrics.sameProcess(server.metrics) {
			return other
		}
	}
	return nil
}

// unproven returns the servers of which it is not proven what they write res with.
func (s *Survey) unproven(res Resource) []*Server {
	return slices.DeleteFunc(slices.Clone(s.Servers), func(server *Server) bool { return server.writer(res.String()).Proven() })
}

// Counted reports whether the user or the cluster says how many servers there
// are. If not, one may hide behind a load balancer.
func (s *Survey) Counted() bool { return s.counted }

// Unread says which servers went unread, or is empty.
func (s *Survey) Unread() string {
	const fix = "name each once with --servers, and use an account that may get /metrics"
	why := ""
	if len(s.errs) > 0 {
		why = " (" + terminal.Printable(strings.Join(s.errs, "; ")) + ")"
	}
	switch {
	case len(s.Servers) == 0:
		return fmt.Sprintf("could not read the key id of any API server%s; %s", why, fix)
	case len(s.Servers) < s.expected:
		return fmt.Sprintf("could read the key ids of only %d of %d API servers%s; %s", len(s.Servers), s.expected, why, fix)
	case len(s.errs) > 0:
		return fmt.Sprintf("could not read every API server%s; %s", why, fix)
	case s.stoppedIsUnread && len(s.Stopped) > 0:
		return "could not read " + strings.Join(s.Stopped, ", nor ") + "; start it or, if it is gone for good, name the others with --servers"
	}
	return ""
}

// Disagreements says where the servers are known to differ in what they write with.
func (s *Survey) Disagreements() []string {
	var found []string
	if s.differ(s.DescribeKeyIDs) {
		found = append(found, "the API servers disagree on the key id: "+s.views("has", s.DescribeKeyIDs))
	}
	for i := 0; len(s.Servers) > 0 && i < len(s.Servers[0].Writers); i++ {
		first := func(server *Server) string {
			if w := server.Writers[i]; w.isFirst {
				return terminal.Printable(string(w.Provider))
			}
			return ""
		}
		if s.differ(first) {
			found = append(found, fmt.Sprintf("the API servers disagree on the provider for %s: %s", s.Servers[0].Writers[i].Resource, s.views("writes with", first)))
		}
	}
	return found
}

// differ reports whether two servers have different views. An empty one is unknown.
func (s *Survey) differ(view func(*Server) string) bool {
	seen := map[string]bool{"": true}
	for _, server := range s.Servers {
		seen[view(server)] = true
	}
	return len(seen) > 2
}

func (s *Survey) views(verb string, view func(*Server) string) string {
	var views []string
	for _, server := range s.Servers {
		if v := view(server); v != "" {
			views = append(views, server.Address+" "+verb+" "+v)
		}
	}
	return strings.Join(views, "; ")
}

// AgreementUnknown says why the servers are not known to agree, or is empty. It does not
// repeat Disagreements.
func (s *Survey) AgreementUnknown() string {
	writes := func(is func(Writer) bool) bool {
		return len(s.Servers) > 1 && slices.ContainsFunc(s.Servers, func(server *Server) bool { return slices.ContainsFunc(server.Writers, is) })
	}
	switch {
	case s.Unread() != "":
		return "not every server could be read"
	case !s.counted:
		return "those found have the same key ids, but there may be more; name each with --servers"
	case writes(func(w Writer) bool { return !w.Proven() }):
		return "the key ids agree, but not every server has shown what it writes with; --require-key finds out"
	case writes(func(w Writer) bool { return w.Provider != Identity && w.KeyIDHash == "" }):
		return "all write with one provider, but only KMS v2 shows under which key"
	case s.configsDiffer():
		return "all write alike, but they have loaded different encryption configurations"
	}
	return ""
}

// Problems says which servers are unread or unready, and where they disagree.
func (s *Survey) Problems() []string {
	return append(s.unavailable(false), s.Disagreements()...)
}

// unavailable says which servers are unread or unready. With serving, one that
// lacks only its caches passes.
func (s *Survey) unavailable(serving bool) []string {
	problems := []string{s.Unread()}
	for _, server := range s.Servers {
		if !serving || !server.readiness.lacksOnlyCaches() {
			problems = append(problems, server.Unready())
		}
	}
	return slices.DeleteFunc(problems, func(p string) bool { return p == "" })
}

// configsDiffer reports whether the servers are known to have loaded different files.
func (s *Survey) configsDiffer() bool {
	return s.differ(func(server *Server) string { return server.ConfigHash })
}

// movedSince reports whether a server has key ids that none had earlier.
func (s *Survey) movedSince(earlier *Survey) bool {
	return len(earlier.Servers) > 0 && slices.ContainsFunc(s.Servers, func(now *Server) bool {
		return !slices.ContainsFunc(earlier.Servers, func(then *Server) bool { return maps.Equal(now.KeyIDHashes, then.KeyIDHashes) })
	})
}
