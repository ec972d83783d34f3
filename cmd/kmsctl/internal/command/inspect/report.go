package inspect

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/census"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// report is the output. docs/format.md promises its JSON.
type report struct {
	Groups       []census.Group        `json:"groups"`
	Source       locate.Kind           `json:"source"`
	Revision     int64                 `json:"revision"`
	Prefix       stored.Prefix         `json:"prefix"`
	Outside      census.Outside        `json:"outsidePrefix"`
	PrefixOnly   bool                  `json:"prefixOnly,omitempty"` // etcd let nothing outside the prefix be read
	OldPlaintext int                   `json:"oldPlaintext,omitempty"`
	Keys         []census.KeyCount     `json:"keysInUse,omitempty"`
	Contexts     []census.ContextCount `json:"contextsInUse,omitempty"`
	Proofs       []census.Proof        `json:"proofs,omitempty"`

	foundIn    string
	etcdctl    string // its flags for this etcd
	historyErr error  // why OldPlaintext may be too low
}

func newReport(store *locate.Store, c *census.Census) *report {
	r := &report{Groups: c.Groups(), Source: store.Kind, Revision: store.Revision(), Prefix: store.Prefix, Outside: c.Outside, foundIn: store.FoundIn}
	r.PrefixOnly, r.etcdctl = !store.ReadAll(), store.EtcdctlFlags()
	// Secrets and encrypted objects come last, nearest the prompt.
	slices.SortStableFunc(r.Groups, func(a, b census.Group) int { return cmp.Compare(rank(a), rank(b)) })
	return r
}

func rank(g census.Group) int {
	switch {
	case g.Resource == "secrets":
		return 2
	case g.Provider != encconfig.Identity:
		return 1
	}
	return 0
}

// print returns a terminal.FailedError if a claim is not proven.
func (r *report) print(w io.Writer, format terminal.Format) error {
	if err := format.Print(w, r, func() string { return r.text(w) }); err != nil {
		return err
	}
	for _, p := range r.Proofs {
		if !p.Proven {
			return terminal.FailedError{Message: "not proven: " + p.Warning}
		}
	}
	return nil
}

// rows folds the resources that no one encrypts into one row.
func (r *report) rows() []census.Group {
	shown := map[string]bool{"secrets": true}
	for _, g := range r.Groups {
		shown[g.Resource] = shown[g.Resource] || g.Provider != encconfig.Identity
	}
	var rows []census.Group
	folded, resources := census.Group{}, 0
	for _, g := range r.Groups {
		if shown[g.Resource] {
			rows = append(rows, g)
			continue
		}
		folded, resources = census.Group{Class: g.Class, Count: folded.Count + g.Count}, resources+1
	}
	if resources > 1 {
		folded.Resource = fmt.Sprintf("(%d other resources)", resources)
	}
	if resources > 0 {
		rows = slices.Insert(rows, 0, folded)
	}
	return rows
}

func cells(g census.Group) []string {
	provider, recovery := string(g.Provider), ""
	switch {
	case g.Provider == encconfig.Identity:
		provider += " (plaintext)"
	case g.Recovery:
		recovery = "yes"
	default:
		recovery = "no"
	}
	cells := []string{g.Resource, provider, g.ProviderName, g.Format, recovery, strconv.Itoa(g.Count), g.KeyID}
	for i, cell := range cells {
		cells[i] = cmp.Or(terminal.Printable(cell), "-")
	}
	return cells
}

