// Package layout holds the imports to the pictures in docs/architecture.md.
package layout

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

const (
	module = "github.com/aws-encryption-provider/aws-encryption-provider/"
	kmsctl = "cmd/kmsctl/internal/"
)

// onlyFiles are the parts of kmsctl that reach no cluster.
var onlyFiles = []string{"encconfig", "files", "check", "render", "plan", "verify"}

func under(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") })
}

// brokenRule returns the rule that an import breaks, or "".
func brokenRule(from, to string) string {
	part, inKmsctl := strings.CutPrefix(from, kmsctl)
	part = strings.TrimPrefix(part, "command/")
	own := kmsctl + "command/" + strings.Split(part, "/")[0]
	switch {
	case under(to, "internal/testing") && !under(from, "internal/testing", "test"):
		return "only tests use internal/testing"
	case inKmsctl && under(to, kmsctl+"command") && (!under(from, own) || !under(to, own)):
		return "only main imports a command"
	case under(from, kmsctl+"terminal", kmsctl+"newfile") && under(to, "cmd"):
		return "terminal and newfile import nothing of kmsctl"
	case inKmsctl && under(part, onlyFiles...) && !under(from, kmsctl+"command") && under(to, kmsctl+"cluster", kmsctl+"storage", kmsctl+"rollout"):
		return part + " knows only files"
	case under(from, kmsctl+"verify", kmsctl+"check", kmsctl+"files", kmsctl+"encconfig") || from == kmsctl+"plan":
		if under(to, kmsctl+"render") || strings.HasPrefix(to, kmsctl+"plan/") {
			return "verify, and all that it uses, knows neither the planner nor render"
		}
	case under(from, kmsctl+"storage") && under(to, kmsctl+"cluster"):
		return "storage works with no API server"
	case under(from, "internal/config") && under(to, "pkg", "plugin", "healthz") && to != "pkg/ciphertext":
		return "internal/config only parses, and internal/setup makes the daemon's parts"
	}
	return ""
}

func TestImportsRunOneWay(t *testing.T) {
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	must.Do(t, err)
	if !strings.Contains(string(listing), kmsctl+"command/check") {
		t.Fatalf("kmsctl is missing from:\n%s", listing)
	}
	for line := range strings.Lines(string(listing)) {
		packages := strings.Fields(line)
		from := strings.TrimPrefix(packages[0], module)
		for _, imported := range packages[1:] {
			if to, ours := strings.CutPrefix(imported, module); ours && brokenRule(from, to) != "" {
				t.Errorf("%s imports %s, but %s", from, to, brokenRule(from, to))
			}
		}
	}
}
