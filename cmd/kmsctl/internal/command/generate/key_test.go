package generate

import (
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
	"pgregory.net/rapid"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/awkward"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

const (
	keyRoot     = "arn:aws:iam::111122223333:root"
	keyAdmin    = "arn:aws:iam::111122223333:role/sso/admin"
	keyNode     = "arn:aws:iam::111122223333:role/masters.prod.example.com"
	foreignNode = "arn:aws:iam::444455556666:role/control-plane"
	keyOperator = "arn:aws:iam::111122223333:role/on-call"
)

// keyLine adds each required flag that flags lack.
func keyLine(flags ...string) []string {
	args := append([]string{"key"}, flags...)
	for flag, value := range map[string]string{"--alias": "prod", "--region": "eu-west-1", "--admin": keyAdmin, "--node-role": keyNode} {
		if !slices.Contains(flags, flag) {
			args = append(args, flag, value)
		}
	}
	return args
}

func generateKey(t *testing.T, flags ...string) output {
	t.Helper()
	o := output{t: t, dir: t.TempDir()}
	_, _, err := execute(append(keyLine(flags...), "--out", o.dir)...)
	must.Do(t, err)
	return o
}

type keyPolicy struct {
	Version   string
	Statement []struct {
		Sid, Effect, Resource string
		Principal             struct{ AWS []string }
		Action                []string
		Condition             struct {
			ArnEquals       map[string][]string
			ArnLike         map[string][]string
			StringEquals    map[string]string
			NumericLessThan map[string]string
			Names           map[string][]string `json:"ForAllValues:StringEquals"`
		}
	}
}

// allows says whether the policy admits a call whose caller's IAM policy allows everything.
func (p keyPolicy) allows(caller, action string, context map[string]string) bool {
	account := caller[:len("arn:aws:iam::111122223333:")] + "root"
	for _, s := range p.Statement {
		ok := s.Effect == "Allow" && slices.Contains(s.Principal.AWS, account) &&
			slices.ContainsFunc(s.Action, func(pattern string) bool { return must.Get(path.Match(pattern, action)) })
		if callers, limited := s.Condition.ArnEquals["aws:PrincipalArn"]; limited {
			ok = ok && slices.Contains(callers, caller)
		}
		if patterns, limited := s.Condition.ArnLike["aws:PrincipalArn"]; limited {
			ok = ok && slices.ContainsFunc(patterns, func(pattern string) bool { return must.Get(path.Match(pattern, caller)) })
		}
		for key, want := range s.Condition.StringEquals {
			got, present := context[strings.TrimPrefix(key, "kms:EncryptionContext:")]
			ok = ok && present && got == strings.ReplaceAll(want, "${$}", "$")
		}
		if names, limited := s.Condition.Names["kms:EncryptionContextKeys"]; limited {
			for name := range context {
				ok = ok && slices.Contains(names, name)
			}
		}
		if ok {
			return true
		}
	}
	return false
}

func TestKeyPolicyAdmitsEachRoleToItsOwnWork(t *testing.T) {
	policy := decode[keyPolicy](t, generateKey(t, "--node-role", keyNode, "--node-role", foreignNode, "--operator-role", keyOperator,
		"--encryption-context", "cluster=prod", "--previous-encryption-context", "cluster=old").file("key-policy.json"))
	use := []string{"kms:Encrypt", "kms:Decrypt"}
	operate := append([]string{"kms:GenerateDataKeyWithoutPlaintext"}, use...)
	manage := []string{"kms:PutKeyPolicy", "kms:GetKeyPolicy", "kms:DescribeKey", "kms:EnableKey", "kms:CreateAlias", "kms:UpdateAlias"}
	nobody := []string{"kms:ReplicateKey", "kms:CreateGrant", "kms:GenerateDataKey", "kms:ReEncryptFrom", "kms:ScheduleKeyDeletion"}
	prod := map[string]string{"cluster": "prod"}

	for caller, may := range map[string][]string{
		keyNode: use, foreignNode: use, keyOperator: operate, keyAdmin: manage, keyRoot: manage,
		"arn:aws:iam::111122223333:role/masters.other.example.com": nil,
		"arn:aws:iam::444455556666:role/on-call":                   nil,
		"arn:aws:iam::444455556666:root":                           nil,
	} {
		for _, action := range slices.Concat(operate, manage, nobody) {
			for _, context := range []map[string]string{prod, ciphertext.KEKContext(prod), {"cluster": "old"}} {
				if got := policy.allows(caller, action, context); got != slices.Contains(may, action) {
					t.Errorf("%s, %s, %v: allowed is %v", caller, action, context, got)
				}
			}
		}
		for _, action := range operate {
			for _, context := range []map[string]string{nil, {"cluster": "other"}, {"cluster": "prod", "extra": "x"}} {
				if policy.allows(caller, action, context) {
					t.Errorf("%s may call %s under %v", caller, action, context)
				}
			}
		}
	}

	for _, s := range policy.Statement {
		if s.Effect == "Deny" && slices.Equal(s.Action, []string{"kms:ScheduleKeyDeletion"}) &&
			maps.Equal(s.Condition.NumericLessThan, map[string]string{"kms:ScheduleKeyDeletionPendingWindowInDays": "30"}) {
			return
		}
	}
	t.Error("nothing denies a deletion window under 30 days")
}

func TestAReplicaCanBeMadeOnlyInTheRegionsGiven(t *testing.T) {
	const region = "kms:ReplicaRegion" // which allows looks up among the context's pairs
	policy := decode[keyPolicy](t, generateKey(t, "--replica-regions", "eu-central-1").file("key-policy.json"))
	for _, caller := range []string{keyAdmin, keyRoot} {
		must.Equal(t, "a replica that was asked for", policy.allows(caller, "kms:ReplicateKey", map[string]string{region: "eu-central-1"}), true)
		must.Equal(t, "one elsewhere", policy.allows(caller, "kms:ReplicateKey", map[string]string{region: "us-east-1"}), false)
	}
	several := strings.Join(strings.Fields(generateKey(t, "--replica-regions", "eu-central-1,us-east-2").file("key-policy.json")), "")
	must.Contain(t, several, `"StringEquals":{"kms:ReplicaRegion":["eu-central-1","us-east-2"]}`)
}

func TestARoleOfIdentityCenterKeepsItsPlaceWhenMadeAgain(t *testing.T) {
	const sso = "arn:aws:iam::111122223333:role/aws-reserved/sso.amazonaws.com/eu-west-2/AWSReservedSSO_"
	o := generateKey(t, "--admin", sso+"Admin_1234567890abcdef", "--operator-role", sso+"On_Call_1234567890abcdef", "--operator-role", keyOperator)
	policy := decode[keyPolicy](t, o.file("key-policy.json"))
	for caller, want := range map[string][2]bool{
		sso + "Admin_abcdef0123456789":          {true, false},
		sso + "On_Call_abcdef0123456789":        {false, true},
		sso + "Admin_ReadOnly_abcdef0123456789": {false, false},
		keyOperator:                             {false, true},
		keyRoot:                                 {true, false},
	} {
		must.Equal(t, caller, [2]bool{policy.allows(caller, "kms:PutKeyPolicy", nil), policy.allows(caller, "kms:Decrypt", nil)}, want)
	}
	steps := o.file("STEPS.md")
	must.Contain(t, steps, "--role-name on-call", "set On_Call, and provision")
	must.Equal(t, "a put-role-policy for it", strings.Contains(steps, "--role-name AWSReservedSSO"), false)

	for want, flags := range map[string][]string{
		"lacks the path":       {"--admin", "arn:aws:iam::111122223333:role/AWSReservedSSO_Admin_1234567890abcdef"},
		"only people can take": {"--node-role", sso + "Nodes_1234567890abcdef"},
	} {
		_, _, err := execute(keyLine(flags...)...)
		must.Contain(t, fmt.Sprint(err), want)
	}
}

func TestKeyStepsClaimNoMoreThanThePolicyDoes(t *testing.T) {
	const previous = "or under a previous one"
	must.Contain(t, generateKey(t, "--previous-encryption-context", "old=x").file("STEPS.md"), previous)
	must.Equal(t, "a previous context is named", strings.Contains(generateKey(t).file("STEPS.md"), previous), false)

	_, stderr, err := execute(keyLine("--encryption-context", "env=a,Env=b", "--out", t.TempDir())...)
	must.Do(t, err)
	must.Contain(t, stderr, "the policy cannot require their values")
}

func TestKeyPolicyWithoutAContextAllowsNone(t *testing.T) {
	policy := decode[keyPolicy](t, generateKey(t).file("key-policy.json"))
	if !policy.allows(keyNode, "kms:Decrypt", nil) || !policy.allows(keyNode, "kms:Decrypt", ciphertext.KEKContext(nil)) ||
		policy.allows(keyNode, "kms:Decrypt", map[string]string{"a": "b"}) {
		t.Errorf("got %+v", policy)
	}
}

func TestKeyContextStaysText(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		value := awkward.Text.Draw(r, "value")
		typed := `"cluster=` + strings.ReplaceAll(value, `"`, `""`) + `"`
		dir := filepath.Join(t.TempDir(), "key")
		if _, _, err := execute(keyLine("--encryption-context", typed, "--out", dir)...); err != nil {
			if strings.Contains(err.Error(), "invisible") && strings.ContainsFunc(value, func(c rune) bool { return !unicode.IsPrint(c) }) {
				return
			}
			r.Fatal(err)
		}
		o := output{t: t, dir: dir}
		if !decodeJSON[keyPolicy](t, o.file("key-policy.json")).allows(keyNode, "kms:Encrypt", must.Get(config.ParseContext(typed))) {
			r.Fatal("the policy refuses its own context")
		}
		_, printed, _ := strings.Cut(o.file("STEPS.md"), " --encryption-context ")
		for word, err := range syntax.NewParser().WordsSeq(strings.NewReader(printed)) {
			if err != nil || must.Get(expand.Literal(nil, word)) != typed {
				r.Fatalf("the steps say %s (%v)", printed, err)
			}
			break
		}
	})
}

