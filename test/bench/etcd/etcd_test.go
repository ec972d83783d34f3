//go:build e2e && linux

// Package etcd_test measures what a scan by kmsctl costs etcd.
package etcd_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

const (
	mib          = 1 << 20
	growthTarget = 15
	replyTarget  = 8 * mib
	runs         = 3
)

// BenchmarkScan runs kmsctl inspect on one member. Ten times the Secrets should
// cost etcd at most 15 times the CPU, and no reply should exceed 8 MiB.
func BenchmarkScan(b *testing.B) {
	newest, _ := rig.Etcd37(b)
	for _, release := range []struct{ name, path string }{{"3.4", rig.EtcdTool(b, "etcd")}, {"3.7", newest}} {
		b.Run(release.name+"/many", func(b *testing.B) {
			etcd := start(b, release.path)
			fill(etcd, 0, 10_000, 1<<10)
			small := measure(b, etcd, 10_000)
			fill(etcd, 10_000, 100_000, 1<<10)
			large := measure(b, etcd, 100_000)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(large.cpu.Seconds()/small.cpu.Seconds(), "cpu-growth")
			b.Logf("10,000 Secrets: %v; 100,000: %v (target: at most %d times the CPU)", small, large, growthTarget)
		})
		// The large Secrets follow small ones, so no page size that was learnt on the way would do.
		b.Run(release.name+"/large", func(b *testing.B) {
			etcd := start(b, release.path)
			fill(etcd, 0, 2000, 1<<10)
			fill(etcd, 2000, 2400, mib)
			fill(etcd, 2000, 2040, mib) // old revisions, which inspect reads too
			cost := measure(b, etcd, 2400)
			largest := largestReply(b, etcd, 2400)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(largest)/mib, "largest-reply-MiB")
			b.ReportMetric(float64(cost.rise)/mib, "anon-rise-MiB")
			b.Logf("400 Secrets of 1 MiB: %v (target: no reply above %d MiB)", cost, replyTarget/mib)
		})
	}
}

// start keeps etcd's log short, so that a restart leaves it with little in memory.
func start(b *testing.B, path string) *rig.Etcd {
	return rig.StartEtcdAt(b, path, "--quota-backend-bytes=4294967296", "--snapshot-count=10")
}

// fill stores Secrets in namespaces of 100, under names that end as generated ones do.
func fill(etcd *rig.Etcd, from, to, size int) {
	value := append([]byte("k8s:enc:aescbc:v1:key1:"), make([]byte, size)...)
	values := map[string][]byte{}
	for i := from; i < to; i++ {
		suffix := rand.New(rand.NewPCG(1, uint64(i))).Uint64()
		values[fmt.Sprintf("/registry/secrets/team-%04d/app-token-%x", i/100, suffix)] = value
	}
	etcd.Put(values)
}

func inspect(b *testing.B, url string, secrets int) {
	must.Contain(b, rig.Cmd(rig.Kmsctl(b), "inspect", "--etcd-endpoints", url, "--root", b.TempDir()).Output(b), fmt.Sprintf(": %d encrypted", secrets))
}

// cost is that of one scan. The times are a mean, and the rise is the peak of all.
type cost struct {
	cpu, wall    time.Duration
	before, rise int // of anonymous memory
}

func (c cost) String() string {
	return fmt.Sprintf("%.2f s of etcd's CPU in %.1f s, and its anonymous memory rose by %d MiB from %d", c.cpu.Seconds(), c.wall.Seconds(), c.rise/mib, c.before/mib)
}

func measure(b *testing.B, etcd *rig.Etcd, secrets int) cost {
	rig.Kmsctl(b)
	etcd.Stop()
	etcd.Start()
	c := cost{before: anonymousMemory(etcd)}
	ctx, stop := context.WithCancel(b.Context())
	var sampling sync.WaitGroup
	sampling.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			c.rise = max(c.rise, anonymousMemory(etcd)-c.before)
		}
	})
	began, used := time.Now(), cpuTime(etcd)
	for range runs {
		inspect(b, etcd.URL, secrets)
	}
	cpu, wall := (cpuTime(etcd)-used)/runs, time.Since(began)/runs
	stop()
	sampling.Wait()
	c.cpu, c.wall = cpu, wall
	return c
}

var rssAnon = regexp.MustCompile(`RssAnon:\s*(\d+) kB`)

func anonymousMemory(etcd *rig.Etcd) int {
	status := must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/status", etcd.PID())))
	return must.Get(strconv.Atoi(string(rssAnon.FindSubmatch(status)[1]))) << 10
}

func cpuTime(etcd *rig.Etcd) time.Duration {
	const tick, user, system = 10 * time.Millisecond, 11, 12
	_, stat, _ := strings.Cut(string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/stat", etcd.PID())))), ") ")
	fields := strings.Fields(stat)
	return time.Duration(must.Get(strconv.Atoi(fields[user]))+must.Get(strconv.Atoi(fields[system]))) * tick
}

// meter passes reads on to etcd, and notes the largest reply. It serves nothing else.
type meter struct {
	etcdserverpb.UnimplementedKVServer
	etcd *rig.Etcd

	mu      sync.Mutex
	largest int
}

func (m *meter) Range(ctx context.Context, request *etcdserverpb.RangeRequest) (*etcdserverpb.RangeResponse, error) {
	reply, err := m.etcd.KV.Range(ctx, request, grpc.MaxCallRecvMsgSize(1<<30))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.largest = max(m.largest, proto.Size(reply))
	return reply, err
}

func largestReply(b *testing.B, etcd *rig.Etcd, secrets int) int {
	m, server, listener := &meter{etcd: etcd}, grpc.NewServer(), must.Get(net.Listen("tcp", "127.0.0.1:0"))
	etcdserverpb.RegisterKVServer(server, m)
	go func() { _ = server.Serve(listener) }() // a failure shows in inspect
	inspect(b, listener.Addr().String(), secrets)
	server.GracefulStop()
	return m.largest
}
