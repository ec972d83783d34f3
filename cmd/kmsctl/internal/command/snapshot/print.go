package snapshot

import (
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/backup"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

func describe(file backup.Part) string {
	switch file.Holds {
	case backup.MainEtcd:
		return "the main etcd; its checksum matches"
	case backup.Configuration:
		return "the node's configuration, with paths from /"
	}
	return "the etcd for " + file.Holds + "; its checksum matches"
}

func text(w io.Writer, r *backup.Report) string {
	var b strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintln(&b, label+terminal.Printable(fmt.Sprintf(format, args...)))
	}
	for _, file := range r.Files {
		line("Saved ", "%s (%s): %s.", file.Path, humanize.IBytes(uint64(file.Bytes)), describe(file))
	}
	warning := terminal.Yellow.Paint(w, "Warning: ")
	if len(r.WithSecrets) > 0 {
		line(warning, "the saved configuration has the local keys or credentials of %s; keep it apart from the snapshot.", strings.Join(r.WithSecrets, ", "))
	}
	if len(r.Redacted) > 0 {
		line(warning, "the local keys or credentials of %s stayed on the node; a restore needs your own copy of them.", strings.Join(r.Redacted, ", "))
	}
	for _, g := range opener.Groups(r.Unreadable) {
		line(terminal.Red.Paint(w, string(g.Cause)+": "), "%s, such as %s", terminal.Plural(len(g.Keys), "object"), g.Keys[0])
		line("  cause: ", "%s", g.Detail())
		line("  cure:  ", "%s", g.Cure)
	}
	for _, problem := range r.Problems {
		line(terminal.Red.Paint(w, "FAILED: "), "%s.", problem)
	}
	if r.Objects > 0 {
		line("", "Opened %d of %s through the node's providers; %d are encrypted.", r.Objects-len(r.Unreadable), terminal.Plural(r.Objects, "saved object"), r.Encrypted)
	}
	for _, limit := range r.NotCovered {
		line("This does not cover ", "%s.", limit)
	}
	return b.String()
}