func TestKeyFilesParse(t *testing.T) {
	for _, flags := range [][]string{nil, {"--replica-regions", "eu-central-1,us-east-1", "--operator-role", keyOperator}} {
		o := generateKey(t, flags...)
		terraform := []byte(o.file("key.tf"))
		if _, problems := hclwrite.ParseConfig(terraform, "key.tf", hcl.InitialPos); problems.HasErrors() || string(hclwrite.Format(terraform)) != string(terraform) {
			t.Errorf("key.tf is not formatted HCL (%v):\n%s", problems, terraform)
		}
		_, err := syntax.NewParser(syntax.Variant(syntax.LangPOSIX)).Parse(strings.NewReader(o.file("create-key.sh")), "create-key.sh")
		must.Do(t, err)
	}
}

func TestKeyFlagsAsPeopleTypeThem(t *testing.T) {
	clean, _, err := execute(keyLine("--replica-regions", "us-east-1", "--node-role", keyNode, "--node-role", foreignNode)...)
	must.Do(t, err)
	for _, nodes := range []string{keyNode + "," + foreignNode, " " + keyNode + ", " + foreignNode + ",\r\n", `"` + keyNode + `", "` + foreignNode + `"`, keyNode + "\n" + foreignNode + " " + keyNode} {
		got, _, err := execute(keyLine("--alias", " alias/prod ", "--region", "'eu-west-1'", "--replica-regions", "eu-west-1, us-east-1,us-east-1", "--node-role", nodes)...)
		if err != nil || got != clean {
			t.Errorf("%q gives other files (%v)", nodes, err)
		}
	}
}

