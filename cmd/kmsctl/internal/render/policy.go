package render

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// Policy is an IAM policy document.
type Policy struct {
	Version   string
	Statement []Statement
}

// Statement is one rule of a Policy.
type Statement struct {
	Effect    string
	Action    []string
	Resource  []string
	Condition *Condition `json:",omitempty"`
}

// Condition limits a Statement to an encryption context.
type Condition struct {
	Pairs map[string]string   `json:"StringEquals,omitempty"`
	Names map[string][]string `json:"ForAllValues:StringEquals"`
}

func allow(statements ...Statement) Policy {
	for i := range statements {
		statements[i].Effect = "Allow"
	}
	return Policy{Version: "2012-10-17", Statement: statements}
}

// Name depends on the content, because put-role-policy replaces a policy of the
// same name, and stored data or another cluster may need that one.
func (p Policy) Name() (string, error) {
	document, err := json.Marshal(p)
	return fmt.Sprintf("aws-encryption-provider-%.4x", sha256.Sum256(document)), err
}

// grants returns what a daemon needs of KMS for one of its keys, which may name any of current.
func grants(daemon config.Config, key config.Key, current []keyname.Name) []Statement {
	regions := append([]string{current[0].Region}, daemon.ReplicaRegions...)
	writes := resources(current, regions)
	var earlier []keyname.Name
	for _, allowed := range daemon.AllowedKeys {
		if !allowed.IsARN() {
			allowed.Partition, allowed.Region, allowed.Account = current[0].Partition, current[0].Region, current[0].Account
		}
		earlier = append(earlier, allowed)
	}
	reads := resources(earlier, regions)
	for _, previous := range daemon.PreviousKeys { // each is called in its own region alone
		if !slices.Contains(reads, previous.String()) {
			reads = append(reads, previous.String())
		}
	}
	reads = slices.DeleteFunc(reads, func(arn string) bool { return slices.Contains(writes, arn) })

	when := contextCondition(key.Context)
	statements := []Statement{{Action: []string{"kms:Encrypt", "kms:Decrypt"}, Resource: writes, Condition: when}}
	if len(reads) > 0 {
		statements = append(statements, Statement{Action: []string{"kms:Decrypt"}, Resource: reads, Condition: when})
	}
	if when == nil {
		return statements // which allow every context
	}
	contexts := daemon.PreviousContexts
	if key.FormerContext != nil {
		contexts = append(slices.Clip(contexts), key.FormerContext)
	}
	for _, context := range contexts {
		statements = append(statements, Statement{Action: []string{"kms:Decrypt"}, Resource: slices.Concat(writes, reads), Condition: OnlyContext(context)})
	}
	return statements
}

// Grant sets the policies for a daemon with one key, which may name any of arns.
func (p *Installation) Grant(daemon config.Config, arns []keyname.Name) {
	p.KeyPolicy = allow(grants(daemon, daemon.Keys[0], arns)...)
	p.NodePolicy, p.RoleName = nodePolicy(daemon, p.KeyPolicy), roleName(daemon)
}

// nodePolicy returns what the identity that a daemon starts with needs, for it to have keys.
func nodePolicy(daemon config.Config, keys Policy) Policy {
	if daemon.RoleARN == "" {
		return keys
	}
	return allow(Statement{Action: []string{"sts:AssumeRole"}, Resource: []string{daemon.RoleARN}})
}

func roleName(daemon config.Config) string {
	return daemon.RoleARN[strings.LastIndex(daemon.RoleARN, "/")+1:]
}

// including returns a policy that allows what either does, without a statement that another covers.
func (p Policy) including(other Policy) Policy {
	statements := slices.Clone(p.Statement)
	for _, statement := range other.Statement {
		if !allow(statements...).allows(statement) {
			statements = append(slices.DeleteFunc(statements, statement.covers), statement)
		}
	}
	return allow(statements...)
}

// allows reports whether each of the statements is covered by one of the policy's.
func (p Policy) allows(statements ...Statement) bool {
	return !slices.ContainsFunc(statements, func(wanted Statement) bool {
		return !slices.ContainsFunc(p.Statement, func(held Statement) bool { return held.covers(wanted) })
	})
}

// covers reports whether a statement allows all that another does, under the same condition.
func (s Statement) covers(other Statement) bool {
	holdsAll := func(held, wanted []string) bool {
		return !slices.ContainsFunc(wanted, func(item string) bool { return !slices.Contains(held, item) })
	}
	// A condition holds only strings, and in JSON an empty map is as good as none.
	own, _ := json.Marshal(s.Condition)
	theirs, _ := json.Marshal(other.Condition)
	return s.Effect == other.Effect && bytes.Equal(own, theirs) && holdsAll(s.Action, other.Action) && holdsAll(s.Resource, other.Resource)
}

// maxPolicySize is IAM's limit on all the inline policies of a role, without white space.
const maxPolicySize = 10240

func (p Policy) file() (string, error) {
	if document, _ := json.Marshal(p); len(document) > maxPolicySize {
		return "", fmt.Errorf("the IAM policy takes %d characters, and a role's inline policies may have %d; give fewer keys, regions or contexts",
			len(document), maxPolicySize)
	}
	return terminal.ASCIIJSON(p)
}

// resources lists keys, and a multi-Region key's replica in each region.
func resources(keys []keyname.Name, regions []string) []string {
	var arns []string
	for _, key := range keys {
		in := []string{key.Region}
		if key.MultiRegion() {
			in = regions
		}
		for _, region := range in {
			if arn := key.In(region).String(); !slices.Contains(arns, arn) {
				arns = append(arns, arn)
			}
		}
	}
	return arns
}

// contextCondition allows the operator's context and no other. It admits the
// envelope format's extra pair whatever --format says, because nodes differ
// while the format changes, and what was written in the old one must stay readable.
func contextCondition(context map[string]string) *Condition {
	if len(context) == 0 {
		return nil
	}
	return OnlyContext(context)
}

// OnlyContext is contextCondition, but for an empty context allows no pair.
func OnlyContext(context map[string]string) *Condition {
	spellings := map[string]int{}
	for name := range context {
		spellings[strings.ToLower(name)]++
	}
	c := &Condition{Pairs: map[string]string{}}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(context)) {
		names = append(names, iamLiteral(name))
		// A condition's key ignores case, so it cannot tell such names apart.
		if name != "" && spellings[strings.ToLower(name)] == 1 {
			c.Pairs["kms:EncryptionContext:"+name] = iamLiteral(context[name])
		}
	}
	c.Names = map[string][]string{"kms:EncryptionContextKeys": append(names, ciphertext.PurposeKey)}
	return c
}
