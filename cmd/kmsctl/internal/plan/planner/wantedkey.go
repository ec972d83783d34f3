package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

// changeKey finds the ARNs of today's key and the wanted one, and lets go of what went with today's.
func (r *reader) changeKey(running *deployment.Plugin, old *state.PluginSetup, socket int) {
	typed := func(flag string) string { return usertext.Tidy(strings.Join(r.options.Daemon[flag], ",")) }
	was, wasRegion := running.Config.Keys[socket].Name, r.todaysRegion(running)
	key, err := keyname.Parse(cmp.Or(typed("key"), was.String()))
	if err != nil {
		r.refuse("key", err.Error(), "give one key ARN, key id or alias/NAME")
		return
	}
	moves := key != was || !key.IsARN() && cmp.Or(typed("region"), wasRegion) != wasRegion
	arns, region := r.options.KeyARNs, typed("region")
	if todays := r.options.CurrentKeyARN; !moves && len(arns) == 0 && todays != "" {
		arns = []string{todays}
	} else if !moves && todays == "" {
		region = cmp.Or(region, wasRegion)
	}
	r.Replicas = typed("replica-regions") != ""
	if r.arns = r.keyARNs(key, region, arns); len(r.arns) == 0 {
		return
	}
	oldKey := r.todaysARN(was, wasRegion, moves)
	if oldKey == (keyname.Name{}) {
		r.arns = nil
		return
	}
	old.Keys[socket] = oldKey
	if !moves && oldKey == r.arns[0] {
		return
	}
	switch {
	case key == was && key.IsAlias() && oldKey.Region == r.arns[0].Region:
		r.refuse("key", "a plan cannot move an alias", "give the new key's ARN, or another alias that names it")
	case oldKey.Partition != r.arns[0].Partition:
		r.refuse("key", "it is in another partition than today's key, and no credentials work in both", "re-key a snapshot instead")
	}
	r.flags["key"] = slices.Clone(r.flags["key"])
	r.flags["key"][socket] = key.String()
	regionGoes := r.options.Daemon["region"] != nil && typed("region") == ""
	if len(running.Sockets) == 1 && !regionGoes || !key.IsARN() {
		r.flags["region"] = []string{r.arns[0].Region}
	}
	r.releaseOldKey(running.Config, oldKey)
}

// releaseOldKey lets go of what went with today's key, in each flag that was not typed.
func (r *reader) releaseOldKey(was config.Config, oldKey keyname.Name) {
	untyped := func(flag string) bool { return r.options.Daemon[flag] == nil && r.flags[flag] != nil }
	newKey := r.arns[0]
	switch {
	case !untyped("replica-regions") || newKey.MultiRegion():
	case len(was.Keys) > 1:
		r.refuse("key", "it is a single-Region key, and --replica-regions applies to every socket, so the others would lose their failover",
			"give a multi-Region key, or add --replica-regions= to give that up")
		fallthrough
	default:
		delete(r.flags, "replica-regions")
	}
	if untyped(state.AllowedKeys) && !keyname.Same(oldKey, newKey) {
		allowed := []string{newKey.String()}
		for _, key := range was.AllowedKeys {
			stillReachable := oldKey.Region == newKey.Region || len(was.Keys) > 1
			if !keyname.Same(key, oldKey) && !keyname.Same(key, newKey) && stillReachable {
				allowed = append(allowed, key.String())
			}
		}
		r.flags[state.AllowedKeys] = allowed
	}
	if untyped(state.PreviousKey) { // the parser would refuse one that is a replica of the new key
		delete(r.flags, state.PreviousKey)
		for _, key := range was.PreviousKeys {
			othersNeedIt := len(was.Keys) > 1 && key.Region == newKey.Region
			if !state.Holds(r.arns, key) || othersNeedIt {
				r.flags[state.PreviousKey] = append(r.flags[state.PreviousKey], key.String())
			}
		}
	}
}

