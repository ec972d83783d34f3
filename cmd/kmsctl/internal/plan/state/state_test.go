package state

import (
	"fmt"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

const (
	keyA   = "arn:aws:kms:eu-west-1:111122223333:key/aaaaaaaa-1111-2222-3333-444444444444"
	keyB   = "arn:aws:kms:eu-west-1:111122223333:key/bbbbbbbb-1111-2222-3333-444444444444"
	keyC   = "arn:aws:kms:eu-west-1:111122223333:key/cccccccc-1111-2222-3333-444444444444"
	farKey = "arn:aws:kms:us-east-1:111122223333:key/dddddddd-1111-2222-3333-444444444444"
)

// plugin has two sockets, with these keys.
func plugin(t *testing.T, keys string, flags ...string) *PluginSetup {
	t.Helper()
	p := NewPluginSetup(config.Split(append(flags, "--key="+keys, "--listen=/a.sock,/b.sock")))
	must.Do(t, p.Problem)
	return p
}

func TestEachSocketReadsByItself(t *testing.T) {
	old := plugin(t, keyA+","+keyB, "--allowed-keys="+keyA+","+farKey)
	now := plugin(t, keyA+","+keyB, "--allowed-keys="+keyC)
	must.Equal(t, "what the second names", fmt.Sprint(old.NamedKeys(1)), fmt.Sprint([]string{keyB, keyA}))
	must.Equal(t, "the first reads as much", now.ReadsAllOf(0, old), true)
	must.Equal(t, "the second reads as much", now.ReadsAllOf(1, old), false)
	must.Equal(t, "a list is as good as none", now.ReadsAllOf(0, plugin(t, keyA+","+keyB)), false)
}

func TestAPluginLearnsForEverySocket(t *testing.T) {
	old := plugin(t, keyA+","+keyB, "--allowed-keys="+keyA, "--encryption-context=a=1", "--encryption-context=b=2")
	now := plugin(t, farKey+","+keyC, "--allowed-keys="+keyC)
	learnt := now.Clone()
	learnt.Learn(old)
	must.Do(t, learnt.Problem)
	must.Equal(t, "before", now.ReadsWritesOf(old), false)
	must.Equal(t, "after", learnt.ReadsWritesOf(old) && learnt.ReadsAllOf(0, old) && learnt.ReadsAllOf(1, old), true)
	must.Equal(t, "it writes as before", learnt.Wrapping(0), now.Wrapping(0))
}

func TestTidyKeepsWhatAnotherSocketNeeds(t *testing.T) {
	flags := []string{"--previous-key=" + keyA, "--previous-encryption-context=a=1", "--encryption-context=a=1"}
	differing, alike := plugin(t, keyA+","+keyB, flags...), plugin(t, keyA+","+keyA, append(flags, "--encryption-context=a=1")...)
	differing.Tidy()
	alike.Tidy()
	must.Equal(t, "kept", len(differing.Config.PreviousKeys)+len(differing.Config.PreviousContexts), 2)
	must.Equal(t, "kept where both have them", len(alike.Config.PreviousKeys)+len(alike.Config.PreviousContexts), 0)
}

func TestSeparateChangesNoResourcesProviders(t *testing.T) {
	local := BoundProvider{Kind: encconfig.AESCBC, Name: "key1"}
	rules := BoundRules{{Resources: []string{"secrets", "pods."}, Providers: []BoundProvider{local}}, {Resources: []string{"*.apps"}, Providers: []BoundProvider{local, Identity}}}
	for entry, count := range map[string]int{"pods": 3, "deployments.apps": 3, "*.apps": 2, "*.*": 3} {
		from := rules.For(encconfig.ParseResource(entry), encconfig.Newest)
		separated := rules.Separate([]string{entry}, from)
		own := separated[separated.For(encconfig.ParseResource(entry), encconfig.Newest)]
		want := []BoundProvider{Identity}
		if from >= 0 {
			want = rules[from].Providers
		}
		must.Equal(t, entry, fmt.Sprint(len(separated), own.Resources, own.Providers), fmt.Sprint(count, []string{entry}, want))
	}
	must.Equal(t, "the original", fmt.Sprint(rules[0].Resources), "[secrets pods.]")
}
