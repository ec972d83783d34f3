// Package node is the part of kmsctl rollout that runs on a control-plane node.
// Any Request may be repeated, or cut off half-way. No local key or credential
// is in a Request or an Answer, unless WithSecrets asks for it.
package node

import (
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rehearse"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
)

// Action is what a Request asks for.
type Action string

// These change nothing that the control plane uses.
const (
	Files         Action = "files"          // answers with Files; it needs no plan
	JoinFiles     Action = "join-files"     // answers with the Files that a new node needs; it needs no plan
	Inspect       Action = "inspect"        // answers with State
	InspectConfig Action = "inspect-config" // answers with the ConfigFits and APIServer of State, whoever placed the files
	Rehearse      Action = "rehearse"       // starts the plugins of each stage after Stage on spare sockets; answers with Samples
	OpenSamples   Action = "open-samples"   // has the running plugins read the Request's Samples
	Read          Action = "read"           // opens what etcd holds under the stage's rules, through the running plugins; answers with Stored
	Prove         Action = "prove"          // opens all of it through the stage's own plugins, started cold; answers with Stored
	KeepPiece     Action = "keep-piece"     // stores Piece, a part of a plan that is too large for one request
)

// These change the node, and answer with State.
const (
	// Enter takes the node into the stage. If it does not serve there, it goes back by itself.
	Enter Action = "enter"
	// Back undoes a step that the node took to have worked, and the API did not.
	Back Action = "back"
	// Finish forgets the way back, once the API has confirmed the end of a step.
	Finish Action = "finish"
	// Restart restarts the plugin and then kube-apiserver, with the files that they have.
	Restart Action = "restart"
)

// These look after etcd.
const (
	Backup       Action = "backup"
	RemoveBackup Action = "remove-backup"
	ClearHistory Action = "clear-history"
)

// IsQuick reports whether the action ends within seconds, and so need not be a job.
func (a Action) IsQuick() bool {
	return a == Files || a == JoinFiles || a == Inspect || a == InspectConfig || a == KeepPiece
}

// Request is one thing for a node to do.
type Request struct {
	Action Action
	Plan   *plan.Plan
	Stage  int

	// ID makes the request a job, which outlives the connection. A request with
	// the same ID follows that job, or gets its result.
	ID string
	// Hold is how long to follow a job before answering Running. With 0 it is followed to its end.
	Hold time.Duration
	// Detached says that this process is the job.
	Detached bool
	// Progress, if set, is told what the node waits for. An empty line is only a sign of life.
	Progress func(string) `json:"-"`

	// KeptPlan stands in for Plan, Configs and Pods. It is the digest of what KeepPiece has stored.
	KeptPlan string
	Piece    *Piece

	// Wait is how long a program may take to come right after a restart.
	Wait time.Duration
	// Configs has each stage's EncryptionConfiguration, for a machine that cannot
	// make it from the plan's files. On its way to a node it is redacted.
	Configs map[int]string
	// Pods has, for a stage of an installer's, the plugin's manifest and then the files that it reads.
	Pods    map[int][]plan.File
	Samples []Sample
	// WithSecrets lets JoinFiles answer with local keys and credentials.
	WithSecrets bool

	// Etcd and EtcdPrefix replace what kube-apiserver's flags say.
	Etcd       etcd.ServerOptions
	EtcdPrefix string
	// Lease, if set, must be found in etcd, which shows that it is this cluster's.
	Lease *locate.Witness
	// Rewritten, if set, asks Prove to show too that a rewrite has left nothing out.
	Rewritten *Rewritten
	// Last asks Prove for a verdict on each retired key.
	Last bool
}

// Rewritten says that each object of a stage's affected rules should be under
// its first provider, and under KeyID if that is set.
type Rewritten struct {
	Stage int
	KeyID string
}

func (r Request) stage() plan.Stage { return r.Plan.Stages[r.Stage] }

func (r Request) tell(line string) {
	if r.Progress != nil {
		r.Progress(line)
	}
}

func (r Request) check() error {
	if r.Plan == nil || r.Stage < 0 || r.Stage >= len(r.Plan.Stages) {
		return fmt.Errorf("the plan has no stage %d", r.Stage)
	}
	return nil
}

