// Package plan is the format of a plan: the way from one state of a control
// plane's encryption to another. kmsctl generate --from writes one, and kmsctl
// rollout carries it out.
//
// A stage is finished on every node before the next begins. On a node the
// plugin changes first, and kube-apiserver's files are placed only once the new
// plugin serves: on KMS v1, what the old plugin wrote under a new provider name
// would never turn stale. A node goes back in the opposite order.
package plan

import (
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
)

// Plan holds none of the keys and credentials in the nodes' files, so any part of it may travel in a script.
type Plan struct {
	Version    int    `json:"version"`
	Target     string `json:"target"`
	Kubernetes string `json:"kubernetes"`
	// ReplacesNodes says that an installer owns the nodes' files. The stages
	// then list none, and each stage's folder is for that installer.
	ReplacesNodes bool `json:"replacesNodes,omitempty"`
	// Changes says what the plan does, one phrase for each change.
	Changes []string `json:"changes"`
	// FirstEncryption says that plaintext is rewritten, and stays in etcd's history.
	FirstEncryption bool `json:"firstEncryption,omitempty"`
	// Decrypts are the entries of rules whose resources become plaintext, as was asked.
	Decrypts []string `json:"decrypts,omitempty"`
	// RetiredKeys are the ARNs that are read today, and not needed at the end.
	RetiredKeys []string `json:"retiredKeys,omitempty"`
	// Stages[0] is today, and Stages[n] is in the folder stage-n.
	Stages []Stage `json:"stages"`
}

// Purpose is what a stage is for.
type Purpose string

// The purposes, in their order. A plan has each at most once.
const (
	Today  Purpose = "today"
	Read   Purpose = "read"   // learn to read the new, and write as before
	Write  Purpose = "write"  // write the new, and still read the old
	Forget Purpose = "forget" // stop reading the old
	Remove Purpose = "remove" // stop the plugin, which no rule uses any longer
)

// ReadStageComment follows an identity provider that is first on purpose, so
// that check can tell a read stage from a mistake.
const ReadStageComment = "read stage: kmsctl rollout puts kms first next"

// Stage is a whole state of a node, with what did not change too.
type Stage struct {
	Purpose Purpose `json:"purpose"`
	Summary string  `json:"summary"`
	// Dir is the stage's folder within the plan's. Today may have none.
	Dir string `json:"dir,omitempty"`
	// Outputs holds the Digest of each file in that folder, by name.
	Outputs map[string]string `json:"outputs,omitempty"`

	// Prove says that this stage reads less than the one before. No node may
	// enter it until all that etcd holds of each Affected rule is under one of
	// that rule's Providers and opens under Plugin.Args, and, for an Upstream
	// plugin, is in the direct format.
	Prove bool `json:"prove,omitempty"`

	Plugin    PluginComponent `json:"plugin"`
	APIServer Component       `json:"apiServer"`
	Rules     []RuleSummary   `json:"rules"`
	// Config is the Digest of the EncryptionConfiguration, or empty if there is none.
	Config string `json:"config,omitempty"`

	// Rewrite says to rewrite the objects of each Affected rule, once every
	// server writes as Rules says. Today may ask for it too.
	Rewrite bool `json:"rewrite,omitempty"`
}

// Component is the plugin or kube-apiserver on a node.
type Component struct {
	// Files are in the order in which to place them. Leave alone one that Matches.
	Files []File `json:"files,omitempty"`
	// Restart is what takes it here from the stage before, and back there.
	Restart Restart `json:"restart,omitempty"`
	// Unit is the name of its systemd service, if it is one.
	Unit string `json:"unit,omitempty"`
	// Revision is the RevisionAnnotation of its pod, and so of its mirror pod,
	// or empty if the plan has not set one.
	Revision string `json:"revision,omitempty"`
}

// RevisionAnnotation changes whenever a pod must start again, so that the
// kubelet restarts it even if only a file that it reads has changed.
const RevisionAnnotation = "aws-encryption-provider/revision"

