// Package scan defines what a pass over etcd gives to those who take part in it.
// locate.Store makes the pass.
package scan

import (
	"context"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// Object is a record of etcd, read as far as that takes no key.
type Object struct {
	etcd.Record
	Inside bool       // it is under the cluster's prefix
	Place  stored.Key // zero unless Inside
	Parsed stored.Value
}

// Parse reads a record for the cluster with that prefix.
func Parse(prefix stored.Prefix, record etcd.Record) Object {
	place, inside := prefix.Split(record.Key)
	return Object{record, inside, place, stored.Parse(record.Value)}
}

// A Visitor takes part in one pass.
type Visitor interface {
	// Visit gets one object at a time, in no order. It may keep the object, but not change it.
	Visit(context.Context, Object)
	// Finish follows the last Visit, if the pass has read everything.
	Finish(context.Context) error
}

// Func is a Visitor with nothing to finish.
type Func func(Object)

// Visit implements Visitor.
func (f Func) Visit(_ context.Context, o Object) { f(o) }

// Finish implements Visitor.
func (Func) Finish(context.Context) error { return nil }
