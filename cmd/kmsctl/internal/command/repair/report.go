package repair

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// report is the output. docs/format.md promises its JSON.
type report struct {
	OK         bool                `json:"ok"`
	Members    etcd.Members        `json:"members"`
	Objects    int                 `json:"objects"`
	Encrypted  int                 `json:"encrypted"`
	Unreadable []opener.Unreadable `json:"unreadable"` // after the changes
	Changes    []change            `json:"changes"`
	Refusals   []string            `json:"refusals"` // why nothing was, or may be, changed
	NotCovered []string            `json:"notCovered,omitempty"`
}

type action string

const (
	restored action = "restored"
	deleted  action = "deleted"
)

type change struct {
	Key            string `json:"key"`
	Action         action `json:"action"`
	BackupRevision int64  `json:"backupRevision,omitempty"` // when the restored value was written
	Quarantine     string `json:"quarantine"`               // the file with the old bytes
}

func (r *report) refuse(format string, args ...any) {
	r.Refusals = append(r.Refusals, fmt.Sprintf(format, args...))
}

func (r *report) print(w io.Writer, format terminal.Format) error {
	return format.Print(w, r, func() string { return r.text(w) })
}

func (r *report) text(w io.Writer) string {
	var b strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintln(&b, label+terminal.Printable(fmt.Sprintf(format, args...)))
	}
	list := func(keys []string) {
		for _, key := range keys {
			line("  ", "%s", key)
		}
	}
	for _, m := range r.Members {
		if len(m.Odd) > 0 {
			line("", "etcd member %s differs on %s:", m, terminal.Plural(len(m.Odd), "key"))
			list(m.Odd)
		}
	}
	for _, c := range r.Changes {
		line(terminal.Green.Paint(w, string(c.Action)+": "), "%s", c.Key)
		if c.Action == restored {
			line("  ", "It is as it was at revision %d. Any changes to it since the backup are lost.", c.BackupRevision)
			line("  ", "It is stored as it was then, perhaps in plaintext or under an earlier key; 'kmsctl migrate' rewrites it.")
		} else {
			line("  ", "Its finalizers did not run. Create it again if it is needed.")
		}
		line("  ", "The old bytes are in %s", c.Quarantine)
	}
	for _, g := range opener.Groups(r.Unreadable) {
		line(terminal.Red.Paint(w, string(g.Cause)+": "), "%s", terminal.Plural(len(g.Keys), "object"))
		list(g.Keys)
		line("  cause: ", "%s", g.Detail())
		line("  cure:  ", "%s", g.Cure)
	}
	if slices.ContainsFunc(r.Unreadable, func(o opener.Unreadable) bool { return o.Cause != opener.Damaged }) {
		line(terminal.Yellow.Paint(w, "Warning: "), "only the cause %q means that stored bytes are lost. Kubernetes 1.37 lets a deletion with "+
			"ignoreStoreReadErrorWithClusterBreakingPotential destroy any of these objects, even an intact one; apply the cure instead.", opener.Damaged)
	}
	for _, refusal := range r.Refusals {
		line(terminal.Red.Paint(w, "Nothing was changed: "), "%s.", refusal)
	}
	if r.Objects > 0 {
		line("", "Checked %s, %d of them encrypted, in an etcd of %s: %d unreadable, %d changed.", terminal.Plural(r.Objects, "object"),
			r.Encrypted, terminal.Plural(len(r.Members), "member"), len(r.Unreadable), len(r.Changes))
		for _, limit := range r.NotCovered {
			line("This does not cover ", "%s.", limit)
		}
	}
	return b.String()
}
