package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestLoadTakesOnlyTheFilesThatThePlanWasMadeWith(t *testing.T) {
	dir, config := t.TempDir(), configWith(aescbcRule("secrets", "first"))
	p := &Plan{Version: Version, Stages: []Stage{
		{Purpose: Today},
		{Purpose: Write, Dir: "stage-1", Outputs: map[string]string{"config.yaml": Digest([]byte(config))}},
	}}
	file := filepath.Join(dir, "stage-1", "config.yaml")
	asOnWindows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	must.WriteFile(t, filepath.Join(dir, PlanFile), asOnWindows(must.Get(p.Marshal())))
	must.WriteFile(t, file, asOnWindows("# reviewed\n"+config))
	must.Equal(t, "the plan", must.Get(must.Get(Load(dir)).Marshal()), must.Get(p.Marshal()))

	must.WriteFile(t, file, strings.Replace(config, "secrets", "pods", 1))
	_, err := Load(dir)
	must.Contain(t, fmt.Sprint(err), file+" was changed")

	must.Do(t, os.Remove(file))
	_, err = Load(dir)
	must.Contain(t, fmt.Sprint(err), "the plan is incomplete")
}

func TestParseRefusesWhatIsNoPlanOfThisVersion(t *testing.T) {
	for text, want := range map[string]string{
		`{"version": 1, "stages": [`:                       "it is not a plan",
		`{"version": 1}`:                                   "does not start from today",
		`{"version": 1, "stages": [{"purpose": "write"}]}`: "does not start from today",
		`{"version": 2, "stages": [{"purpose": "today"}]}`: "has version 2",
	} {
		_, err := Parse([]byte(text))
		must.Contain(t, fmt.Sprint(err), want)
	}
}
