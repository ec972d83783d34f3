package status

import (
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/census"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
)

// A Report is the state of a cluster's encryption. Its JSON names are a promise.
type Report struct {
	Servers []Server `json:"servers"`
	// OtherPlugins could not be matched with a server.
	OtherPlugins []cluster.PluginPod `json:"otherPlugins"`
	Agree        *bool               `json:"agree"` // nil if that is unknown
	Rollout      *Rollout            `json:"rollout,omitempty"`
	Rewrite      *Rewrite            `json:"rewrite,omitempty"`
	Stored       *Stored             `json:"stored"`
	// Backups were left by rollouts, on the nodes that were read.
	Backups     []Backup `json:"backups,omitempty"`
	Audit       *Audit   `json:"audit"`
	RequiredKey string   `json:"requiredKey,omitempty"`
	Proven      *bool    `json:"proven,omitempty"`
	// NotCovered is what a proof does not speak for.
	NotCovered []string `json:"notCovered,omitempty"`
	// Problems are the reasons for exit status 1.
	Problems []string `json:"problems"`
	// Unknown says why a part is missing.
	Unknown struct {
		Plugins string `json:"plugins,omitempty"`
		Agree   string `json:"agree,omitempty"`
		Stored  string `json:"stored,omitempty"`
		Audit   string `json:"audit,omitempty"`
	} `json:"unknown"`

	// Resources are those that the report is about.
	Resources []string `json:"-"`
	// Kubectl is the start of a kubectl command for this cluster.
	Kubectl string `json:"-"`
}

// A Server is one kube-apiserver, with its plugins.
type Server struct {
	*cluster.Server
	// KeyIDs has, by provider, those of KeyIDHashes that could be recognised.
	KeyIDs  map[string]string   `json:"keyIDs"`
	Plugins []cluster.PluginPod `json:"plugins"`
	// Writes is Writers in words.
	Writes []string `json:"-"`
}

// Stored is what etcd or a snapshot holds.
type Stored struct {
	Source   locate.Kind    `json:"source"`
	Revision int64          `json:"revision"`
	Groups   []census.Group `json:"groups"`
}

// An Audit is the last run of the daily audit.
type Audit struct {
	cluster.Audit
	AgeSeconds int64 `json:"ageSeconds"`
}

// A Rollout is a change that has begun, and is not yet proven.
type Rollout struct {
	// Running is false for one that has stopped, and must be run again.
	Running  bool   `json:"running"`
	Host     string `json:"host,omitempty"` // where kmsctl runs
	Progress string `json:"progress,omitempty"`
}

// A Backup is a folder with a snapshot of etcd from before a rollout.
type Backup struct {
	Node   string `json:"node,omitempty"` // empty for this machine
	Folder string `json:"folder"`
}

// A Rewrite is what came of Options.Rewrite.
type Rewrite struct {
	Rewritten int `json:"rewritten"`
	// Skipped says why no object was touched.
	Skipped string `json:"skipped,omitempty"`
}
