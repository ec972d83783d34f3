package node

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestARequestThatIsCutShortIsRefused(t *testing.T) {
	const hostile = "$(reboot)\nEND_OF_REQUEST"
	packed := strings.ReplaceAll(must.Get(Pack(Request{Action: Inspect, EtcdPrefix: hostile})), "\n", "\r\n")
	if r, err := unpack[Request](strings.NewReader(packed)); err != nil || r.EtcdPrefix != hostile || strings.Contains(packed, "reboot") {
		t.Errorf("got %+v and %v from:\n%s", r, err, packed)
	}
	if _, err := unpack[Request](strings.NewReader(packed[:len(packed)-10])); err == nil {
		t.Error("a request without its end was read")
	}
}

func TestAnAnswerIsFoundAmongWhatALoginPrints(t *testing.T) {
	var out bytes.Buffer
	out.WriteString("Welcome, with no line end")
	writeProgress(&out, "")
	writeProgress(&out, "two\nlines")
	must.Do(t, writeAnswer(&out, Answer{Backup: "/folder"}))
	whole := out.String()
	for name, output := range map[string]string{
		"ssh": whole + "Goodbye\n", "a terminal": strings.ReplaceAll(whole, "\n", "\r\n"), "SSM": strings.TrimSpace(whole) + "\tstandard error\n",
	} {
		var progress []string
		a, err := ReadAnswer(strings.NewReader(output), func(line string) { progress = append(progress, line) })
		if err != nil || a.Backup != "/folder" || !slices.Equal(progress, []string{"", "two lines"}) {
			t.Errorf("%s: got %+v, %v and %q", name, a, err, progress)
		}
	}
	if _, err := ReadAnswer(strings.NewReader(whole[:len(whole)-8]), nil); !errors.Is(err, ErrNoAnswer) {
		t.Errorf("an answer without its end gave %v", err)
	}
}
