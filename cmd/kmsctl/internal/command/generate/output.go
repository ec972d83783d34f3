package generate

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// printFiles prints one stream, which is valid YAML unless it holds HCL or a unit.
func printFiles(w io.Writer, files []render.Output) error {
	var text strings.Builder
	for _, f := range files {
		if f.Name == render.StepsFile {
			f.Content = render.PrefixLines("# ", f.Content) + "\n"
		}
		fmt.Fprintf(&text, "---\n# File: %s\n%s", f.Name, f.Content)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func printWritten(w io.Writer, dir string, files []render.Output) error {
	var text strings.Builder
	for _, f := range files {
		fmt.Fprintln(&text, "wrote", terminal.Printable(filepath.Join(dir, f.Name)))
	}
	fmt.Fprintf(&text, "\n%s", terminal.PrintableLines(files[len(files)-1].Content))
	_, err := io.WriteString(w, text.String())
	return err
}
