package node

import (
	"context"
	"fmt"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// Machine is a node's files and programs.
type Machine interface {
	// Read returns nil if there is no such file.
	Read(path string) (*File, error)
	// Write replaces a file whole or not at all. The mode and group are for a new one.
	Write(like plan.File, data []byte) error
	SetModified(path string, t time.Time) error
	// Remove succeeds if there is no such file.
	Remove(path string) error
	Systemctl(ctx context.Context, args ...string) error

	APIServer() (Process, error)
	// Config returns the EncryptionConfiguration that kube-apiserver's manifest or unit names, or nil.
	Config() (*File, error)
	// Plugin returns what listens on a socket, and its key id if it serves KMS v2.
	// With mustWork it fails unless that can encrypt.
	Plugin(ctx context.Context, socket string, mustWork bool) (p Process, keyID string, err error)
}

// File is a file that exists.
type File struct {
	Data     []byte
	Modified time.Time
}

func (f *File) data() []byte {
	if f == nil {
		return nil
	}
	return append([]byte{}, f.Data...) // an empty file is not a missing one
}

// Evidence is what a node can learn from KMS and etcd.
type Evidence interface {
	TryKey(ctx context.Context, r Request) (*Sample, error)
	OpenSample(ctx context.Context, r Request) error
	// Examine carries out Read and Prove.
	Examine(ctx context.Context, r Request) (Stored, error)
	Backup(ctx context.Context, r Request) (folder string, err error)
	ClearHistory(ctx context.Context, r Request) error
}

// Do carries out a request. No two that touch the node's files may run at once.
func Do(ctx context.Context, m Machine, e Evidence, r Request) Answer {
	var a Answer
	if err := do(ctx, m, e, r, &a); err != nil {
		a.Error = err.Error()
	}
	return a
}

func do(ctx context.Context, m Machine, e Evidence, r Request, a *Answer) (err error) {
	if err := r.check(); err != nil {
		return err
	}
	switch r.Action {
	case InspectConfig:
		a.State, err = inspectConfig(m)
		return err
	case TryKey:
		a.Sample, err = e.TryKey(ctx, r)
		return err
	case OpenSample:
		return e.OpenSample(ctx, r)
	case Read, Prove:
		a.Stored, err = e.Examine(ctx, r)
		return err
	case Backup:
		a.Backup, err = e.Backup(ctx, r)
		return err
	case ClearHistory:
		return e.ClearHistory(ctx, r)
	}

	n, err := load(m, r.Plan)
	if err != nil {
		return err
	}
	switch r.Action {
	case Inspect:
		a.State, err = n.inspect(ctx)
		return err
	case TryFiles:
		return n.checkRendering()
	case PlacePlugin:
		return n.placePlugin(ctx, r.Stage)
	case PlaceAPIServer:
		return n.placeAPIServer(ctx, r.Stage)
	case Finish:
		return n.finish(r.Stage)
	case RestoreAPIServer:
		return n.restore(ctx, r.Stage, r.stage().APIServer)
	case RestorePlugin:
		return n.restore(ctx, r.Stage, r.stage().Plugin.Component)
	case Abandon:
		return n.abandon(r.Stage)
	}
	return fmt.Errorf("this kmsctl does not know the action %q; install the same release on every node", r.Action)
}
