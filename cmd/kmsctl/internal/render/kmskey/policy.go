package kmskey

import (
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
	Callers map[string][]string `json:"ArnEquals,omitempty"`
	Below   map[string]string   `json:"NumericLessThan,omitempty"`
	*render.Condition
}

var (
	// Nothing here uses the key, lends it with a grant, or deletes it.
	adminActions = []string{
		"kms:CancelKeyDeletion", "kms:CreateAlias", "kms:DeleteAlias", "kms:Describe*", "kms:DisableKey", "kms:DisableKeyRotation",
		"kms:EnableKey", "kms:EnableKeyRotation", "kms:Get*", "kms:List*", "kms:PutKeyPolicy", "kms:ReplicateKey", "kms:RevokeGrant",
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
	statements := []statement{allow("Administrators", append([]Principal{k.Owner()}, k.Admins...), adminActions, nil), shortWindow}

	// Nodes write under both contexts while one replaces the other, so a previous one gets Encrypt too.
	for i, context := range k.contexts {
		suffix := ""
		if i > 0 {
			suffix = fmt.Sprint("PreviousContext", i)
		}
		when := render.OnlyContext(context)
		statements = append(statements, allow("Nodes"+suffix, k.Nodes, nodeActions, when))
		if len(k.Operators) > 0 {
			statements = append(statements, allow("Operators"+suffix, k.Operators, operatorActions, when))
		}
	}
	return policy{Version: "2012-10-17", Statement: statements}
}

// allow admits the callers' accounts, and of those only the callers. A role
// named as the Principal would have to exist before the key, and would lose it
// for good if it were deleted and made again, as when a cluster is rebuilt.
func allow(sid string, callers []Principal, actions []string, when *render.Condition) statement {
	s := statement{Sid: sid, Effect: "Allow", Action: actions, Resource: "*"}
	var arns []string
	for _, caller := range callers {
		arns = append(arns, caller.String())
		s.Principal.AWS = append(s.Principal.AWS, caller.root().String())
	}
	s.Principal.AWS = sortedSet(s.Principal.AWS)
	s.Condition = condition{Callers: map[string][]string{"aws:PrincipalArn": sortedSet(arns)}, Condition: when}
	return s
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
