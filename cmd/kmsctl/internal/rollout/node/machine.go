package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rehearse"
)

// Machine is a node's files and programs.
type Machine interface {
	// Read returns nil if there is no such file.
	Read(path string) (*InstalledFile, error)
	// Write replaces a file whole or not at all. The mode and group are for a new one.
	Write(like plan.File, data []byte) error
	SetModified(path string, t time.Time) error
	// Remove succeeds if there is no such file.
	Remove(path string) error
	Systemctl(ctx context.Context, args ...string) error
	// Terminate asks a container's process to end, after which the kubelet starts it again.
	Terminate(p Process) error
	Backups() []string

	APIServer() (Process, error)
	// Config returns the EncryptionConfiguration that kube-apiserver's real
	// command line names, as that process sees it, or nil if it names none.
	Config(server Process) (*Config, error)
	// Reach fails unless kube-apiserver, with its user, groups and mounts, can open each socket of its Config.
	Reach(server Process) error
	// Ready fails if kube-apiserver does not answer, or says that it is not ready.
	Ready(ctx context.Context, server Process) error
	// Plugin returns what listens on a socket, and its key id if it serves KMS v2.
	// With mustWork it fails unless that can encrypt.
	Plugin(ctx context.Context, socket string, mustWork bool) (p Process, keyID string, err error)
}

// InstalledFile is a file that exists.
type InstalledFile struct {
	Data     []byte
	Modified time.Time
	Mode     fs.FileMode
	UID, GID int
}

func (f *InstalledFile) data() []byte {
	if f == nil {
		return nil
	}
	return append([]byte{}, f.Data...) // an empty file is not a missing one
}

// Config is an EncryptionConfiguration, with the hash that a server which has read it reports.
type Config struct {
	InstalledFile
	Hash string
}

// isOf reports whether a configuration, or the lack of one, is a stage's.
func (c *Config) isOf(stage plan.Stage) bool {
	if c == nil {
		return stage.Config == ""
	}
	return plan.HasDigest(c.Data, stage.Config)
}

// Evidence is what a node can learn from KMS and etcd.
type Evidence interface {
	Rehearse(ctx context.Context, r Request) (samples []Sample, caveats []string, err error)
	OpenSamples(ctx context.Context, r Request) error
	// Examine carries out Read and Prove.
	Examine(ctx context.Context, r Request) (Stored, error)
	Backup(ctx context.Context, r Request) (folder string, err error)
	RemoveBackup(r Request) error
	ClearHistory(ctx context.Context, r Request) error
}

// Do carries out a request. No two that change the node may run at once.
func Do(ctx context.Context, m Machine, e Evidence, r Request) Answer {
	var a Answer
	if err := do(ctx, m, e, r, &a); err != nil {
		a.Error, a.Denied = err.Error(), errors.Is(err, rehearse.ErrDenied)
	}
	return a
}

func do(ctx context.Context, m Machine, e Evidence, r Request, a *Answer) (err error) {
	if err := r.check(); err != nil {
		return err
	}
	switch r.Action {
	case InspectConfig:
		a.State, err = inspectConfig(m, r.Plan)
	case Rehearse:
		a.Samples, a.Caveats, err = e.Rehearse(ctx, r)
	case OpenSamples:
		err = e.OpenSamples(ctx, r)
	case Read, Prove:
		a.Stored, err = e.Examine(ctx, r)
	case Backup:
		a.Backup, err = e.Backup(ctx, r)
	case RemoveBackup:
		err = e.RemoveBackup(r)
	case ClearHistory:
		err = e.ClearHistory(ctx, r)
	case Inspect, Enter, Back, Finish, Restart:
		// No signal or time limit may leave the node between two stages.
		a.State, err = move(context.WithoutCancel(ctx), m, e, r)
	default:
		err = fmt.Errorf("this kmsctl does not know the action %q; install the same release on every node", r.Action)
	}
	return err
}

// move makes any change that a request asks for, and returns the state after it.
func move(ctx context.Context, m Machine, e Evidence, r Request) (State, error) {
	n := &node{Machine: m, evidence: e, request: r, plan: r.Plan}
	err := n.load()
	if err != nil {
		return State{}, err
	}
	switch r.Action {
	case Inspect:
		return n.inspect(ctx)
	case Enter:
		err = n.enter(ctx)
	case Back:
		err = n.goBack(ctx, "")
	case Finish:
		err = n.finish()
	case Restart:
		err = n.restartBoth(ctx)
	}
	if err != nil {
		return State{}, err
	}
	if err := n.load(); err != nil {
		return State{}, err
	}
	return n.inspect(ctx)
}