func (r *report) text(w io.Writer) string {
	var b strings.Builder
	if r.foundIn != "" {
		fmt.Fprintf(&b, "etcd is that of %s.\n\n", terminal.Printable(r.foundIn))
	}
	var total, encrypted, copies, plainSecrets, unparsed int
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RESOURCE\tPROVIDER\tNAME\tFORMAT\tRECOVERY\tCOUNT\tKEY ID")
	for _, g := range r.rows() {
		fmt.Fprintln(table, strings.Join(cells(g), "\t"))
		total += g.Count
		switch {
		case g.Format == census.UnknownFormat:
			unparsed += g.Count
		case g.Provider != encconfig.Identity:
			encrypted += g.Count
		case g.Resource == "secrets":
			plainSecrets += g.Count
		}
		if g.Recovery && g.Format != census.UnknownFormat {
			copies += g.Count
		}
	}
	_ = table.Flush() // a Builder never fails

	prefix := terminal.Printable(string(r.Prefix))
	fmt.Fprintf(&b, "\n%s under %s at revision %d: %d encrypted, %d of them with a recovery copy.\n",
		terminal.Plural(total, "object"), prefix, r.Revision, encrypted, copies)
	warning := terminal.Yellow.Paint(w, "Warning:")
	if plainSecrets > 0 {
		fmt.Fprintf(&b, "%s %s stored in plaintext.\n", warning, terminal.Plural(plainSecrets, "Secret"))
	}
	if unparsed > 0 {
		fmt.Fprintf(&b, "%s %s damaged or in an unknown format; 'kmsctl repair' names them.\n", warning, terminal.Plural(unparsed, "value"))
	}
	if r.Outside.Encrypted > 0 {
		fmt.Fprintf(&b, "%s %s outside %s, left out of this table; see --etcd-prefix.\n",
			warning, terminal.Plural(r.Outside.Encrypted, "encrypted value"), prefix)
	}
	if r.PrefixOnly {
		fmt.Fprintf(&b, "This client may read nothing outside %s.\n", prefix)
	}
	if r.historyErr != nil {
		fmt.Fprintf(&b, "%s old revisions may hold plaintext: %s.\n", warning, terminal.Printable(r.historyErr.Error()))
	}
	if r.OldPlaintext > 0 {
		fmt.Fprintf(&b, "%s etcd keeps plaintext of encrypted resources in at least %s, and so does each backup. Clear it, then take a new backup:\n"+
			"  etcdctl compact --physical %d%s\n  etcdctl defrag --cluster%[4]s\n", warning, terminal.Plural(r.OldPlaintext, "old revision"), r.Revision, r.etcdctl)
	}
	if len(r.Keys) > 0 {
		fmt.Fprintln(&b, "\nKeys in use:")
	}
	for _, k := range r.Keys {
		fmt.Fprintf(&b, "  %s  %s\n", k.Key, terminal.Plural(k.Count, "object"))
	}
	if len(r.Contexts) > 0 {
		fmt.Fprintln(&b, "\nEncryption contexts in use:")
	}
	for _, c := range r.Contexts {
		fmt.Fprintf(&b, "  %s  %s\n", terminal.Printable(cmp.Or(c.Context, "(none)")), terminal.Plural(c.Count, "object"))
	}
	for _, p := range r.Proofs {
		b.WriteString(proofText(w, p))
	}
	return b.String()
}

func proofText(w io.Writer, p census.Proof) string {
	if p.Proven {
		return fmt.Sprintf("\n%s %s.\nThis does not cover:\n  - %s\n",
			terminal.Green.Paint(w, "PROVEN:"), terminal.Printable(p.Claim), strings.Join(p.NotCovered, "\n  - "))
	}
	var b strings.Builder
	fmt.Fprintf(&b, "\n%s %s.\n", terminal.Red.Paint(w, "NOT PROVEN:"), terminal.Printable(p.Warning))
	for _, o := range p.Obstacles {
		b.WriteString("  ")
		if o.Count > 0 {
			b.WriteString(terminal.Plural(o.Count, "object") + ", ")
		}
		fmt.Fprintln(&b, terminal.Printable(o.Reason))
		for _, key := range o.Examples {
			fmt.Fprintln(&b, "   ", terminal.Printable(key))
		}
		if more := o.Count - len(o.Examples); more > 0 {
			fmt.Fprintf(&b, "    and %d more\n", more)
		}
	}
	return b.String()
}
