package doctor

import (
	"fmt"
	"io"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/doctor"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// printNodes writes each node's report. It fails if one has an error, or is not complete.
func printNodes(w io.Writer, format terminal.Format, results []doctor.Result) error {
	var failed, untested []string
	for _, r := range results {
		if r.Error != "" {
			untested = append(untested, r.Node)
		} else if r.Count(finding.Error) > 0 {
			failed = append(failed, r.Node)
		}
	}
	report := struct {
		Nodes []doctor.Result `json:"nodes"`
	}{results}
	err := format.Print(w, report, func() string {
		var text strings.Builder
		for _, r := range results {
			fmt.Fprintf(&text, "== %s\n", terminal.Printable(r.Node))
			if r.Error == "" || len(r.Findings)+len(r.Passed) > 0 {
				text.WriteString(r.Text(w))
			}
			if r.Error != "" {
				fmt.Fprintf(&text, "%s: %s\n", terminal.Red.Paint(w, "not tested"), terminal.Printable(r.Error))
			}
			text.WriteString("\n")
		}
		fmt.Fprintf(&text, "%d of %s passed\n", len(results)-len(failed)-len(untested), terminal.Plural(len(results), "node"))
		return text.String()
	})
	switch {
	case err != nil:
		return err
	case len(untested) > 0:
		return fmt.Errorf("%s could not be tested in full", strings.Join(untested, ", "))
	case len(failed) > 0:
		return terminal.FailedError{Message: "there are errors on " + strings.Join(failed, ", ")}
	}
	return nil
}
