package opener

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// Unopened is an object that could not be read.
type Unopened struct {
	Key    string `json:"key"`
	Reason string `json:"reason"`
}

// UnopenedList is a list of them.
type UnopenedList []Unopened

// Sort brings the failures with one reason together.
func (fs UnopenedList) Sort() {
	slices.SortFunc(fs, func(a, b Unopened) int { return cmp.Or(cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Key, b.Key)) })
}

// Text lists sorted failures under each reason, which follows label.
func (fs UnopenedList) Text(label string) string {
	var b strings.Builder
	for i, f := range fs {
		if i == 0 || f.Reason != fs[i-1].Reason {
			b.WriteString(label + " " + terminal.Printable(f.Reason) + "\n")
		}
		b.WriteString("  " + terminal.Printable(f.Key) + "\n")
	}
	if len(fs) > 0 {
		b.WriteString("\n")
	}
	return b.String()
}