// Answer is what became of a Request.
type Answer struct {
	Error string
	// Denied says that the Error is KMS's refusal of a caller that lacks a grant.
	Denied bool
	// Running says that the job goes on. Send the same request again.
	Running bool
	// LacksPlan says that the node does not have the Request's KeptPlan.
	LacksPlan bool

	State State
	Files []Copy
	// LastPlan, given with Files, is the Fingerprint of the last plan in which the node took a step.
	LastPlan string
	Samples  []Sample
	// Caveats say how a rehearsal differed from the plugin's own conditions.
	Caveats []string
	Stored  Stored
	Backup  string // the folder
}

// Copy is one of a node's files.
type Copy struct {
	Path     string
	Data     []byte
	Mode     fs.FileMode
	UID, GID int
	// Redacted says that Data has a placeholder for some local key or credential. JoinFiles then gives no Data.
	Redacted bool
}

// State is where a node stands in a plan.
type State struct {
	// Stage is the last that the node has finished.
	Stage int
	// Mixed says that some of its files may be those of the next stage.
	Mixed bool
	// Step is set from the first change towards the next stage, until Finish.
	Step *Step

	// The rest is judged against the stage that the node is at, or on its way to.

	// Problem says why the plugin or kube-apiserver is not known to run as planned.
	Problem   string
	KeyID     string
	APIServer APIServer

	// ConfigFits says, for each stage, whether kube-apiserver sees its EncryptionConfiguration.
	ConfigFits []bool
	// Backups are the folders that this rollout and earlier ones have left.
	Backups []string
}

// Phase is how far a step has come.
type Phase string

// A step is Advancing and then Placed. From either it may be Returning and then Returned.
const (
	Advancing Phase = ""
	Placed    Phase = "placed"
	Returning Phase = "returning"
	Returned  Phase = "returned"
)

// Step is a node's move into a stage.
type Step struct {
	Stage int
	Began time.Time
	Phase Phase
	// Cause is why the node went back by itself.
	Cause string
}

// GoesBack reports whether the step has been given up.
func (s Step) GoesBack() bool { return s.Phase == Returning || s.Phase == Returned }

// Process is a running program. The zero value is none.
type Process struct {
	PID     int      `json:"-"`
	Args    []string `json:"-"`
	Started time.Time
	// ID is its process_start_time_seconds, by which its metrics are known.
	ID float64
}

// Runs reports whether there is such a process.
func (p Process) Runs() bool { return !p.Started.IsZero() }

// A Window holds the times at which a program would have read the wrong files.
// It is open at the start unless the node is going back.
type Window struct{ From, To time.Time }

func (w Window) holds(t time.Time) bool { return !t.Before(w.From) && !t.After(w.To) }

// APIServer is the node's kube-apiserver.
type APIServer struct {
	Process
	// ConfigHash is the SHA-256, in hex, of the file that its command line names.
	ConfigHash string
	Outdated   Window
	// MayReload says that reading its configuration again is as good as a restart.
	MayReload bool
}

// IsCurrent reports whether it has read the files that are in place. Its metrics
// give the hash of what it has read, from Kubernetes 1.34, and the time of its
// last reload, by the same clock.
func (a APIServer) IsCurrent(reportedHash string, reloaded time.Time) bool {
	switch {
	case !a.Runs():
		return false
	case !a.MayReload && a.Outdated.holds(a.Started):
		return false
	case reportedHash != "":
		return a.ConfigHash != "" && strings.HasSuffix(reportedHash, a.ConfigHash)
	case a.MayReload && reloaded.After(a.Started):
		return !a.Outdated.holds(reloaded)
	}
	return !a.Outdated.holds(a.Started)
}

// Sample is what a stage would write through one socket.
type Sample struct {
	Stage  int
	Socket string
	rehearse.Sample
}

// Stored is what etcd was found to hold.
type Stored struct {
	// Objects counts those that a rule of the stage covers.
	Objects int
	// Obstacles are empty if all is as asked.
	Obstacles []string
	// Stale says that a rewrite has left some objects out.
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
