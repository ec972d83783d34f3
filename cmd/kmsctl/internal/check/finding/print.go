package finding

import (
	"fmt"
	"io"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// Print writes the report. It returns a terminal.FailedError if the report has errors.
func (r *Report) Print(w io.Writer, format terminal.Format) error {
	safe := r.Redacted()
	err := format.Print(w, safe, func() string { return safe.Text(w) })
	if err == nil && r.Count(Error) > 0 {
		return terminal.FailedError{}
	}
	return err
}

// Text returns a Redacted report as lines, in colour if w wants it.
func (r *Report) Text(w io.Writer) string {
	var b strings.Builder
	for _, pass := range r.Passed {
		fmt.Fprintf(&b, "%s: %s [%s]\n", terminal.Green.Paint(w, "pass"), terminal.Printable(pass.Message), pass.ID)
	}
	for _, f := range r.Findings {
		colour := terminal.Yellow
		if f.Severity == Error {
			colour = terminal.Red
		}
		if f.File != "" {
			fmt.Fprintf(&b, "%s: ", terminal.Printable(yamlfile.Pos{File: f.File, Line: f.Line}.String()))
		}
		fmt.Fprintf(&b, "%s: %s [%s]\n    fix: %s\n", colour.Paint(w, string(f.Severity)), terminal.Printable(f.Message), f.ID, terminal.Printable(f.Fix))
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&b, "note: %s\n", terminal.Printable(note))
	}
	fmt.Fprintf(&b, "%s, %s\n", terminal.Plural(r.Count(Error), "error"), terminal.Plural(r.Count(Warning), "warning"))
	return b.String()
}
