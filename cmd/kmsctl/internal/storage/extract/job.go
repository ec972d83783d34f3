// Package extract decrypts the objects in etcd, and writes them as manifests.
package extract

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/object"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// Source is a snapshot, or what was salvaged from one.
type Source interface {
	Scan(ctx context.Context, visit func(etcd.Record) error) error
}

// Job is one recovery.
type Job struct {
	Prefix    stored.Prefix
	Selection Filter
	Keys      *opener.Opener
	Folder    *Folder // nil under --verify
}

// Run recovers every selected object. One that fails is in the report.
func (j *Job) Run(ctx context.Context, source Source) (*Report, error) {
	var (
		r       = newReport()
		mu      sync.Mutex
		workers errgroup.Group
		records = make(chan etcd.Record, opener.Concurrency)
	)
	task := terminal.Begin(ctx, "decrypting", j.Selection.matches)
	defer task.End()
	for range j.Keys.Workers {
		workers.Go(func() error {
			for record := range records {
				key, _ := j.Prefix.Split(record.Key)
				via, err := j.recoverObject(ctx, key, record)
				mu.Lock()
				r.add(record.Key, key.Resource, via, err)
				mu.Unlock()
				task.Add(1)
			}
			return ctx.Err()
		})
	}
	err := source.Scan(ctx, func(record etcd.Record) error {
		if key, inside := j.Prefix.Split(record.Key); inside && j.Selection.takes(key) {
			records <- record
		}
		return nil
	})
	close(records)
	err = cmp.Or(err, workers.Wait())
	if ctx.Err() != nil {
		err = errors.New("interrupted; run the same command again to finish")
	}
	r.Failures.Sort()
	return r, err
}

func (j *Job) recoverObject(ctx context.Context, key stored.Key, record etcd.Record) (opener.Route, error) {
	path, err := pathOf(key)
	if err != nil {
		return 0, err
	}
	opened, err := j.Keys.Open(ctx, scan.Parse(j.Prefix, record))
	if err != nil {
		return 0, err
	}
	decoded, err := object.Decode(opened.Object)
	if err != nil {
		return 0, err
	}
	// Plaintext and CBC are not bound to their etcd key, and kubectl goes by
	// the content, not the file's name.
	if decoded.Name() != key.Name || decoded.Namespace() != key.Namespace {
		return 0, errors.New("the object's name or namespace is not that of its etcd key")
	}
	if j.Folder != nil {
		text, err := decoded.YAML()
		if err != nil {
			return 0, err
		}
		if err := j.Folder.write(path, text); err != nil {
			return 0, err
		}
	}
	if decoded.Incomplete {
		return 0, errors.New("the object has fields that this kmsctl does not know, so its file lacks them; use a kmsctl built for that Kubernetes release")
	}
	return opened.Route, nil
}
