// Package rewrap puts the data keys in a snapshot under another KMS key. The
// objects themselves are decrypted only in memory, to prove that they open.
package rewrap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/object"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// Job is one re-keying.
type Job struct {
	Input  *etcd.Revisions
	Prefix stored.Prefix
	Keys   *opener.Opener
	Target *Target
	// OpenLocal asks that values under local keys open too. They never change.
	OpenLocal bool

	mu      sync.Mutex
	counts  map[Group]int
	scope   scope
	outside int // KMS values that are left as they are
	omitted etcd.Omitted
}

// Write fills the empty file at path. What does not open is left out of it,
// and is in the report. The keys of other clusters stay byte for byte.
func (j *Job) Write(ctx context.Context, path string) (_ *Report, err error) {
	if j.scope, err = findScope(j.Input, j.Prefix); err != nil {
		return nil, err
	}
	j.counts = map[Group]int{}
	task := terminal.Begin(ctx, "re-keying", j.Input.Len())
	defer task.End()
	j.omitted, err = j.Input.Rewrite(ctx, path, j.Keys.Workers, func(r etcd.Record) ([]byte, error) {
		defer task.Add(1)
		return j.edit(ctx, r)
	})
	if err != nil {
		return nil, err
	}
	r := newReport(j.Target.KeyID(), j.counts, j.omitted)
	r.Outside = Outside{j.outside, j.scope.others}
	if err := j.Input.Vouch(ctx); err != nil {
		r.NoProof = err.Error()
	}
	return r, nil
}

func (j *Job) edit(ctx context.Context, r etcd.Record) ([]byte, error) {
	key, inside := j.scope.split(r.Key)
	if !inside {
		j.leave(r)
		return nil, nil
	}
	// Other programs may keep anything under keys of their own. Under a
	// resource's, a value that no provider claims may be a KMS value with a damaged start.
	if _, isResource := object.ResourceOf(key.Resource); !isResource && !stored.IsEncrypted(r.Value) {
		return nil, nil
	}
	v := stored.Parse(r.Value)
	group := Group{Resource: key.Resource, Provider: v.Provider, ProviderName: v.Name}
	switch {
	case v.Provider == encconfig.Identity:
		return nil, nil
	case v.Err == nil && !v.Provider.IsKMS() && !j.OpenLocal:
		j.count(group)
		return nil, nil
	}

	opened, err := j.Keys.Open(ctx, scan.Object{Record: r, Parsed: v})
	switch f, fromKMS := errors.AsType[*fault.Error](err); {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case fromKMS && f.Class.IsTransient():
		// No verdict on the value, so not even an old revision may be dropped.
		return nil, fmt.Errorf("%s: %w", r.Key, err)
	case err != nil:
		return nil, etcd.OmitError{Reason: err.Error()}
	}
	j.count(group)
	if !v.Provider.IsKMS() {
		return nil, nil
	}
	return j.Target.rewrap(ctx, v, opened.DataKey)
}

func (j *Job) leave(r etcd.Record) {
	if stored.IsUnderKMS(r.Value) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.outside++
	}
}

func (j *Job) count(g Group) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.counts[g]++
}

// Check reads back the file that Write filled. Every KMS value of the cluster
// must open through the new key alone, and all else must equal the input.
func (j *Job) Check(ctx context.Context, path string) error {
	task := terminal.Begin(ctx, "reading back", j.Input.Len())
	defer task.End()
	return j.Input.CheckRewrite(ctx, path, j.omitted, j.Keys.Workers, func(before, after etcd.Record) error {
		defer task.Add(1)
		if err := j.checkValue(ctx, after.Key, before.Value, after.Value); err != nil {
			return fmt.Errorf("%s: %w", after.Key, err)
		}
		return nil
	})
}

var errChanged = errors.New("more than the wrapped key has changed")

func (j *Job) checkValue(ctx context.Context, etcdKey string, before, after []byte) error {
	if _, inside := j.scope.split(etcdKey); !inside || !stored.IsUnderKMS(before) {
		if !bytes.Equal(before, after) {
			return errChanged
		}
		return nil
	}
	is := stored.Parse(after)
	switch {
	case is.Err != nil:
		return is.Err
	case !is.SameObject(before):
		return errChanged
	case is.Wrapped.Format != j.Target.format,
		is.Provider == encconfig.KMSv2 && (is.KeyID != j.Target.KeyID() || !j.hasRightCopy(before, is)):
		return errors.New("its format, key id or recovery copy is not the one asked for")
	}
	return j.Target.open(ctx, etcdKey, is)
}

// hasRightCopy reports whether v has a new recovery copy if there are new
// recipients, and otherwise whatever copy it had before.
func (j *Job) hasRightCopy(before []byte, v stored.Value) bool {
	if _, has := v.Annotations[recovery.Annotation]; !has {
		return !j.Target.newCopies && !bytes.Contains(before, []byte(recovery.Annotation))
	}
	return bytes.Contains(before, v.RecoveryCopy) != j.Target.newCopies
}