// Restart is how a component takes up its files.
type Restart string

// The ways to restart.
const (
	Unchanged Restart = ""
	ByKubelet Restart = "kubelet" // the new manifest is enough, though the old pod answers for a while
	BySystemd Restart = "systemd" // daemon-reload, enable if it is new, and restart Unit
	ByReload  Restart = "reload"  // kube-apiserver rereads its configuration within a minute
)

// PluginComponent is the KMS plugin. Before a first encryption, and once it is removed, it has no Args.
type PluginComponent struct {
	Component
	Image string `json:"image,omitempty"` // empty for a service
	// Args are the daemon's flags, with paths as the daemon sees them. A value
	// that only the node knows, such as its name, reads "unknown".
	Args []string `json:"args,omitempty"`
	// Socket is the host's path of the socket whose key the plan is about.
	Socket string `json:"socket,omitempty"`
	// KeyARN is the key that this socket writes with.
	KeyARN string `json:"keyARN,omitempty"`
	// KeyID is what its v2 Status says, whichever API is in use; see MatchesKeyID.
	KeyID string `json:"keyID,omitempty"`
	// Upstream says that it is kubernetes-sigs/aws-encryption-provider. Today's
	// files cannot tell, so there it is never set.
	Upstream bool `json:"upstream,omitempty"`
}

// RuleSummary is what a plan says of one rule of the EncryptionConfiguration.
// A cluster without a configuration has one rule, of identity.
type RuleSummary struct {
	// Resources are as in the configuration, so they may be wildcards.
	Resources []string `json:"resources"`
	// Providers are all that read. The first one writes.
	Providers []ProviderSummary `json:"providers"`
	// Affected says that the plan changes how these resources are written or read.
	Affected bool `json:"affected,omitempty"`
}

// ProviderSummary is what stored values show of a provider. It has no local key.
type ProviderSummary struct {
	Kind encconfig.Kind `json:"kind"`
	// Name is that of a kms provider, or of a local provider's first key.
	Name string `json:"name,omitempty"`
	// KeyID is set for kms:v2 on Plugin.Socket, where it is known.
	KeyID string `json:"keyID,omitempty"`
}

// MatchesKeyID reports whether a plugin's key id is the planned one. It passes
// over the mark of --track-key-material, which only KMS knows.
func MatchesKeyID(planned, reported string) bool {
	return planned == keyid.WithoutMaterial(reported)
}

// Files returns the files of both components, in the order in which to place them.
func (s Stage) Files() []File { return slices.Concat(s.Plugin.Files, s.APIServer.Files) }

// Release returns that of Kubernetes. One that is not known stands for the newest.
func (p *Plan) Release() releases.Version {
	release, _ := releases.ParseVersion(p.Kubernetes) // verify refuses such a plan
	return release
}

// SummarizedRules returns as much of the stage's EncryptionConfiguration as Rules tells: no endpoint, and no secret.
func (s Stage) SummarizedRules() encconfig.Rules {
	rules := make(encconfig.Rules, len(s.Rules))
	for i, rule := range s.Rules {
		rules[i].Resources = rule.Resources
		for _, p := range rule.Providers {
			provider := encconfig.Provider{Kind: p.Kind, Name: p.Name}
			if p.Kind.IsLocal() {
				provider.Keys = []encconfig.LocalKey{{Kind: p.Kind, Name: p.Name}}
			}
			rules[i].Providers = append(rules[i].Providers, provider)
		}
	}
	return rules
}

// AffectedRule returns the rule that writes a resource, if that is Affected.
func (s Stage) AffectedRule(resource encconfig.Resource, release releases.Version) (_ RuleSummary, affected bool) {
	if i := s.SummarizedRules().Writing(resource, release); i >= 0 && s.Rules[i].Affected {
		return s.Rules[i], true
	}
	return RuleSummary{}, false
}
