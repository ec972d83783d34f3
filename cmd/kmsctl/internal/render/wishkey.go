package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/route"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

// changeKey finds the ARNs of today's key and the wanted one, and lets go of what went with today's.
func (p *planner) changeKey(running *deployment.Plugin, old *route.Plugin) {
	typed := func(flag string) string { return usertext.Tidy(strings.Join(p.options.Daemon[flag], ",")) }
	was, wasRegion := running.Config.Keys[old.Socket].Name, p.todaysRegion(running)
	key, err := keyname.Parse(cmp.Or(typed("key"), was.String()))
	if err != nil {
		p.refuse("key", err.Error(), "give one key ARN, key id or alias/NAME")
		return
	}
	moves := key != was || !key.IsARN() && cmp.Or(typed("region"), wasRegion) != wasRegion
	arns, region := p.options.KeyARNs, typed("region")
	if current := p.options.CurrentKeyARN; !moves && len(arns) == 0 && current != "" {
		arns = []string{current}
	} else if !moves && current == "" {
		region = cmp.Or(region, wasRegion)
	}
	p.Replicas = typed("replica-regions") != ""
	if p.arns = p.keyARNs(key, region, arns); len(p.arns) == 0 {
		return
	}
	if old.Key = p.todaysARN(was, wasRegion, moves); old.Key == (keyname.Name{}) {
		p.arns = nil
		return
	}
	if !moves && old.Key == p.arns[0] {
		return
	}
	switch {
	case key == was && key.IsAlias() && old.Key.Region == p.arns[0].Region:
		p.refuse("key", "a plan cannot move an alias", "give the new key's ARN, or another alias that names it")
	case old.Key.Partition != p.arns[0].Partition:
		p.refuse("key", "it is in another partition than today's key, and no credentials work in both", "re-key a snapshot instead")
	}
	p.flags["key"] = slices.Clone(p.flags["key"])
	p.flags["key"][old.Socket] = key.String()
	if len(running.Sockets) == 1 || !key.IsARN() {
		p.flags["region"] = []string{p.arns[0].Region}
	}
	if !p.given("replica-regions") && !p.arns[0].MultiRegion() {
		delete(p.flags, "replica-regions")
	}
	if !p.given("allowed-keys") && p.flags["allowed-keys"] != nil && !keyname.Same(old.Key, p.arns[0]) {
		p.flags["allowed-keys"] = []string{p.arns[0].String()}
		for _, allowed := range running.Config.AllowedKeys {
			if !keyname.Same(allowed, old.Key) && !keyname.Same(allowed, p.arns[0]) && old.Key.Region == p.arns[0].Region {
				p.flags["allowed-keys"] = append(p.flags["allowed-keys"], allowed.String())
			}
		}
	}
	if !p.given("previous-key") { // the parser would refuse one that is a replica of the new key
		delete(p.flags, "previous-key")
		for _, previous := range running.Config.PreviousKeys {
			if !holds(p.arns, previous) {
				p.flags["previous-key"] = append(p.flags["previous-key"], previous.String())
			}
		}
	}
}

// todaysRegion returns where the plugin looks for an alias or key id, or "" if only the node knows.
func (p *planner) todaysRegion(running *deployment.Plugin) string {
	if region := cmp.Or(running.Config.Region, running.Env["AWS_REGION"], running.Env["AWS_DEFAULT_REGION"]); keyname.IsRegion(region) {
		return region
	}
	current, _ := keyname.Parse(usertext.Tidy(p.options.CurrentKeyARN)) // todaysARN reports a mistake
	return current.Region
}

// todaysARN returns the ARN behind today's --key, or the zero Name after a refusal.
func (p *planner) todaysARN(was keyname.Name, region string, moves bool) keyname.Name {
	const flag = "current-key-arn"
	given := usertext.Tidy(p.options.CurrentKeyARN)
	arn, err := keyname.Parse(given)
	region = cmp.Or(was.Region, region, arn.Region)
	// A key id names one key in all the world, unless it has replicas.
	inPlace := region == p.arns[0].Region || region == "" && !was.MultiRegion()
	switch {
	case given == "" && was.IsKeyARN():
		return was
	case given == "" && (!moves || keyname.Same(was, p.arns[0]) && inPlace):
		return p.arns[0]
	case given == "":
		p.refuse(flag, "the plan needs the ARN of today's key, "+was.String()+", to go on reading it",
			"add --current-key-arn with what this prints: aws kms describe-key --query KeyMetadata.Arn --output text --key-id "+was.String())
	case err != nil || !arn.IsKeyARN():
		p.refuse(flag, fmt.Sprintf("%.200q is not a key ARN", given), "give arn:aws:kms:REGION:ACCOUNT:key/ID, filled in")
	case arn.Region != region || !was.IsAlias() && !keyname.Same(was, arn):
		p.refuse(flag, given+" is not "+was.String()+" in "+region, "give the ARN of the key that the plugin uses today")
	default:
		return arn
	}
	return keyname.Name{}
}

// checkBareKeys refuses a change that could make an alias or key id name another key, since no stage would follow that move.
func (p *planner) checkBareKeys(running *deployment.Plugin, daemon config.Config, old *route.Plugin) {
	was := running.Config
	variables := []string{"AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_ROLE_ARN"}
	if daemon.Region == "" {
		variables = append(variables, "AWS_REGION", "AWS_DEFAULT_REGION")
	}
	variable := slices.IndexFunc(variables, func(name string) bool { return p.Env[name] != running.Env[name] })
	sameRegion := daemon.Region == was.Region || !was.Keys[old.Socket].Name.IsARN() && daemon.Region == old.Key.Region
	for i, key := range daemon.Keys {
		name, own := key.Name.String(), i == old.Socket
		cause, fix := "it could make "+name+" name another key", "give the key's ARN in --key"
		if !own {
			fix = "first write the ARN of that socket's key in the plugin's --key"
		}
		switch {
		case key.Name.IsARN():
		case variable >= 0:
			p.refuse("env", variables[variable]+" could make "+name+" name another key", fix)
		case !sameRegion && (!own || daemon.Region == ""):
			p.refuse("region", cause, fix)
		case !own && daemon.Profile != was.Profile:
			p.refuse("profile", cause, fix)
		case !own && daemon.RoleARN != was.RoleARN:
			p.refuse("role-arn", cause, fix)
		case own && daemon.RoleARN != "" && !strings.Contains(daemon.RoleARN, ":"+p.arns[0].Account+":"):
			p.refuse("role-arn", "the role would look for "+name+" in its own account, and the key is in "+p.arns[0].Account, fix)
		}
	}
}

// checkEndpoint refuses a move between regions through an endpoint that AWS binds to one.
func (p *planner) checkEndpoint(daemon config.Config, old keyname.Name) {
	for _, endpoint := range []string{daemon.Endpoint, p.Env["AWS_ENDPOINT_URL_KMS"], p.Env["AWS_ENDPOINT_URL"]} {
		if old.Region != p.arns[0].Region && (strings.Contains(endpoint, old.Region) || strings.Contains(endpoint, p.arns[0].Region)) {
			p.refuse("kms-endpoint", "the plugin's endpoint serves one region, and the move needs two",
				"give one with {region} in it, or an empty one and use private DNS")
		}
	}
}
