// Package etcd reads the keys of an etcd, from a snapshot or a server.
package etcd

import "go.etcd.io/etcd/api/v3/mvccpb"

// Record is a key and its value, which the receiver may keep.
type Record struct {
	Key   string
	Value []byte
	// CreateRevision tells an object from an earlier one of the same name.
	CreateRevision, ModRevision int64
}

func recordOf(kv *mvccpb.KeyValue) Record {
	return Record{string(kv.Key), kv.Value, kv.CreateRevision, kv.ModRevision}
}
