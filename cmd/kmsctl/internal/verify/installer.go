package verify

import (
	"encoding/json"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// topologyLabel marks an object that Cluster API makes from a ClusterClass.
const topologyLabel = "topology.cluster.x-k8s.io/owned"

// checkInstaller judges whether applying a stage's document gives nodes with the stage's files.
func (j *judge) checkInstaller(before, s *stage) {
	if s.installer == nil {
		return // Terraform, which is not read
	}
	document := s.installer.Document()
	if strings.HasSuffix(document.Get("kind").Text(), "Template") || document.Get("metadata", "labels").Has(topologyLabel) {
		j.faultf("%s edits what belongs to a ClusterClass: a template cannot change, and a change to its control plane is undone", s)
	}
	flag, given := s.server.ConfigFlag()
	place, _, _ := s.server.Mounts.Resolve(flag.Text)
	if !given {
		j.faultf("%s does not give kube-apiserver its EncryptionConfiguration", s)
	}
	if s.installer.Spec.Get("kubeadmConfigSpec", "format").Text() == "bottlerocket" && isBelow("/etc/kubernetes", place.Path) {
		j.faultf("%s mounts the host's %s, and Bottlerocket keeps such files under /var/lib/kubeadm", s, place.Path)
	}
	if s.installer.Installer == deployment.ClusterAPI && s.config.Source.File == nil {
		j.faultf("the control plane of %s does not put the EncryptionConfiguration on its machines", s)
	}
	if p := s.plannedPlugin(); p != nil && p.files.Source.File == nil {
		j.faultf("the document of %s does not put the plugin on the nodes", s)
	}
	if before.installer != nil && maps.Equal(leaves(before.installer.Document()), leaves(document)) && before.described.Config != s.described.Config {
		j.faultf("%s changes the EncryptionConfiguration and not the installer's document, so no node is replaced", s)
	}
	if s.installer.Installer == deployment.Kops {
		j.checkKopsPolicies(s)
	}
}

// kopsStatements reads one of a kops Cluster's additionalPolicies. It leaves out what is not a statement.
func kopsStatements(policy yamlfile.Node) (statements []statement) {
	var list []json.RawMessage
	_ = json.Unmarshal([]byte(policy.Text()), &list) // another text holds no statement
	for _, raw := range list {
		var s statement
		if json.Unmarshal(raw, &s) == nil {
			statements = append(statements, s)
		}
	}
	return statements
}

// checkKopsPolicies judges the policies that kops applies. They must keep
// today's statements, and have what the stage's own policy adds to today's needs.
func (j *judge) checkKopsPolicies(s *stage) {
	const field = "additionalPolicies"
	var applied []statement
	for _, role := range s.installer.Spec.Get(field).Fields() {
		applied = append(applied, kopsStatements(role.Value)...)
	}
	if today := j.today().installer; today != nil {
		for _, role := range today.Spec.Get(field).Fields() {
			kept := kopsStatements(s.installer.Spec.Get(field, role.Name))
			for _, was := range kopsStatements(role.Value) {
				if !slices.ContainsFunc(kept, func(now statement) bool { return reflect.DeepEqual(was, now) }) {
					j.faultf("%s takes a statement out of spec.%s.%s", s, field, role.Name)
				}
			}
		}
	}
	if s.plannedPlugin() == nil {
		return
	}
	for _, needed := range j.readPolicy(path.Join(s.described.Dir, nodePolicyFile), s.files[nodePolicyFile]).Statement {
		for _, action := range needed.Action {
			for _, resource := range needed.Resource {
				grants := func(held statement) bool {
					return slices.Contains(held.Action, action) && slices.Contains(held.Resource, resource)
				}
				if !j.isUsedToday(resource) && !slices.ContainsFunc(applied, grants) {
					j.faultf("spec.%s of %s does not grant %s on %s", field, s, action, resource)
				}
			}
		}
	}
}

// isUsedToday reports whether today's flags name a key or a role, which the nodes must then be granted already.
func (j *judge) isUsedToday(arn string) bool {
	p := j.today().plannedPlugin()
	key, err := keyname.Parse(arn)
	names := func(s *socket) bool {
		return err == nil && slices.ContainsFunc(slices.Concat(s.namedKeys(), p.config.AllowedKeys), isKey(key))
	}
	return p != nil && (arn == p.config.RoleARN || slices.ContainsFunc(p.sockets, names))
}
