package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/status"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// overdue is the age at which a daily audit has missed a run.
const overdue = 26 * time.Hour

type report struct{ *status.Report }

// A screen is the report as text.
type screen struct {
	strings.Builder
	lastFlags string
}

// field writes lines in a column, beside a label.
func (s *screen) field(label string, lines ...string) {
	for _, line := range lines {
		fmt.Fprintf(s, "%-12s %s\n", label, terminal.Printable(line))
		label = ""
	}
}

func (r report) text() string {
	var s screen
	for _, server := range r.Servers {
		r.writeServer(&s, server)
	}
	for _, p := range r.OtherPlugins {
		s.field("Node", p.Node+", whose API server is unknown")
		s.plugin(p)
	}
	s.WriteByte('\n')
	s.field("Rollout", r.rolloutLines()...)
	switch {
	case r.Rollout != nil && r.Rollout.Running && (r.Agree == nil || !*r.Agree):
		s.field("Agreement", "not until the rollout has ended")
	case r.Agree == nil:
		s.field("Agreement", "unknown: "+r.Unknown.Agree)
	case *r.Agree:
		s.field("Agreement", fmt.Sprintf("yes (%s)", terminal.Plural(len(r.Servers), "API server")))
	default:
		s.field("Agreement", "NO")
	}
	if r.Rewrite != nil && r.Rewrite.Skipped != "" {
		s.field("Rewritten", "none: "+r.Rewrite.Skipped)
	} else if r.Rewrite != nil {
		s.field("Rewritten", terminal.Plural(r.Rewrite.Rewritten, "object"))
	}
	if r.Stored != nil && r.Stored.Source != locate.Running {
		s.field("In the file", r.storedLines()...)
	} else {
		s.field("Stored", r.storedLines()...)
	}
	s.field("Backup left", r.backupLines()...)
	s.field("Audit", r.auditLine())

	if r.Proven != nil {
		verdict := "NOT PROVEN: %[1]s may be written or stored without %[2]s"
		if *r.Proven {
			verdict = "PROVEN: every API server writes %[1]s with KMS under %[2]s, and every one is stored under it"
		}
		fmt.Fprintf(&s, "\n%s\n", terminal.Printable(fmt.Sprintf(verdict, strings.Join(r.Resources, ", "), r.RequiredKey)))
		if *r.Proven {
			fmt.Fprintf(&s, "This does not cover:\n  - %s\n", strings.Join(r.NotCovered, "\n  - "))
		}
	} else if len(r.Problems) > 0 {
		s.WriteString("\nProblems:\n")
	}
	for _, problem := range r.Problems {
		fmt.Fprintf(&s, "  - %s\n", terminal.Printable(problem))
	}
	return s.String()
}

func (r report) writeServer(s *screen, server status.Server) {
	readiness := "ready"
	if !server.Ready {
		readiness = "NOT READY"
	}
	s.field("API server", server.Address+", "+readiness)

	var providers, keyIDs []string
	for _, provider := range server.Providers {
		providers = append(providers, string(provider))
	}
	s.field("  providers", cmp.Or(strings.Join(providers, ", "), "none")+" (any other is unknown until it is used)")
	for _, name := range slices.Sorted(maps.Keys(server.KeyIDHashes)) {
		id := cmp.Or(server.KeyIDs[name], fmt.Sprintf("unknown, with the hash %.19s", server.KeyIDHashes[name]))
		if len(server.KeyIDHashes) > 1 {
			id = name + ": " + id
		}
		keyIDs = append(keyIDs, id)
	}
	if keyIDs == nil {
		keyIDs = []string{"none, since it has no KMS v2 provider that answers"}
	}
	s.field("  key id", keyIDs...)
	s.field("  writes", server.Writes...)
	for _, p := range server.Plugins {
		s.plugin(p)
	}
	switch {
	case r.Unknown.Plugins != "":
		s.field("  plugin", "unknown: the pods in kube-system could not be listed")
	case len(server.Plugins) == 0:
		s.field("  plugin", "unknown: no mirror pod is known to be on its node")
	}
}

func (s *screen) plugin(p cluster.PluginPod) {
	s.field("  plugin", p.Image+" in "+p.Pod)
	flags := strings.Join(p.Flags, " ")
	if flags == s.lastFlags {
		s.field("  flags", "as above")
	} else {
		s.field("  flags", flags)
	}
	s.lastFlags = flags
}

func (r report) storedLines() []string {
	if r.Stored == nil {
		return []string{"unknown: " + r.Unknown.Stored}
	}
	// Resources that are stored alike share a line, so that "*.*" fits the screen.
	var order []string
	counts := map[string][]string{}
	for _, g := range r.Stored.Groups {
		how := strings.TrimSuffix(string(g.Provider)+":"+g.ProviderName, ":")
		if how == string(cluster.Identity) {
			how += " (plaintext)"
		}
		if g.KeyID != "" {
			how += " under " + g.KeyID
		}
		if counts[how] == nil {
			order = append(order, how)
		}
		counts[how] = append(counts[how], fmt.Sprintf("%d %s", g.Count, g.Resource))
	}
	for i, how := range order {
		order[i] = cluster.FirstFew(counts[how]) + " with " + how
	}
	if order == nil {
		return []string{"no " + strings.Join(r.Resources, ", ")}
	}
	return order
}

func (r report) rolloutLines() []string {
	switch {
	case r.Rollout == nil:
		return nil
	case r.Rollout.Running:
		return []string{strings.TrimSuffix("in progress, from "+r.Rollout.Host+": "+r.Rollout.Progress, ": ")}
	}
	return []string{"UNFINISHED, at " + r.Rollout.Progress + "; run the same command again"}
}

func (r report) backupLines() []string {
	var lines []string
	for _, backup := range r.Backups {
		lines = append(lines, backup.Folder+" on "+cmp.Or(backup.Node, "this node"))
	}
	if lines != nil {
		lines = append(lines, "Each holds etcd as it was before a rollout, plaintext Secrets included. Delete it once that change is proven.")
	}
	return lines
}

func (r report) auditLine() string {
	switch {
	case r.Unknown.Audit != "":
		return "unknown: the jobs in " + cluster.AuditNamespace + " could not be listed"
	case r.Audit == nil:
		return "none has finished; 'kmsctl generate audit' sets one up"
	}
	age := time.Duration(r.Audit.AgeSeconds) * time.Second
	when := duration.HumanDuration(age) + " ago"
	if age > overdue {
		when += ", and is OVERDUE"
	}
	if !r.Audit.Passed {
		return fmt.Sprintf("FAILED %s; see %s -n %s logs job/%s", when, r.Kubectl, cluster.AuditNamespace, r.Audit.Job)
	}
	return fmt.Sprintf("passed %s, for %s", when, cmp.Or(r.Audit.Key, "an unknown key"))
}
