package migrate

import (
	"bytes"
	"fmt"
	"path"
	"text/tabwriter"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

const maxFailuresShown = 20

// A report is the command's result. Its JSON names are a promise.
type report struct {
	DryRun    bool              `json:"dryRun"`
	Complete  bool              `json:"complete"`
	Error     string            `json:"error,omitempty"`
	Seconds   float64           `json:"seconds"`
	Resources []cluster.Tally   `json:"resources"`
	Failures  []cluster.Failure `json:"failures"`
	Servers   []*cluster.Server `json:"servers"`
	Room      *cluster.Room     `json:"room,omitempty"`
	Unproven  []string          `json:"unproven,omitempty"`
	Warnings  []string          `json:"warnings"`
}

func (r *report) text(survey *cluster.Survey) string {
	var text bytes.Buffer
	for _, s := range r.Servers {
		fmt.Fprintf(&text, "API server %s: %s\n", s.Address, survey.DescribeKeyIDs(s))
		for _, line := range survey.DescribeWriters(s) {
			fmt.Fprintf(&text, "  writes %s\n", line)
		}
	}
	if r.Room != nil {
		fmt.Fprintf(&text, "%s.\n", r.Room)
	}
	if len(r.Resources) > 0 {
		if text.Len() > 0 {
			text.WriteByte('\n')
		}
		writeTable(&text, r)
		writeSummary(&text, r)
	}
	return text.String()
}

func writeTable(text *bytes.Buffer, r *report) {
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	if r.DryRun {
		fmt.Fprintln(table, "RESOURCE\tOBJECTS\tCHECKED\tCONCURRENT\tDELETED\tFAILED")
	} else {
		fmt.Fprintln(table, "RESOURCE\tOBJECTS\tREWRITTEN\tUNCHANGED\tCONCURRENT\tDELETED\tFAILED")
	}
	for _, t := range r.Resources {
		passed := fmt.Sprintf("%d\t%d", t.Rewritten, t.Unchanged)
		if r.DryRun {
			passed = fmt.Sprint(t.Checked)
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%d\t%d\t%d\n", t.Resource, t.Objects, passed, t.Concurrent, t.Deleted, t.Failed)
	}
	_ = table.Flush() // a bytes.Buffer does not fail
	text.WriteByte('\n')
}

func writeSummary(text *bytes.Buffer, r *report) {
	sum := cluster.Total(r.Resources)
	if r.DryRun {
		fmt.Fprintf(text, "Dry run: nothing was written. %d of %d objects would be accepted.\n", sum.Checked, sum.Objects)
		text.WriteString("The API does not say which of them are stale; 'kmsctl inspect' does.\n")
		if len(r.Unproven) > 0 {
			fmt.Fprintf(text, "The key id has reached every API server, but it is NOT PROVEN that %d of them will write with it.\n"+
				"The real run finds out, as does 'kmsctl status --require-key'.\n", len(r.Unproven))
		}
	} else {
		fmt.Fprintf(text, "%d rewritten, %d not rewritten, in %.1f s.\n", sum.Rewritten, sum.Objects-sum.Rewritten, r.Seconds)
	}
	if sum.Unchanged > 0 {
		fmt.Fprintf(text, `%d unchanged: the API server saw no reason to store them again. Either
  - they are already under its first provider and current key id; or
  - it has not taken up the change: it reads its configuration at a restart or
    reload, and a KMS v2 key id once a minute; or
  - its encryption configuration does not list the resource; or
  - the provider is KMS v1, which cannot see a new key or format inside the
    plugin: put a provider with a new name first; or
  - only the encryption context has changed, which leaves the key id as it was:
    keep the previous context, and give the plugin a new --key-id-suffix.
`, sum.Unchanged)
	}
	if sum.Concurrent > 0 {
		fmt.Fprintf(text, "%d concurrent: another write stored them during the run.\n", sum.Concurrent)
	}
	if sum.Deleted > 0 {
		fmt.Fprintf(text, "%d deleted during the run.\n", sum.Deleted)
	}
	if sum.Failed > 0 {
		fmt.Fprintf(text, "%d failed:\n", sum.Failed)
		shown := r.Failures[:min(len(r.Failures), maxFailuresShown)]
		for _, f := range shown {
			fmt.Fprintf(text, "  %s %s: %s\n", f.Resource, terminal.Printable(path.Join(f.Namespace, f.Name)), terminal.Printable(f.Error))
		}
		if more := sum.Failed - len(shown); more > 0 {
			fmt.Fprintf(text, "  and %d more; -o json names up to %d\n", more, cluster.MaxFailures)
		}
	}
	if r.Complete && !r.DryRun {
		text.WriteString("Before removing a provider or disabling a key, prove it unused with 'kmsctl inspect'.\n")
	}
}
