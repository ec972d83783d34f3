package kmskey

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
)

type policy struct {
	Version   string
	Statement []statement
}

type statement struct {
	Sid       string
	Effect    string
	Principal struct{ AWS []string }
	Action    []string
	Resource  string
	Condition condition
}

type condition struct {
	Callers        map[string][]string `json:"ArnEquals,omitempty"`
	CallerPatterns map[string][]string `json:"ArnLike,omitempty"`
	Below          map[string]string   `json:"NumericLessThan,omitempty"`
	Equals         map[string]values   `json:"StringEquals,omitempty"`
	Names          map[string][]string `json:"ForAllValues:StringEquals,omitempty"`
}

// values are those of which a condition's key must have one. A single one is written without a list.
type values []string

func (v values) MarshalJSON() ([]byte, error) {
	if len(v) == 1 {
		return json.Marshal(v[0])
	}
	return json.Marshal([]string(v))
}

var (
	// Nothing here uses the key, lends it with a grant, copies it or deletes it.
	adminActions = []string{
		"kms:CancelKeyDeletion", "kms:CreateAlias", "kms:DeleteAlias", "kms:Describe*", "kms:DisableKey", "kms:DisableKeyRotation",
		"kms:EnableKey", "kms:EnableKeyRotation", "kms:Get*", "kms:List*", "kms:PutKeyPolicy", "kms:RevokeGrant",
		"kms:RotateKeyOnDemand", "kms:TagResource", "kms:UntagResource", "kms:Update*",
	}
	nodeActions     = []string{"kms:Encrypt", "kms:Decrypt"}
	operatorActions = []string{"kms:Encrypt", "kms:Decrypt", "kms:GenerateDataKeyWithoutPlaintext"}
)

// OperatorActions is what an operator's own IAM policy must allow.
func (*Key) OperatorActions() []string { return operatorActions }

// policy is the same for the key and each replica. The account's root user is
// always an administrator, so that losing the others does not lose the key.
func (k *Key) policy() policy {
	shortWindow := statement{Sid: "WaitThirtyDaysToDelete", Effect: "Deny", Action: []string{"kms:ScheduleKeyDeletion"}, Resource: "*"}
	shortWindow.Principal.AWS = []string{"*"}
	shortWindow.Condition.Below = map[string]string{"kms:ScheduleKeyDeletionPendingWindowInDays": "30"}
	admins := append([]Principal{k.Owner()}, k.Admins...)
	statements := []statement{allow("Administrators", admins, adminActions), shortWindow}
	if len(k.Replicas) > 0 {
		// Whoever makes a replica writes its policy, and could decrypt through it. A region has room for one.
		replicate := allow("ReplicasInTheseRegionsOnly", admins, []string{"kms:ReplicateKey"})
		replicate.Condition.Equals = map[string]values{"kms:ReplicaRegion": k.Replicas}
		statements = append(statements, replicate)
	}

	// Nodes write under both contexts while one replaces the other, so a previous one gets Encrypt too.
	for i, context := range k.contexts {
		suffix := ""
		if i > 0 {
			suffix = fmt.Sprint("PreviousContext", i)
		}
		statements = append(statements, allow("Nodes"+suffix, k.Nodes, nodeActions).under(context))
		if len(k.Operators) > 0 {
			statements = append(statements, allow("Operators"+suffix, k.Operators, operatorActions).under(context))
		}
	}
	return policy{Version: "2012-10-17", Statement: statements}
}

// allow admits the callers' accounts, and of those only the callers. A role
// named as the Principal would have to exist before the key, and would lose it
// for good if it were deleted and made again, as when a cluster is rebuilt.
func allow(sid string, callers []Principal, actions []string) statement {
	s := statement{Sid: sid, Effect: "Allow", Action: actions, Resource: "*"}
	var arns []string
	for _, caller := range callers {
		arns = append(arns, caller.pattern())
		s.Principal.AWS = append(s.Principal.AWS, caller.root().String())
	}
	s.Principal.AWS = sortedSet(s.Principal.AWS)
	byARN := map[string][]string{"aws:PrincipalArn": sortedSet(arns)}
	if slices.ContainsFunc(callers, func(p Principal) bool { return p.PermissionSet() != "" }) {
		s.Condition.CallerPatterns = byARN
	} else {
		s.Condition.Callers = byARN
	}
	return s
}

// under limits a statement to one encryption context.
func (s statement) under(context map[string]string) statement {
	only := render.OnlyContext(context)
	s.Condition.Equals, s.Condition.Names = map[string]values{}, only.Names
	for key, value := range only.Pairs {
		s.Condition.Equals[key] = values{value}
	}
	return s
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
