package planner

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// mistakes each replace one piece of the planner's source, by its path from plan/.
var mistakes = []struct{ what, file, right, wrong string }{
	{"never has a read stage", "route/route.go", "if plugins.mustLearnFirst() || !rules.read.SameProviders(today.Rules) {", "if false {"},
	{"has no read stage for a plugin", "route/route.go", "plugins.mustLearnFirst() || ", ""},
	{"has no read stage for a provider", "route/route.go", " || !rules.read.SameProviders(today.Rules)", ""},
	{"stops reading without a rewrite", "route/route.go", "if rules.moves || readsLess(final, r.last().State) {", "if rules.moves {"},
	{"decrypts unasked", "route/route.go", "if decrypts && !r.goals[i].Plaintext {", "if decrypts && false {"},
	{"does not teach the new before writing it", "route/plugins.go", "c.read.Learn(c.write)", ""},
	{"forgets the old as it learns the new", "route/plugins.go", "c.read.Learn(old)", ""},
	{"forgets the old as it writes the new", "route/plugins.go", "c.write.Learn(old)", ""},
	{"keeps the key id under a new context", "route/plugins.go", "c.changeKeyID(socket)\n", "\n"},
	{"keeps the name of a v1 provider", "route/rules.go", "goal.Kind == encconfig.KMSv1 && socket.outdated", "false"},
	{"drops the old providers as it writes the new", "route/rules.go", "= slices.Insert(readers, 0, writer),", "= slices.Insert(slices.Clip(kept), 0, writer),"},
	{"does not rewrite a second socket's rule", "route/rules.go", "|| dependsOnChange)", "|| dependsOnChange && false)"},
	{"does not say that the key changes", "route/describe.go", `from("the key"+where, old.Keys[socket].String(), final.Keys[socket].String(), "key")`, `told = append(told, "key")`},
	{"takes every key to be at home", "state/reading.go", "allowed && p.atHome(socket, key)", "allowed"},
	{"teaches only the first socket", "state/reading.go", "for socket := range p.Keys {\n\t\tfor _, key := range p.MissingKeys", "for socket := range 1 {\n\t\tfor _, key := range p.MissingKeys"},
	{"ignores the context of what is written", "state/reading.go", " && slices.Contains(p.contexts(socket), written.Context)", ""},
}

// Each mistake is compiled in, and the drawn changes run until one fails. That must be verify's doing.
func TestVerifyCatchesAWrongPlanner(t *testing.T) {
	if os.Getenv("E2E_FULL") == "" {
		t.Skip("it compiles the planner once for each mistake; see make e2e-full")
	}
	for _, m := range mistakes {
		t.Run(m.what, func(t *testing.T) {
			file := must.Get(filepath.Abs(filepath.Join("..", m.file)))
			source := string(must.Get(os.ReadFile(file)))
			must.Equal(t, "places with the right code", strings.Count(source, m.right), 1)
			overlay := struct{ Replace map[string]string }{map[string]string{file: must.TempFile(t, strings.Replace(source, m.right, m.wrong, 1))}}

			output, _ := exec.CommandContext(t.Context(), "go", "test", "-overlay", must.TempFile(t, string(must.Get(json.Marshal(overlay)))),
				"-vet=off", "-count=1", "-failfast", "-run", "^TestEveryDrawnChangeIsSafeAndArrives$").CombinedOutput() // it is meant to fail
			if !strings.Contains(string(output), "the plan is not safe") {
				t.Errorf("verify did not refuse:\n%s", output)
			}
		})
	}
}
