package etcd

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// member answers reads as etcd does, of keys that never change.
type member struct {
	etcdserverpb.UnimplementedKVServer
	etcdserverpb.UnimplementedClusterServer
	keys []string // sorted
	// beforePage is called with the number of each read of a range.
	beforePage func(n int)
	peers      []*etcdserverpb.Member

	mu                  sync.Mutex
	cluster, id         uint64
	revision, compacted int64
	pages, counted      int
}

func (m *member) Range(_ context.Context, r *etcdserverpb.RangeRequest) (*etcdserverpb.RangeResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var keys []string
	if len(r.RangeEnd) > 0 {
		if m.pages++; m.beforePage != nil {
			m.beforePage(m.pages)
		}
		start, _ := slices.BinarySearch(m.keys, string(r.Key))
		end, _ := slices.BinarySearch(m.keys, string(r.RangeEnd))
		if string(r.RangeEnd) == "\x00" {
			end = len(m.keys)
		}
		keys = m.keys[start:max(start, end)]
	}
	if r.Revision != 0 && r.Revision < m.compacted {
		return nil, rpctypes.ErrGRPCCompacted
	}
	m.counted += len(keys)
	answer := &etcdserverpb.RangeResponse{
		Header: &etcdserverpb.ResponseHeader{ClusterId: m.cluster, MemberId: m.id, Revision: m.revision},
		Count:  int64(len(keys)), More: len(keys) > int(r.Limit),
	}
	for _, key := range keys[:min(len(keys), int(r.Limit))] {
		answer.Kvs = append(answer.Kvs, &mvccpb.KeyValue{Key: []byte(key)})
	}
	return answer, nil
}

func (m *member) MemberList(context.Context, *etcdserverpb.MemberListRequest) (*etcdserverpb.MemberListResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &etcdserverpb.MemberListResponse{Members: m.peers}, nil
}

func (m *member) compact() {
	m.revision++
	m.compacted = m.revision
}

// serve returns the member's address.
func (m *member) serve(t *testing.T) string {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	server := grpc.NewServer()
	etcdserverpb.RegisterKVServer(server, m)
	etcdserverpb.RegisterClusterServer(server, m)
	go func() { _ = server.Serve(listener) }() // a failure shows in Dial
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func dial(t *testing.T, endpoints ...string) (*Server, error) {
	server, err := Dial(t.Context(), ServerOptions{Endpoints: endpoints}, "/")
	if err == nil {
		t.Cleanup(func() { server.Close() })
	}
	return server, err
}

func scanKeys(t *testing.T, server *Server, prefix string) (keys []string, err error) {
	err = server.Scan(t.Context(), prefix, func(r Record) error {
		keys = append(keys, r.Key)
		return nil
	})
	slices.Sort(keys)
	return keys, err
}

func numbered(n int, name func(int) string) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = name(i)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func secret(i int) string { return fmt.Sprint("/registry/secrets/default/secret-", i) }

func TestScanReadsEachKeyOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	keys := numbered(3000, func(int) string {
		key := make([]byte, 1+random.IntN(9))
		for i := range key {
			key[i] = "\x00/ab\xff"[random.IntN(5)]
		}
		return string(key)
	})
	server := must.Get(dial(t, (&member{cluster: 1, revision: 1, keys: keys}).serve(t)))
	for _, prefix := range []string{"", "/", "a\xff", "\xff", "none"} {
		want := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, prefix) })
		if got := must.Get(scanKeys(t, server, prefix)); !slices.Equal(got, want) {
			t.Errorf("under %q: got %d keys, want %d", prefix, len(got), len(want))
		}
	}
}

// With one long range, etcd would count 800 keys for each that it gives.
func TestScanMakesEtcdCountLittle(t *testing.T) {
	const n = 8000
	random := rand.New(rand.NewPCG(1, 2))
	for shape, name := range map[string]func(int) string{
		"numbered": secret,
		"random":   func(int) string { return fmt.Sprintf("/registry/secrets/default/token-%x", random.Uint64()) },
		"namespaces": func(i int) string {
			return fmt.Sprintf("/registry/secrets/team-%d-production/sh.helm.release.v1.application.v%d", i/8, i%8)
		},
	} {
		m := &member{cluster: 1, revision: 1, keys: numbered(n, name)}
		must.Equal(t, shape, len(must.Get(scanKeys(t, must.Get(dial(t, m.serve(t))), ""))), n)
		if m.counted > 50*n || m.pages > n/2 {
			t.Errorf("%s: etcd counted %d keys, for %d pages", shape, m.counted, m.pages)
		}
	}
}

func TestScanOutlivesACompaction(t *testing.T) {
	m := &member{cluster: 1, revision: 1, keys: numbered(1000, secret)}
	m.beforePage = func(n int) {
		if n == 20 || n == 100 {
			m.compact()
		}
	}
	server := must.Get(dial(t, m.serve(t)))
	if got := must.Get(scanKeys(t, server, "")); !slices.Equal(got, m.keys) || server.Revision() != 3 {
		t.Errorf("got %d keys at revision %d", len(got), server.Revision())
	}
}

func TestScanKnowsThatItReadOneClusterAndAllOfIt(t *testing.T) {
	for want, spoil := range map[string]func(*member){
		"different etcd clusters": func(m *member) { m.cluster = 2 },
		"counts 100 keys":         func(m *member) { m.keys = m.keys[:50] },
	} {
		m := &member{cluster: 1, revision: 1, keys: numbered(100, secret)}
		m.beforePage = func(n int) {
			if n == 3 {
				spoil(m)
			}
		}
		_, err := scanKeys(t, must.Get(dial(t, m.serve(t))), "")
		must.Contain(t, fmt.Sprint(err), want)
	}
}

func TestEndpointsMustBeOfOneCluster(t *testing.T) {
	main := (&member{cluster: 1, revision: 7}).serve(t)
	for name, c := range map[string]struct {
		other *member
		want  error
	}{
		"a member":        {&member{cluster: 1, revision: 7}, nil},
		"another cluster": {&member{cluster: 2, revision: 7}, ErrTwoClusters},
		"an older copy":   {&member{cluster: 1, revision: 6}, ErrTwoClusters},
		"a bumped copy":   {&member{cluster: 1, revision: 1e9}, ErrTwoClusters},
	} {
		if _, err := dial(t, main, c.other.serve(t)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// kine answers with a revision, and no cluster id.
func TestKineIsRefused(t *testing.T) {
	if _, err := dial(t, (&member{revision: 7}).serve(t)); !errors.Is(err, ErrNotEtcd) {
		t.Errorf("got %v", err)
	}
}

func TestACompactionIsNoFaultOfAMember(t *testing.T) {
	for _, compactions := range []int{1, 1000} {
		first := &member{cluster: 1, id: 1, revision: 1, keys: numbered(50, secret)}
		second := &member{cluster: 1, id: 2, revision: 1, keys: first.keys}
		second.beforePage = func(n int) {
			if n <= compactions {
				first.mu.Lock()
				defer first.mu.Unlock()
				first.compact()
				second.compact()
			}
		}
		address := first.serve(t)
		first.mu.Lock()
		first.peers = []*etcdserverpb.Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b", ClientURLs: []string{second.serve(t)}}}
		first.mu.Unlock()
		members, err := must.Get(dial(t, address)).Compare(t.Context(), "")
		if compactions > 1 {
			must.Contain(t, fmt.Sprint(err), "no fault of theirs")
		} else if err != nil || len(members[0].digests) != 50 || len(members[1].digests) != 50 || members.Difference() != nil {
			t.Errorf("got %v: %v", members, err)
		}
	}
}
