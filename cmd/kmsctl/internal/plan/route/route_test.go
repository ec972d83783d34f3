package route

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

const (
	keyA   = "arn:aws:kms:eu-west-1:111122223333:key/aaaaaaaa-1111-2222-3333-444444444444"
	keyB   = "arn:aws:kms:eu-west-1:111122223333:key/bbbbbbbb-1111-2222-3333-444444444444"
	farKey = "arn:aws:kms:us-east-1:111122223333:key/dddddddd-1111-2222-3333-444444444444"
)

func plugin(keys string, flags ...string) *state.PluginSetup {
	return state.NewPluginSetup(config.Split(append(flags, "--key="+keys, "--listen=/a.sock,/b.sock")))
}

// today has two plugins with two sockets each, and a rule for each socket. The first ones speak KMS v2.
func today() state.State {
	s := state.State{Plugins: map[string]*state.PluginSetup{"one": plugin(keyA + "," + keyA), "two": plugin(keyA + "," + keyA)}}
	for _, name := range s.PluginNames() {
		for position, kind := range []encconfig.Kind{encconfig.KMSv2, encconfig.KMSv1} {
			provider := state.BoundProvider{Kind: kind, Name: fmt.Sprint(name, position), Socket: state.Socket{Plugin: name, Position: position}}
			s.Rules = append(s.Rules, state.BoundRule{Resources: []string{provider.Name}, Providers: []state.BoundProvider{provider}})
		}
	}
	return s
}

func outline(r Route) string {
	var words []string
	for _, step := range r.Steps {
		words = append(words, string(step.Purpose)+map[bool]string{true: "+"}[step.Rewrite])
	}
	return fmt.Sprint(words, r.Affected, r.RetiredKeys())
}

func TestNoSocketIsSpecial(t *testing.T) {
	for name, c := range map[string]struct {
		wanted         *state.PluginSetup
		steps, affects string
	}{
		"nothing":            {plugin(keyA + "," + keyA), "today", "false false"},
		"a setting":          {plugin(keyA+","+keyA, "--debug"), "today write", "false false"},
		"a key on v2":        {plugin(keyB + "," + keyA), "today write+", "true false"},
		"a key on v1":        {plugin(keyA + "," + keyB), "today read write+ forget", "false true"},
		"a far key":          {plugin(farKey + "," + keyA), "today read write+ forget", "true false"},
		"the second context": {plugin(keyA+","+keyA, "--encryption-context=", "--encryption-context=a=b"), "today read write+ forget", "false true"},
		"the format of both": {plugin(keyA+","+keyA, "--format=envelope"), "today read write+ forget", "true true"},
	} {
		for which, affected := range map[string]string{"one": c.affects + " false false", "two": "false false " + c.affects} {
			from := today()
			wanted := Wanted{Plugins: maps.Clone(from.Plugins), Goals: make([]Goal, 4)}
			wanted.Plugins[which] = c.wanted
			// The other plugin still has the old key, so it is never retired.
			must.Equal(t, name+" of "+which, outline(must.Get(Find(from, wanted))), "["+c.steps+"] ["+affected+"] []")
		}
	}
}

func TestAKeyIsRetiredOnceNoSocketNamesIt(t *testing.T) {
	wanted := Wanted{Plugins: map[string]*state.PluginSetup{"one": plugin(keyB + "," + keyB), "two": plugin(keyB + "," + keyB)}, Goals: make([]Goal, 4)}
	must.Equal(t, "retired", fmt.Sprint(must.Get(Find(today(), wanted)).RetiredKeys()), "["+keyA+"]")
	wanted.Plugins["two"] = plugin(keyB + ",alias/any")
	must.Equal(t, "beside an alias", len(must.Get(Find(today(), wanted)).RetiredKeys()), 0)
}

func TestPlaintextNeedsAGoal(t *testing.T) {
	from := today()
	from.Rules[0].Providers = slices.Insert(from.Rules[0].Providers, 0, state.Identity)
	wanted := Wanted{Plugins: from.Plugins, Goals: []Goal{{Prune: true}, {}, {}, {}}}
	_, err := Find(from, wanted)
	must.Contain(t, fmt.Sprint(err), "would decrypt")

	wanted.Goals[0].Plaintext = true
	r := must.Get(Find(from, wanted))
	must.Equal(t, "the route", fmt.Sprint(outline(r), r.Decrypts()), "[today+ forget] [true false false false] [][one0]")
}

func TestANameOfAnOldBackupDoesNotComeBack(t *testing.T) {
	names := providerNames{"aws-kms-v1-7": true, "aws-kms-v2": true}
	must.Equal(t, "names", names.next(encconfig.KMSv1)+" "+names.next(encconfig.KMSv2), "aws-kms-v1-8 aws-kms-v2-2")
}
