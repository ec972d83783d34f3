package rekey

import (
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/rewrap"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

func (o *options) text(w io.Writer, r *rewrap.Report) string {
	if !r.Written {
		return r.Failures.Text(terminal.Red.Paint(w, "FAILED:")) + droppedText("Cannot open", r)
	}
	var b strings.Builder
	b.WriteString(r.Failures.Text(terminal.Yellow.Paint(w, "DROPPED:")))
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RESOURCE\tPROVIDER\tNAME\tVALUES\tRE-KEYED")
	for _, g := range r.Groups {
		done := "yes"
		if !g.Provider.IsKMS() {
			done = "no: a local key"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\n", terminal.Printable(g.Resource), g.Provider, terminal.Printable(g.ProviderName), g.Values, done)
	}
	_ = table.Flush() // a Builder cannot fail

	fmt.Fprintf(&b, "\n%sWrote %s, and read it back: %s re-keyed, old revisions included; %s dropped.\n", droppedText("Dropped", r),
		terminal.Printable(o.out), terminal.Plural(r.Rekeyed, "value"), terminal.Plural(len(r.Failures), "live object"))
	key := o.to.Keys[0]
	fmt.Fprintf(&b, "To read it, keep the providers' names, and give the plugin --key=%s and %s.\n", key.Name, contextText(key.Context))
	b.WriteString("The data keys have not changed. After the restore, 'kmsctl migrate' replaces those of KMS v2.\n")
	b.WriteString(o.outsideText(w, r.Outside))
	if r.NoProof != "" {
		fmt.Fprintf(&b, "%s %s. etcd restores the output, but kmsctl proves nothing from it.\n", terminal.Yellow.Paint(w, "This is no proof:"), terminal.Printable(r.NoProof))
	}
	return b.String()
}

func (o *options) outsideText(w io.Writer, outside rewrap.Outside) string {
	if outside.Values == 0 && len(outside.Prefixes) == 0 {
		return ""
	}
	text := fmt.Sprintf("%s everything outside %s is byte for byte as it was, with %s.\n",
		terminal.Yellow.Paint(w, "Not re-keyed:"), terminal.Printable(string(stored.NewPrefix(o.prefix))), terminal.Plural(outside.Values, "KMS value"))
	for _, prefix := range outside.Prefixes {
		text += fmt.Sprintf("  To re-key another cluster, run this again on the output with --etcd-prefix %s\n", terminal.Printable(path.Clean(string(prefix))))
	}
	return text
}

func droppedText(verb string, r *rewrap.Report) (text string) {
	for _, d := range r.DroppedRevisions {
		text += fmt.Sprintf("%s %s: %s\n", verb, terminal.Plural(d.Count, "old revision"), terminal.Printable(d.Reason))
	}
	return text
}

func contextText(ec map[string]string) string {
	if len(ec) == 0 {
		return "no --encryption-context"
	}
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(ec)) {
		pairs = append(pairs, name+"="+ec[name])
	}
	return "the encryption context " + terminal.Printable(strings.Join(pairs, ", "))
}
