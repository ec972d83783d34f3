package etcd

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// compareAttempts bounds how often Compare starts again because etcd has compacted its revision.
const compareAttempts = 5

// Member is one member of an etcd cluster.
type Member struct {
	Name  string `json:"name"`
	ID    string `json:"id"`              // in hex, as etcdctl takes it
	Error string `json:"error,omitempty"` // why it could not be read
	// Odd are the keys on which it does not agree with most of the others.
	Odd []string `json:"differsOn,omitempty"`

	digests map[string][sha256.Size]byte
}

func (m Member) String() string { return fmt.Sprintf("%s (%s)", m.Name, m.ID) }

// Members are compared with each other, because a disk's damage stays on its own member.
type Members []Member

// Compare reads every key under prefix from each member, all at one revision.
func (s *Server) Compare(ctx context.Context, prefix string) (Members, error) {
	for range compareAttempts {
		if members, err := s.compare(ctx, prefix); !errors.Is(err, rpctypes.ErrCompacted) {
			return members, err
		}
	}
	return nil, fmt.Errorf("etcd compacted its history each of the %d times that its members were compared, which is no fault of theirs; "+
		"run this again when it is less busy", compareAttempts)
}

func (s *Server) compare(ctx context.Context, prefix string) (Members, error) {
	revision, err := s.now(ctx)
	if err != nil {
		return nil, err
	}
	list, err := s.members(ctx)
	if err != nil {
		return nil, err
	}
	// A member that was added and has never started has no name, and no data.
	started := slices.DeleteFunc(list, func(m *etcdserverpb.Member) bool { return m.Name == "" })
	slices.SortFunc(started, func(a, b *etcdserverpb.Member) int { return cmp.Compare(a.Name, b.Name) })
	members := make(Members, len(started))
	reads, reading := errgroup.WithContext(ctx)
	for i, m := range started {
		members[i] = Member{Name: m.Name, ID: fmt.Sprintf("%x", m.ID)}
		if len(started) == 1 {
			break
		}
		reads.Go(func() (err error) {
			members[i].digests, err = s.digest(reading, m, prefix, revision)
			if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
				members[i].Error, err = err.Error(), nil
			}
			return err
		})
	}
	if err := cmp.Or(reads.Wait(), ctx.Err()); err != nil {
		return nil, err
	}
	members.findOdd()
	return members, nil
}

func (s *Server) members(ctx context.Context) ([]*etcdserverpb.Member, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := clientv3.RetryClusterClient(s.client).MemberList(ctx, &etcdserverpb.MemberListRequest{}, grpc.WaitForReady(false))
	if err != nil {
		return nil, s.explain(err)
	}
	return list.Members, nil
}

func (s *Server) digest(ctx context.Context, m *etcdserverpb.Member, prefix string, revision int64) (map[string][sha256.Size]byte, error) {
	own, err := s.dialMember(ctx, m)
	if err != nil {
		return nil, err
	}
	defer own.Close()
	task := terminal.Begin(ctx, "reading etcd's member "+m.Name, 0)
	defer task.End()
	digests := map[string][sha256.Size]byte{}
	_, err = own.readRanges(ctx, []keyRange{rangeOf(prefix)}, revision, task, func(kv *mvccpb.KeyValue) error {
		digests[string(kv.Key)] = sha256.Sum256(binary.BigEndian.AppendUint64(kv.Value, uint64(kv.ModRevision)))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return digests, nil
}

// dialMember tries the member's own addresses and then the given ones. It goes
// by who answers, since every member may advertise 127.0.0.1.
func (s *Server) dialMember(ctx context.Context, m *etcdserverpb.Member) (*Server, error) {
	var first error
	for _, endpoint := range slices.Concat(m.ClientURLs, s.endpoints) {
		own, id, err := s.greet(ctx, endpoint, true)
		if err == nil && id == m.ID && own.clusterID == s.clusterID {
			return own, nil
		} else if err == nil {
			own.Close()
		}
		first = cmp.Or(first, err, fmt.Errorf("another member answers at %s; add this one's address to --etcd-endpoints", endpoint))
	}
	return nil, first
}

// findOdd fills in Odd. Where no version of a key has a majority, every member is odd.
func (ms Members) findOdd() {
	var read []*Member
	keys := map[string]bool{}
	for i := range ms {
		if ms[i].digests != nil {
			read = append(read, &ms[i])
		}
		for key := range ms[i].digests {
			keys[key] = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		for _, m := range read {
			agreeing := 0
			for _, other := range read {
				if other.digests[key] == m.digests[key] {
					agreeing++
				}
			}
			if 2*agreeing <= len(read) {
				m.Odd = append(m.Odd, key)
			}
		}
	}
}

// ErrMembersDiffer says that some disk is damaged.
var ErrMembersDiffer = errors.New("etcd's members hold different data")

// Difference returns an ErrMembersDiffer, with the cure, if the members that were read differ.
func (ms Members) Difference() error {
	odd := slices.DeleteFunc(slices.Clone(ms), func(m Member) bool { return len(m.Odd) == 0 })
	if len(odd) == 0 {
		return nil
	}
	if len(odd) == 1 {
		return fmt.Errorf("%w, and the odd one is %s; replace that member: 'etcdctl member remove %s', move its data directory aside, and add it again",
			ErrMembersDiffer, odd[0], odd[0].ID)
	}
	var names []string
	for _, m := range odd {
		names = append(names, m.String())
	}
	return fmt.Errorf("%w, on %s; take a snapshot of each, find a sound one with 'kmsctl recover --verify', and replace the others one at a time",
		ErrMembersDiffer, strings.Join(names, " and "))
}