// todaysRegion returns where the plugin looks for an alias or key id, or "" if only the node knows.
func (r *reader) todaysRegion(running *deployment.Plugin) string {
	if region := cmp.Or(running.Config.Region, running.Env["AWS_REGION"], running.Env["AWS_DEFAULT_REGION"]); keyname.IsRegion(region) {
		return region
	}
	todays, _ := keyname.Parse(usertext.Tidy(r.options.CurrentKeyARN)) // todaysARN reports a mistake
	return todays.Region
}

// todaysARN returns the ARN behind today's --key, or the zero Name after a refusal.
func (r *reader) todaysARN(was keyname.Name, region string, moves bool) keyname.Name {
	const flag = "current-key-arn"
	given := usertext.Tidy(r.options.CurrentKeyARN)
	arn, err := keyname.Parse(given)
	region = cmp.Or(was.Region, region, arn.Region)
	// A key id names one key in all the world, unless it has replicas.
	inPlace := region == r.arns[0].Region || region == "" && !was.MultiRegion()
	switch {
	case given == "" && was.IsKeyARN():
		return was
	case given == "" && (!moves || keyname.Same(was, r.arns[0]) && inPlace):
		return r.arns[0]
	case given == "":
		r.refuse(flag, "the plan needs the ARN of today's key, "+was.String()+", to go on reading it",
			"add --current-key-arn with what this prints: aws kms describe-key --query KeyMetadata.Arn --output text --key-id "+was.String())
	case err != nil || !arn.IsKeyARN():
		r.refuse(flag, fmt.Sprintf("%.200q is not a key ARN", given), "give arn:aws:kms:REGION:ACCOUNT:key/ID, filled in")
	case arn.Region != region || !was.IsAlias() && !keyname.Same(was, arn):
		r.refuse(flag, given+" is not "+was.String()+" in "+region, "give the ARN of the key that the plugin uses today")
	default:
		return arn
	}
	return keyname.Name{}
}

// checkBareKeys refuses a change that could make an alias or key id name another key, since no stage would follow that move.
func (r *reader) checkBareKeys(running *deployment.Plugin, daemon config.Config, oldKey keyname.Name, socket int) {
	was := running.Config
	variables := []string{"AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_ROLE_ARN"}
	if daemon.Region == "" {
		variables = append(variables, "AWS_REGION", "AWS_DEFAULT_REGION")
	}
	variable := slices.IndexFunc(variables, func(name string) bool { return r.Env[name] != running.Env[name] })
	sameRegion := daemon.Region == was.Region || !was.Keys[socket].Name.IsARN() && daemon.Region == oldKey.Region
	for i, key := range daemon.Keys {
		name, own := key.Name.String(), i == socket
		cause, fix := "it could make "+name+" name another key", "give the key's ARN in --key"
		if !own {
			fix = "first write the ARN of that socket's key in the plugin's --key"
		}
		switch {
		case key.Name.IsARN():
		case variable >= 0:
			r.refuse("env", variables[variable]+" could make "+name+" name another key", fix)
		case !sameRegion && (!own || daemon.Region == ""):
			r.refuse("region", cause, fix)
		case !own && daemon.Profile != was.Profile:
			r.refuse("profile", cause, fix)
		case !own && daemon.RoleARN != was.RoleARN:
			r.refuse("role-arn", cause, fix)
		case own && daemon.RoleARN != "" && !strings.Contains(daemon.RoleARN, ":"+r.arns[0].Account+":"):
			r.refuse("role-arn", "the role would look for "+name+" in its own account, and the key is in "+r.arns[0].Account, fix)
		}
	}
}

// checkEndpoint refuses a move between regions through an endpoint that AWS binds to one.
func (r *reader) checkEndpoint(daemon config.Config, old keyname.Name) {
	for _, endpoint := range []string{daemon.Endpoint, r.Env["AWS_ENDPOINT_URL_KMS"], r.Env["AWS_ENDPOINT_URL"]} {
		if old.Region != r.arns[0].Region && (strings.Contains(endpoint, old.Region) || strings.Contains(endpoint, r.arns[0].Region)) {
			r.refuse("kms-endpoint", "the plugin's endpoint serves one region, and the move needs two",
				"give one with {region} in it, or an empty one and use private DNS")
		}
	}
}
