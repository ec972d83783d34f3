package node

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

func TestWriteKeepsModeAndLinksAndLeavesNoDraft(t *testing.T) {
	root := t.TempDir()
	h, manifests := Host{Tree: nodefs.Tree(root)}, filepath.Join(root, "etc/kubernetes/manifests")
	must.Do(t, h.Write(plan.File{Path: "/etc/kubernetes/manifests/a b.yaml", Mode: "0640", Group: "root"}, []byte("one")))
	must.Do(t, os.Symlink("/etc/kubernetes/manifests/a b.yaml", filepath.Join(root, "link")))
	must.Do(t, os.WriteFile(filepath.Join(root, "etc/kubernetes", draftName), []byte("left by a killed run"), 0o666))
	must.Do(t, h.Write(plan.File{Path: "/link", Mode: "0600"}, []byte("two")))

	file := filepath.Join(manifests, "a b.yaml")
	if text, mode := string(must.Get(os.ReadFile(file))), must.Get(os.Stat(file)).Mode(); text != "two" || mode != 0o640 {
		t.Errorf("the file holds %q, with the mode %v", text, mode)
	}
	if names := slices.Concat(h.Tree.Names("/etc/kubernetes"), h.Tree.Names("/etc/kubernetes/manifests")); len(names) != 2 {
		t.Errorf("the folders hold %q", names)
	}
}

func TestARequestThatWasHeldUpChangesNothing(t *testing.T) {
	stage := func(text string) plan.Stage {
		return plan.Stage{Plugin: plan.Plugin{Component: plan.Component{Files: []plan.File{{Path: "/file", Content: text, Digest: plan.Digest([]byte(text))}}}}}
	}
	p := &plan.Plan{Stages: []plan.Stage{stage("zero"), stage("one"), stage("two")}}
	h := Host{Tree: nodefs.Tree(t.TempDir())}
	must.Do(t, h.Write(plan.File{Path: "/file"}, []byte("zero")))
	for i, step := range []struct {
		action  Action
		stage   int
		refused bool
		want    string
	}{
		{PlacePlugin, 2, true, "zero"}, {PlacePlugin, 1, false, "one"}, {Finish, 1, false, "one"}, {RestorePlugin, 1, false, "one"},
		{PlacePlugin, 2, false, "two"}, {PlacePlugin, 1, true, "two"}, {RestorePlugin, 1, false, "two"},
		{RestorePlugin, 2, false, "one"}, {PlacePlugin, 2, true, "one"}, {Finish, 2, true, "one"}, {Abandon, 2, false, "one"},
	} {
		answer := h.Do(t.Context(), Request{Action: step.action, Plan: p, Stage: step.stage})
		if got := string(must.Get(h.Read("/file")).Data); got != step.want || (answer.Error != "") != step.refused {
			t.Fatalf("request %d, %+v: the file holds %q, and the error is %q", i, step, got, answer.Error)
		}
	}
}

func TestAScriptThatIsCutShortIsRefused(t *testing.T) {
	script := must.Get(Script("kmsctl", Request{Action: Inspect, LockHolder: "$(reboot)\nEND_OF_REQUEST"}))
	lines := strings.Split(script, "\n")
	request := strings.Join(lines[2:len(lines)-2], "\r\n")
	if r, err := readRequest(strings.NewReader(request)); err != nil || !strings.HasPrefix(r.LockHolder, "$(reboot)") || strings.Contains(script, "reboot") {
		t.Errorf("got %+v and %v from:\n%s", r, err, script)
	}
	if _, err := readRequest(strings.NewReader(request[:len(request)-8])); err == nil {
		t.Error("a request without its end was read")
	}
}

func TestWhatMustBeRewritten(t *testing.T) {
	writer := plan.Provider{Kind: plan.KMSv2, Name: "new", KeyID: "key#envelope"}
	v2 := func(keyID string) stored.Value {
		return stored.Value{Provider: stored.KMSv2, Name: "new", KeyID: keyID, Wrapped: ciphertext.Message{Format: ciphertext.Envelope}}
	}
	plaintext, v1 := stored.Value{Provider: stored.Identity}, stored.Value{Provider: stored.KMSv1, Name: "new"}
	for name, c := range map[string]struct {
		stage   plan.Stage
		request Request
		value   stored.Value
		want    string
	}{
		"plaintext, while it is read":     {plan.Stage{Prove: true}, Request{}, plaintext, ""},
		"plaintext, after a rewrite":      {plan.Stage{}, Request{Rewritten: true}, plaintext, "in plaintext"},
		"a provider that is dropped":      {plan.Stage{Prove: true}, Request{}, v1, `under the kms:v1 provider "new"`},
		"the planned key id":              {plan.Stage{}, Request{Rewritten: true}, v2("key#envelope,material=1"), ""},
		"another key id":                  {plan.Stage{}, Request{Rewritten: true}, v2("key"), "under the key id key"},
		"other material than is reported": {plan.Stage{}, Request{Rewritten: true, KeyID: "key#envelope,material=2"}, v2("key#envelope"), "under the key id key#envelope"},
		"an envelope, for upstream": {plan.Stage{Plugin: plan.Plugin{Upstream: true}}, Request{}, v2("key#envelope"),
			"in the envelope format, which the upstream plugin cannot read"},
	} {
		c.request.Plan = &plan.Plan{Stages: []plan.Stage{c.stage}}
		if got := misfit(c.request, plan.Rule{Affected: true, Providers: []plan.Provider{writer, {Kind: plan.Identity}}}, c.value); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
