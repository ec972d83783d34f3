package planner

import (
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

// readKey finds the key's ARNs and writes the policies.
func (r *reader) readKey(daemon config.Config) {
	key := daemon.Keys[0]
	r.Alias, r.Replicas = key.Name.IsAlias(), len(daemon.ReplicaRegions) > 0
	if r.arns = r.keyARNs(key.Name, daemon.Region, r.options.KeyARNs); len(r.arns) == 0 {
		return
	}
	r.flags["key"] = []string{key.Name.String()}
	// With its region named, the daemon need not ask instance metadata for it.
	r.flags.setDefault("region", r.arns[0].Region)
	for _, allowed := range daemon.AllowedKeys {
		if !allowed.IsARN() && !state.Holds(r.arns, allowed) {
			r.refuse("allowed-keys", "the policy needs the ARN of "+allowed.String(), "give that instead of the key id")
		}
	}
	r.checkKeys(daemon, key.Name)
	r.Grant(daemon, r.arns)
}

// checkKeys settles what the daemon learns only from KMS, when it is too late.
func (r *reader) checkKeys(daemon config.Config, key keyname.Name) {
	own := r.arns[0]
	if strings.HasPrefix(key.Alias, "alias/aws/") {
		r.refuse("key", key.Alias+" is a key that AWS manages, which only its own service may use", "give a key that you made")
	}
	for _, arn := range r.arns {
		if key.IsAlias() && len(daemon.AllowedKeys) > 0 && !state.Holds(daemon.AllowedKeys, arn) {
			r.flags["allowed-keys"] = append(slices.Clip(r.flags["allowed-keys"]), arn.String())
		}
	}
	for _, previous := range daemon.PreviousKeys {
		switch {
		case previous.Partition != own.Partition:
			r.refuse("previous-key", previous.String()+" is in another partition than the key, and no credentials work in both", "re-key a snapshot instead")
		case previous.Region != own.Region && state.Holds(r.arns, previous):
			r.refuse("previous-key", previous.String()+" is a replica of the key, so the plugin would never be ready", "remove it: the key reads what any replica wrote")
		}
	}
	if role := daemon.RoleARN; role != "" && !strings.HasPrefix(role, "arn:"+own.Partition+":") {
		r.refuse("role-arn", "the role is in another partition than the key", "give a role in "+own.Partition)
	}
}

// keyARNs returns the ARN of each key that --key may name.
func (r *reader) keyARNs(key keyname.Name, region string, given []string) []keyname.Name {
	const flag = "key-arn"
	if key.IsARN() {
		region = key.Region
	}
	var arns []keyname.Name
	if key.IsKeyARN() {
		arns = append(arns, key)
	} else if len(given) == 0 {
		r.refuse(flag, "the IAM policy needs the key's ARN, since "+key.String()+" in a policy authorises nothing",
			"add --key-arn with what this prints: aws kms describe-key --query KeyMetadata.Arn --output text --key-id "+key.String())
	}
	for _, text := range given {
		switch arn, err := keyname.Parse(usertext.Tidy(text)); {
		case err != nil:
			r.refuse(flag, err.Error(), "give arn:aws:kms:REGION:ACCOUNT:key/ID, filled in")
		case !arn.IsKeyARN():
			r.refuse(flag, arn.String()+" is not a key ARN", "give arn:aws:kms:REGION:ACCOUNT:key/ID, filled in")
		case !key.IsAlias() && !keyname.Same(key, arn):
			r.refuse(flag, arn.String()+" is not the key in --key", "correct it; earlier keys go in --previous-key")
		case region != "" && arn.Region != region:
			r.refuse(flag, arn.String()+" is not in "+region+", where the key is called", "give its ARN there; replicas go in --replica-regions")
		case key.IsARN() && (arn.Account != key.Account || arn.Partition != key.Partition):
			r.refuse(flag, arn.String()+" is not in the alias's account", "give the key that the alias names")
		case r.Replicas && !arn.MultiRegion() && len(arns) == 0:
			r.refuse("replica-regions", arn.String()+" is a single-Region key, which has no replicas",
				"use a multi-Region key (its id starts with mrk-), or remove the flag")
		default:
			region = arn.Region
			arns = append(arns, arn)
		}
	}
	return arns
}
