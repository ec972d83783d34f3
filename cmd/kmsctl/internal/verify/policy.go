package verify

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// The policies in a stage's folder: that of the nodes' own identity, and that of the role of --role-arn.
const (
	nodePolicyFile = "iam-policy.json"
	rolePolicyFile = "role-policy.json"
)

const (
	encrypt    = "kms:Encrypt"
	decrypt    = "kms:Decrypt"
	assumeRole = "sts:AssumeRole"
)

// A caller is an identity, as far as a plugin's files tell two apart.
type caller struct{ role, credentials string }

// credentialVariables choose the identity with which the AWS SDK starts.
var credentialVariables = []string{
	"AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_ROLE_ARN", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI",
}

func callerOf(p *plugin) caller {
	c := caller{role: p.config.RoleARN, credentials: p.config.Profile}
	for _, name := range credentialVariables {
		c.credentials += "\n" + p.files.Env[name]
	}
	return c
}

// grants are the policies in force. A policy changes for every node at once,
// before the first enters its stage. With nil grants, KMS allows everything.
type grants map[caller]policy

// grant puts a stage's policies in force.
func (j *judge) grant(granted grants, s *stage) {
	p := s.plannedPlugin()
	if p == nil {
		return
	}
	read := func(name string) policy { return j.readPolicy(path.Join(s.described.Dir, name), s.files[name]) }
	who := callerOf(p)
	ofNode := read(nodePolicyFile)
	granted[caller{credentials: who.credentials}] = ofNode
	if who.role == "" {
		return
	}
	granted[who] = read(rolePolicyFile)
	if !ofNode.allows(assumeRole, who.role, nil) {
		j.faultf("%s does not let the nodes assume %s", ofNode.file, who.role)
	}
}

// obstacle says why KMS would refuse a socket's call for a way, or is empty.
func (g grants) obstacle(s *socket, action string, asked keyname.Name, w way) string {
	// The plan's policies are not for other plugins, and cannot name a key that has no ARN in the files.
	if g == nil || !s.planned || !s.key.IsKeyARN() || !asked.IsKeyARN() {
		return ""
	}
	inForce, known := g[callerOf(s.plugin)]
	if !known { // today's caller, who can be trusted to have what today's flags name
		if slices.ContainsFunc(s.namedKeys(), isKey(w.key)) {
			return ""
		}
		return "it calls KMS with another identity, which no policy grants that key"
	}
	context := map[string]string{}
	pairs, _ := config.ParseContext(w.context) // it was formatted from pairs
	maps.Copy(context, pairs)
	if w.envelope {
		context[ciphertext.PurposeKey] = "kek"
	}
	if !inForce.allows(action, asked.String(), context) {
		return inForce.file + " does not grant " + action + " on " + asked.String() + " for that context"
	}
	return ""
}

// obstacleToWriting is obstacle for a socket's own key, at home and in each region that it fails over to.
func (g grants) obstacleToWriting(s *socket, w way) string {
	keys := []keyname.Name{s.key}
	for _, region := range s.replicas() {
		keys = append(keys, s.key.In(region))
	}
	for _, key := range keys {
		for _, action := range []string{encrypt, decrypt} {
			if reason := g.obstacle(s, action, key, w); reason != "" {
				return reason
			}
		}
	}
	return ""
}

// replicas returns the regions that the socket may fail over to.
func (s *socket) replicas() []string {
	if !s.key.MultiRegion() && !s.key.IsAlias() {
		return nil
	}
	return s.config.ReplicaRegions
}

// policy is as much of IAM's language as a plan's policies use.
type policy struct {
	file      string
	Statement []statement
}

type statement struct {
	Effect           string
	Action, Resource texts
	Condition        map[string]map[string]texts // by operator and key
}

// texts is one string or a list of them.
type texts []string

func (t *texts) UnmarshalJSON(data []byte) error {
	var one string
	if json.Unmarshal(data, &one) == nil {
		*t = texts{one}
		return nil
	}
	return json.Unmarshal(data, (*[]string)(t))
}

// has reports whether one of the texts stands for a value. In a policy ${$} is a dollar sign.
func (t texts) has(value string) bool {
	return slices.ContainsFunc(t, func(text string) bool { return strings.ReplaceAll(text, "${$}", "$") == value })
}

func (j *judge) readPolicy(file string, data []byte) policy {
	p := policy{file: file}
	if err := json.Unmarshal(data, &p); err != nil {
		j.faultf("%s is missing, or is not an IAM policy", file)
	}
	return p
}

func (p policy) allows(action, resource string, context map[string]string) bool {
	with := func(effect string) bool {
		return slices.ContainsFunc(p.Statement, func(s statement) bool {
			return s.Effect == effect && s.Action.has(action) && s.Resource.has(resource) && s.admits(context)
		})
	}
	return with("Allow") && !with("Deny")
}

// admits reports whether a context meets the conditions. One that is not known here is not met.
func (s statement) admits(context map[string]string) bool {
	names := slices.Collect(maps.Keys(context))
	for operator, conditions := range s.Condition {
		for key, values := range conditions {
			met := false
			if name, isPair := strings.CutPrefix(key, "kms:EncryptionContext:"); isPair && operator == "StringEquals" {
				met = slices.ContainsFunc(names, func(given string) bool { return strings.EqualFold(given, name) && values.has(context[given]) })
			} else if key == "kms:EncryptionContextKeys" && operator == "ForAllValues:StringEquals" {
				met = !slices.ContainsFunc(names, func(given string) bool { return !values.has(given) })
			}
			if !met {
				return false
			}
		}
	}
	return true
}
