package kmskey

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

// A Principal is an IAM role or user, or an account's root user.
type Principal struct {
	Partition, Account string
	Resource           string // role/PATH/NAME, user/PATH/NAME or root
}

func (p Principal) String() string {
	return "arn:" + p.Partition + ":iam::" + p.Account + ":" + p.Resource
}

func (p Principal) root() Principal { return Principal{p.Partition, p.Account, "root"} }

// identityCenterRole matches the role of a permission set, whose suffix is new whenever the role is made again.
var identityCenterRole = regexp.MustCompile(`^(role/aws-reserved/sso\.amazonaws\.com/(?:[^/]+/)?AWSReservedSSO_([^/]+)_)([0-9a-f]+)$`)

// PermissionSet returns the name of the role's permission set in IAM Identity Center, or "" for any other principal.
func (p Principal) PermissionSet() string {
	if match := identityCenterRole.FindStringSubmatch(p.Resource); match != nil {
		return match[2]
	}
	return ""
}

// pattern matches the principal's ARN, also after it is made again. A * for the
// suffix would admit each permission set whose name begins with this one's.
func (p Principal) pattern() string {
	if match := identityCenterRole.FindStringSubmatch(p.Resource); match != nil {
		p.Resource = match[1] + strings.Repeat("?", len(match[3]))
	}
	return p.String()
}

// iamARN admits no * or ?, which a condition would take for wildcards.
var iamARN = regexp.MustCompile(`^arn:([a-z0-9-]+):iam::([0-9]{12}):(root|(?:role|user)(?:/[\w+=,.@-]+)+)$`)

// betweenARNs splits a list, but not at a comma in a role's name.
var betweenARNs = regexp.MustCompile(`["']?[,\s]+["']?arn:`)

func (r *reader) readPrincipals(o Options) {
	r.Admins = r.principals("admin", o.Admins, "role", "user", "root")
	r.Nodes = r.principals("node-role", o.Nodes, "role", "user")
	r.Operators = r.principals("operator-role", o.Operators, "role")
	if len(o.Admins) == 0 {
		r.refuse("admin", "nobody would manage the key", "give the ARN of the role or user that will create it")
	}
	if len(o.Nodes) == 0 {
		r.refuse("node-role", "nobody would use the key", "give the ARN of the control-plane nodes' role, which need not exist yet")
	}
	if len(r.Admins) == 0 {
		return
	}
	owner := r.Owner()
	for _, admin := range r.Admins {
		if admin.root() != owner {
			r.refuse("admin", admin.String()+" is not in the account "+owner.Account+", and KMS lets no other manage a key",
				"give only roles and users of the key's account")
		}
	}
	for _, node := range r.Nodes {
		if slices.Contains(r.Admins, node) || slices.Contains(r.Operators, node) {
			r.refuse("node-role", node.String()+" is an administrator or operator too, so every node would be one", "give those a role of their own")
		}
		if node.PermissionSet() != "" {
			r.refuse("node-role", node.String()+" is a role of IAM Identity Center, which only people can take", "give the role of the control-plane nodes")
		}
		r.checkPartition("node-role", node)
	}
	for _, operator := range r.Operators {
		if slices.Contains(r.Admins, operator) {
			r.warn("operator-role", operator.String()+" is an administrator too, so it can both read the Secrets and change the policy", "use two roles")
		}
		r.checkPartition("operator-role", operator)
	}
}

func (r *reader) checkPartition(flag string, p Principal) {
	if partition := r.Owner().Partition; p.Partition != partition {
		r.refuse(flag, p.String()+" is not in the partition "+partition+", where the key will be", "give a role there")
	}
}

// principals reads the values of a flag, each of which must be of one of the kinds.
func (r *reader) principals(flag string, values []string, kinds ...string) []Principal {
	const lookUp = "give what this prints: aws iam get-role --query Role.Arn --output text --role-name NAME"
	var found []Principal
	for _, value := range values {
		for text := range strings.SplitSeq(betweenARNs.ReplaceAllString(usertext.Tidy(value), "\narn:"), "\n") {
			text = strings.Trim(text, `"',`)
			match := iamARN.FindStringSubmatch(text)
			switch {
			case strings.Contains(text, ":assumed-role/"):
				r.refuse(flag, fmt.Sprintf("%q is a session, whose ARN lacks the role's path", text), lookUp)
			case strings.Contains(text, ":instance-profile/"):
				r.refuse(flag, fmt.Sprintf("%q is an instance profile, not the role in it", text), lookUp)
			case match == nil:
				r.refuse(flag, fmt.Sprintf("%q is not arn:aws:iam::ACCOUNT:role/NAME, filled in and with no wildcard", text), lookUp)
			case strings.HasPrefix(match[3], "role/AWSReservedSSO_"):
				r.refuse(flag, text+" lacks the path that a role of IAM Identity Center has, so no caller would match it", lookUp)
			case !slices.Contains(kinds, strings.Split(match[3], "/")[0]):
				r.refuse(flag, text+" is not a role", lookUp)
			default:
				if p := (Principal{match[1], match[2], match[3]}); !slices.Contains(found, p) {
					found = append(found, p)
				}
			}
		}
	}
	return found
}