func TestKeyRefusals(t *testing.T) {
	var many []string
	for i := range 300 {
		many = append(many, fmt.Sprint("--previous-encryption-context=n=", i))
	}
	for want, args := range map[string][]string{
		"nobody would manage":       {"key", "--alias", "a", "--region", "eu-west-1", "--node-role", keyNode},
		"nobody would use":          {"key", "--alias", "a", "--region", "eu-west-1", "--admin", keyAdmin},
		"no alias is given":         keyLine("--alias", ""),
		"reserved for AWS":          keyLine("--alias", "aws/ebs"),
		"not a valid alias":         keyLine("--alias", `a"; id`),
		"with a colon":              keyLine("--alias", "arn:aws:kms:eu-west-1:111122223333:alias/a"),
		"longer than 256":           keyLine("--alias", strings.Repeat("a", 251)),
		"is not a region":           keyLine("--region", "$(id)"),
		"the key's own region":      keyLine("--replica-regions", "eu-west-1"),
		"is a session":              keyLine("--admin", "arn:aws:sts::111122223333:assumed-role/admin/me"),
		"is an instance profile":    keyLine("--node-role", "arn:aws:iam::111122223333:instance-profile/masters"),
		"with no wildcard":          keyLine("--node-role", "arn:aws:iam::111122223333:role/*"),
		"is not a role":             keyLine("--node-role", keyRoot),
		"every node would be one":   keyLine("--node-role", keyAdmin),
		"lets no other manage":      keyLine("--admin", keyAdmin, "--admin", foreignNode),
		"not in the partition":      keyLine("--operator-role", "arn:aws-cn:iam::111122223333:role/a"),
		"reserved for the plugin":   keyLine("--encryption-context", ciphertext.PurposeKey+"=x"),
		"an invisible character":    keyLine("--encryption-context", "a=b\r"),
		"more than once":            keyLine("--encryption-context", "a=b", "--encryption-context", "c=d"),
		"does not apply to the key": keyLine("--role-arn", keyOperator),
		"KMS allows 32768":          keyLine(many...),
	} {
		if stdout, _, err := execute(args...); err == nil || !strings.Contains(err.Error(), want) || stdout != "" {
			t.Errorf("want a refusal with %q, got %v", want, err)
		}
	}
}
