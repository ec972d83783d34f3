package generate

import (
	"reflect"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestPolicyFollowsTheOptions(t *testing.T) {
	const chinaKey = "arn:aws-cn:kms:cn-north-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab"
	replica := strings.Replace(multiRegionKey, "eu-west-1", "us-east-1", 1)
	use := func(when *render.Condition, keys ...string) render.Statement {
		return render.Statement{Effect: "Allow", Action: []string{"kms:Encrypt", "kms:Decrypt"}, Resource: keys, Condition: when}
	}
	inContext := &render.Condition{
		Pairs: map[string]string{"kms:EncryptionContext:cluster": "prod", "kms:EncryptionContext:by": "${$}{aws:username}"},
		Names: map[string][]string{"kms:EncryptionContextKeys": {"by", "cluster", "k8s-kms-plugin/purpose"}},
	}
	const context = "--encryption-context=cluster=prod,by=${aws:username}"
	for name, c := range map[string]struct {
		flags []string
		want  []render.Statement
	}{
		"a key":             {nil, []render.Statement{use(nil, render.ExampleKey)}},
		"another partition": {[]string{"--key", chinaKey}, []render.Statement{use(nil, chinaKey)}},
		"a key id":          {[]string{"--key", "1234abcd-12ab-34cd-56ef-1234567890ab", "--key-arn", render.ExampleKey}, []render.Statement{use(nil, render.ExampleKey)}},
		"a moving alias":    {[]string{"--key", "alias/k8s", "--key-arn", render.ExampleKey + "," + earlierKey}, []render.Statement{use(nil, render.ExampleKey, earlierKey)}},
		"replicas":          {[]string{"--key", multiRegionKey, "--replica-regions=us-east-1,eu-west-1"}, []render.Statement{use(nil, multiRegionKey, replica)}},
		"an alias's replicas": {
			[]string{"--key", "alias/k8s", "--key-arn", multiRegionKey, "--replica-regions=us-east-1"},
			[]render.Statement{use(nil, multiRegionKey, replica)},
		},
		"a context":               {[]string{context}, []render.Statement{use(inContext, render.ExampleKey)}},
		"a context, and envelope": {[]string{context, "--format=envelope"}, []render.Statement{use(inContext, render.ExampleKey)}},
		"names that differ by case": {
			[]string{"--encryption-context=a=1,A=2"},
			[]render.Statement{use(&render.Condition{Names: map[string][]string{"kms:EncryptionContextKeys": {"A", "a", "k8s-kms-plugin/purpose"}}}, render.ExampleKey)},
		},
		"an earlier key": {
			[]string{context, "--allowed-keys", render.ExampleKey + "," + earlierKey},
			[]render.Statement{use(inContext, render.ExampleKey), {Effect: "Allow", Action: []string{"kms:Decrypt"}, Resource: []string{earlierKey}, Condition: inContext}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			want := render.Policy{Version: "2012-10-17", Statement: c.want}
			text := generate(t, "pod", "1.34", c.flags...).file(render.NodePolicyFile)
			if !reflect.DeepEqual(decodeJSON[render.Policy](t, text), want) {
				t.Errorf("got %s\nwant %+v", text, want)
			}

			role := strings.Replace(role, "aws", strings.Split(c.want[0].Resource[0], ":")[1], 1) // in the key's partition
			o := generate(t, "kops", "1.34", append(c.flags, "--role-arn", role)...)
			wantList(t, "the role's policy", []string{o.file(render.RolePolicyFile)}, text)
			assume := []render.Statement{{Effect: "Allow", Action: []string{"sts:AssumeRole"}, Resource: []string{role}, Condition: nil}}
			if got := decodeJSON[[]render.Statement](t, o.kops().AdditionalPolicies["master"]); !reflect.DeepEqual(got, assume) {
				t.Errorf("with a role, the nodes get %+v", got)
			}
			must.Contain(t, o.file(render.StepsFile), "--role-name kms-user ")
		})
	}
}

func TestAliasIsKeptAndGetsItsRegion(t *testing.T) {
	daemon := generate(t, "pod", "1.34", "--key", `"alias/k8s" `, "--key-arn", render.ExampleKey).daemon()
	wantList(t, "key and region", []string{daemon.Keys[0].Name.String(), daemon.Region}, "alias/k8s", "eu-west-1")
}

func TestANewPolicyDoesNotReplaceAnOldOne(t *testing.T) {
	name := func(key string) string {
		_, rest, _ := strings.Cut(generate(t, "pod", "1.34", "--key", key).file(render.StepsFile), "--policy-name ")
		return strings.Fields(rest)[0]
	}
	if first := name(render.ExampleKey); first == name(earlierKey) || first != name(render.ExampleKey) {
		t.Errorf("the name %s does not follow the policy", first)
	}
}
