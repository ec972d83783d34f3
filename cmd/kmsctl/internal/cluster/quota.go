package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

// DefaultEtcdQuota is the default of etcd's --quota-backend-bytes.
const DefaultEtcdQuota = 2 << 30

const (
	// objectOverhead is what a stored object may take beyond its JSON: its etcd
	// key, a wrapped seed, a key id, a recovery copy and its share of a page.
	objectOverhead = 1 << 10
	// A rewrite of even the smallest objects leaves etcd under this many times its size.
	maxGrowth = 5
)

var errOutOfSpace = errors.New("etcd is out of space, and the whole cluster refuses writes until that is mended. " +
	"Run 'etcdctl compact --physical REVISION' with the revision from 'etcdctl endpoint status -w json', then 'etcdctl defrag' on one member at a time " +
	"(or raise etcd's --quota-backend-bytes), then 'etcdctl alarm disarm'. Then run this again with --etcd-quota")

// Room is an estimate of whether etcd can hold a second copy of the objects,
// since old revisions stay until a compaction. All are in bytes.
type Room struct {
	Size   int64 `json:"size"` // of etcd's database, free pages included
	Needed int64 `json:"needed"`
	Quota  int64 `json:"quota"`
}

func (r Room) String() string {
	return fmt.Sprintf("etcd holds %s of a quota of %s, and the rewrite may add %s", bytesText(r.Size), bytesText(r.Quota), bytesText(r.Needed))
}

func bytesText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// checkQuota refuses a run that could fill etcd. Measuring costs a list of every
// object, which a real run is spared when etcd is far from its quota.
func (r *migration) checkQuota(ctx context.Context) error {
	room := Room{Quota: cmp.Or(r.EtcdQuota, DefaultEtcdQuota)}
	for _, server := range r.result.Survey.Servers {
		room.Size = max(room.Size, server.metrics.etcdSize)
	}
	switch {
	case room.Size == 0:
		r.warn("no API server reports the size of etcd, so the room for the rewrite was not checked")
		return nil
	case room.Size > room.Quota && r.EtcdQuota == 0:
		r.warn(fmt.Sprintf("etcd holds %s, more than its default quota, so the room for the rewrite was not checked; give --etcd-quota", bytesText(room.Size)))
		return nil
	case room.Size < room.Quota/maxGrowth && !r.DryRun:
		return nil
	}
	progress := terminal.Begin(ctx, "measuring objects", 0)
	defer progress.End()
	objects := newLister(r.api, r.Namespace, r.PageSize)
	for _, res := range r.resources {
		err := objects.list(ctx, res, func(int) {}, func(o object) error {
			progress.Add(1)
			room.Needed += o.size + objectOverhead
			return nil
		})
		// The rewrite will meet and report any other error, and get no further.
		if errors.Is(err, errUnavailable) || ctx.Err() != nil {
			return err
		}
	}
	r.result.Room = &room
	if room.Size+room.Needed > room.Quota {
		return fmt.Errorf("%s; at its quota it refuses every write. Compact and defragment etcd, or go one --namespace at a time with a compaction between; "+
			"if its --quota-backend-bytes is higher, give that as --etcd-quota", room)
	}
	return nil
}

// AddQuotaFlag adds --etcd-quota to cmd.
func (o *RewriteOptions) AddQuotaFlag(cmd *cobra.Command) { AddQuotaFlag(cmd, &o.EtcdQuota) }

// AddQuotaFlag adds --etcd-quota to cmd, for a number of bytes.
func AddQuotaFlag(cmd *cobra.Command, quota *int64) {
	cmd.Flags().Func("etcd-quota", "etcd's --quota-backend-bytes, a `size` such as 8GiB (default 2GiB)", func(value string) error {
		size, err := humanize.ParseBytes(usertext.Tidy(value))
		if err != nil || size > math.MaxInt64 {
			return errors.New("give a number of bytes, or a size such as 8GiB")
		}
		*quota = int64(size) // 0 is the default, as it is to etcd
		return nil
	})
}
