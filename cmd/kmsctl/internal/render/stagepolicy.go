package render

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// This file writes the IAM policies of a plan. A policy changes for all nodes at
// once, while some are a stage behind, so every stage has the same: all that any needs.

// A Grant is an IAM policy that a role must have.
type Grant struct {
	// Role is the role's name, or empty for that of the nodes.
	Role   string
	Policy Policy
}

// Command returns the AWS CLI command that gives it. NODE_ROLE names the nodes' role.
func (g Grant) Command() (string, error) {
	role := `"${NODE_ROLE:?}"`
	name, nameErr := g.Policy.Name()
	document, jsonErr := json.Marshal(g.Policy)
	quoted, err := shellWord(string(document))
	if g.Role != "" && err == nil {
		role, err = shellWord(g.Role)
	}
	return fmt.Sprintf("aws iam put-role-policy --role-name %s --policy-name %s \\\n  --policy-document %s", role, name, quoted), errors.Join(nameErr, jsonErr, err)
}

// keyPolicy returns what the edited plugin's caller needs of KMS in a step: for
// each of its sockets, and those of every other plugin with that caller. It is
// not complete if one names its key in a way that a policy cannot.
func (s *stager) keyPolicy(n int) (policy Policy, complete bool) {
	step, edited := s.Route.Steps[n], s.pluginAt(n)
	policy, complete = allow(), true
	for _, name := range step.PluginNames() {
		plugin := step.Plugins[name]
		if edited == nil || !plugin.SameCaller(edited) {
			continue
		}
		for position, key := range plugin.Keys {
			arns := []keyname.Name{key}
			if (state.Socket{Plugin: name, Position: position}) == s.Edited && key == s.KeyARNs[0] {
				arns = s.KeyARNs
			}
			if complete = complete && key.IsKeyARN(); key.IsKeyARN() {
				policy = policy.including(allow(grants(plugin.Config, plugin.Config.Keys[position], arns)...))
			}
		}
	}
	return policy, complete
}

// setPolicies gives the Installation the policies of every stage.
func (s *stager) setPolicies() {
	s.KeyPolicy, s.NodePolicy = allow(), allow()
	var todayKeys, todayNode Policy
	for n := range s.Route.Steps {
		plugin := s.pluginAt(n)
		if plugin == nil {
			continue
		}
		keys, _ := s.keyPolicy(n)
		node := nodePolicy(plugin.Config, keys)
		s.KeyPolicy, s.NodePolicy, s.RoleName = s.KeyPolicy.including(keys), s.NodePolicy.including(node), roleName(plugin.Config)
		if n == 0 {
			todayKeys, todayNode = keys, node
		}
	}
	if s.RoleName == "" { // the nodes' own role is to read what another one wrote
		s.NodePolicy = s.NodePolicy.including(s.KeyPolicy)
	}
	if s.grantsMore = !todayNode.allows(s.NodePolicy.Statement...); s.grantsMore {
		s.staged.Grants = append(s.staged.Grants, Grant{Policy: s.NodePolicy})
	}
	if s.RoleName != "" && (s.grantsMore || !todayKeys.allows(s.KeyPolicy.Statement...)) {
		s.staged.Grants = append(s.staged.Grants, Grant{s.RoleName, s.KeyPolicy})
	}
}

// narrowPolicy returns the file that grants only what the last stage needs, or
// "" if that is no less than the stages grant, or is not known.
func (s *stager) narrowPolicy() (string, error) {
	policy, complete := s.keyPolicy(s.lastStep())
	if !complete || s.Route.NeedsUnnamedKey() || len(policy.Statement) == 0 || policy.allows(s.KeyPolicy.Statement...) {
		return "", nil
	}
	return policy.file()
}
