package locate

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// A Witness is one write to an object, as a cluster reports it. The more recent
// the write, the fewer copies of the cluster's etcd have it.
type Witness struct {
	// Resource is named as in stored.Key: built-in ones have no group.
	Resource, Namespace, Name string
	UID                       string
	// Revision is the object's resourceVersion.
	Revision int64
}

// The errors of Holds.
var (
	ErrOtherCluster = errors.New("this etcd is of another cluster, or an old copy")
	ErrCannotTell   = errors.New("it is unknown which cluster this file is of")
)

// Holds tests whether s is the witness's cluster. A running etcd must have that
// very write, even if the object has changed or gone since. A file may be older,
// so it must have the same object, which shows only in plaintext: clusters that
// were made alike give their first objects the same revisions.
func (s *Store) Holds(ctx context.Context, w Witness) error {
	key := s.Prefix.Join(stored.Key{Resource: w.Resource, Namespace: w.Namespace, Name: w.Name})
	hasUID := func(r etcd.Record) bool { return w.UID != "" && bytes.Contains(r.Value, []byte(w.UID)) }
	if s.Kind != Running {
		switch record, _, err := s.Files[0].Get(key); {
		case err != nil || hasUID(record):
			return err
		case w.UID == "" || stored.Parse(record.Value).Provider != encconfig.Identity:
			return fmt.Errorf("%w, since it has no %s in plaintext", ErrCannotTell, key)
		}
		return fmt.Errorf("%w: its %s has another UID", ErrOtherCluster, key)
	}
	for _, server := range s.Servers {
		record, err := server.Get(ctx, key)
		if err == nil && record.ModRevision != w.Revision {
			record, err = server.GetAt(ctx, key, w.Revision)
		}
		if err != nil {
			return err
		}
		if record.Key != "" && record.ModRevision == w.Revision && (hasUID(record) || w.UID == "" || stored.IsEncrypted(record.Value)) {
			return nil
		}
	}
	return fmt.Errorf("%w: it lacks the write of %s at revision %d", ErrOtherCluster, key, w.Revision)
}
