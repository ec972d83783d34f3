//go:build e2e

package bench

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

// unmeasured stands for a figure that this run lacks, such as the upstream plugin's.
// Arithmetic carries it through.
var unmeasured = math.NaN()

// A bound is a target. The zero bound is no target.
type bound struct {
	words string
	value float64
	met   func(float64) bool
}

func atMost(v float64) bound  { return bound{"at most", v, func(x float64) bool { return x <= v }} }
func atLeast(v float64) bound { return bound{"at least", v, func(x float64) bool { return x >= v }} }

// A row is one line of the table. A missed target is reported, not a failure.
type row struct {
	work, unit               string
	ours, theirs             float64
	oursDetail, theirsDetail string
	target                   bound
}

func (r row) String() string {
	target := ""
	if r.target.met != nil {
		verdict := "**missed**"
		if math.IsNaN(r.ours) {
			verdict = "not measured"
		} else if r.target.met(r.ours) {
			verdict = "met"
		}
		target = fmt.Sprintf("%s %s: %s", r.target.words, number(r.target.value), verdict)
	}
	return fmt.Sprintf("| %s | %s | %s | %s |", r.work,
		cell(figure(r.ours, r.unit), r.oursDetail), cell(figure(r.theirs, r.unit), r.theirsDetail), target)
}

func cell(main, detail string) string {
	if main != "" && detail != "" {
		return main + " (" + detail + ")"
	}
	return cmp.Or(main, detail, "–")
}

// figure writes a value with its unit, or nothing if it is unmeasured.
func figure(value float64, unit string) string {
	switch {
	case math.IsNaN(value):
		return ""
	case unit == "", strings.HasPrefix(unit, "%"), strings.HasPrefix(unit, "×"):
		return number(value) + unit
	default:
		return number(value) + " " + unit
	}
}

// number writes three significant digits, or all those before the point.
func number(value float64) string {
	if value < 100 {
		return strconv.FormatFloat(value, 'g', 3, 64)
	}
	text := strconv.FormatFloat(value, 'f', 0, 64)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// results gathers what the benchmarks of this run measure.
var results report

type report struct{ rows []row }

func (r *report) add(b *testing.B, rows ...row) {
	b.Helper()
	b.ReportMetric(0, "ns/op") // the time of a whole benchmark means nothing
	r.rows = append(r.rows, rows...)
}

// print writes the table in Markdown.
func (r *report) print() {
	if len(r.rows) == 0 {
		return
	}
	fmt.Printf("\nEmulated KMS; %d cores, %s/%s, %s\n\n", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
	fmt.Println("| Work | This daemon | Upstream plugin | Target |\n|---|---|---|---|")
	for _, line := range r.rows {
		fmt.Println(line)
	}
	fmt.Println()
	if os.Getenv("PEER_BINARY") == "" {
		fmt.Println("The upstream plugin was NOT measured: set PEER_BINARY to a build of it.")
	}
}
