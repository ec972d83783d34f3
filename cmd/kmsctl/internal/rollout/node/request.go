// Package node is the part of kmsctl rollout that runs on a control-plane node.
// It answers one short Request at a time, and any of them may be repeated, or
// cut off half-way. No key or credential is in a Request or an Answer.
package node

import (
	"fmt"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
)

// Action is what a Request asks for.
type Action string

// These change nothing.
const (
	Inspect       Action = "inspect"        // answers with State
	InspectConfig Action = "inspect-config" // answers with the Config and APIServer of State, whoever placed the files
	TryFiles      Action = "try-files"      // makes the files of each stage to come, in memory
	TryKey        Action = "try-key"        // answers with a Sample, written under the stage's flags
	OpenSample    Action = "open-sample"    // has the running plugin read the Request's Sample
	Read          Action = "read"           // opens what etcd holds through the running plugin; answers with Stored
	Prove         Action = "prove"          // opens all of it under the stage's flags, uncached; answers with Stored
)

// These are a step into a stage, in their order, and then the way back.
const (
	PlacePlugin    Action = "place-plugin"
	PlaceAPIServer Action = "place-apiserver"
	Finish         Action = "finish"

	RestoreAPIServer Action = "restore-apiserver"
	RestorePlugin    Action = "restore-plugin"
	Abandon          Action = "abandon"
)

// These look after etcd.
const (
	Backup       Action = "backup"
	ClearHistory Action = "clear-history"
)

// Request is one thing for a node to do.
type Request struct {
	Action Action
	Plan   *plan.Plan
	Stage  int
	Sample *Sample

	// Etcd and EtcdPrefix replace what kube-apiserver's flags say.
	Etcd       etcd.ServerOptions
	EtcdPrefix string
	// LockHolder, if set, must be found in etcd, which shows that it is this cluster's.
	LockHolder string
	// Rewritten asks Prove to show too that each object of an affected rule is
	// under its first provider, and under KeyID if that is set.
	Rewritten bool
	KeyID     string
	// Last asks Prove for a verdict on each retired key.
	Last bool
}

func (r Request) stage() plan.Stage { return r.Plan.Stages[r.Stage] }

// Answer is what became of a Request.
type Answer struct {
	Error  string
	State  State
	Sample *Sample
	Stored Stored
	Backup string // the folder
}

// State is where a node stands in a plan.
type State struct {
	// Stage is the last that the node has finished.
	Stage int
	// Mixed says that some of its files may be those of the next stage.
	Mixed bool
	// Step is set from the first change towards the next stage, until Finish or Abandon.
	Step *Step

	// The rest is judged against the stage that the node is at, or on its way to.

	// PluginProblem says why the plugin is not known to run as planned.
	PluginProblem string
	KeyID         string
	APIServer     APIServer

	// Config is the plan.Digest of kube-apiserver's EncryptionConfiguration, or empty if it has none.
	Config string
}

// Step is a node's move into a stage.
type Step struct {
	Stage     int
	Began     time.Time
	Returning bool
}

// Process is a running program. The zero value is none.
type Process struct {
	Args    []string `json:"-"`
	Started time.Time
	// ID is its process_start_time_seconds, by which its metrics are known.
	ID float64
}

// A Window holds the times at which a program would have read the wrong files.
// It is open at the start unless the node is going back.
type Window struct{ From, To time.Time }

func (w Window) holds(t time.Time) bool { return !t.Before(w.From) && !t.After(w.To) }

// APIServer is the node's kube-apiserver.
type APIServer struct {
	Process
	Outdated Window
	// MayReload says that reading its configuration again is as good as a restart.
	MayReload bool
}

// IsCurrent reports whether it has read the files that are in place. Its metrics
// say when it last reloaded them, by the same clock.
func (a APIServer) IsCurrent(reloaded time.Time) bool {
	loaded := a.Started
	if a.MayReload && reloaded.After(loaded) {
		loaded = reloaded
	}
	return !a.Started.IsZero() && !a.Outdated.holds(loaded)
}

// Sample is some random bytes, and what a plugin makes of them.
type Sample struct {
	Plaintext, Ciphertext []byte
	KeyID                 string
	// Caveats say how the conditions differed from the plugin's own.
	Caveats []string
}

// Stored is what etcd was found to hold.
type Stored struct {
	// Objects counts those that a rule of the plan covers.
	Objects int
	// Obstacles are empty if all is as asked.
	Obstacles []string
	// Stale says that rewriting may remove some of them.
	Stale   bool
	Retired []RetiredKey
	// Unread are the etcd members that a proof could not compare with the others.
	Unread []string
}

// RetiredKey is the verdict on a key that the plan stops using.
type RetiredKey struct {
	Key    string `json:"key"`
	Unused bool   `json:"unused"`
	Reason string `json:"reason,omitempty"` // why that is not proven
}

func (r Request) check() error {
	if r.Plan == nil || r.Stage < 0 || r.Stage >= len(r.Plan.Stages) {
		return fmt.Errorf("the plan has no stage %d", r.Stage)
	}
	return nil
}
