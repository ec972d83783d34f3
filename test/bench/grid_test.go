//go:build e2e

package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const (
	// A cell lasts for at least this long, and for at least so many calls.
	gridTime  = 6 * time.Second
	gridCalls = 400
	// gridLeast is the rate that a slower cell counts as, for its processes.
	gridLeast = 50
	// gridKeys is more than any cell has in flight, so that no calls merge.
	gridKeys = 2048
)

// A trouble is what KMS does wrong in one row of the grid.
type trouble struct {
	name  string
	fault kmsemu.Fault
	// halfQuota limits KMS to half of the offered rate.
	halfQuota bool
	// oldKey has every other call read under an earlier key, and the fault strike
	// that key alone.
	oldKey bool
}

var troubles = []trouble{
	{name: "no fault"},
	{name: "25% throttled", fault: kmsemu.Fault{OneIn: 4, Code: "ThrottlingException"}},
	{name: "a quota of half the rate", halfQuota: true},
	{name: "25% 5xx", fault: kmsemu.Fault{OneIn: 4, Code: "KMSInternalException"}},
	{name: "10% hung", fault: kmsemu.Fault{OneIn: 10, Hang: true}},
	{name: "an old key down", fault: kmsemu.Fault{Code: "KeyUnavailableException"}, oldKey: true},
}

// A traffic is calls at a steady rate, whatever becomes of them.
type traffic struct {
	delay     time.Duration // KMS's
	perSecond int
}

// traffics has the longest first, so that the others run beside them.
var traffics = []traffic{
	{2 * time.Second, 20}, {shortDelay, 20}, {time.Second, 40}, {100 * time.Millisecond, 100},
	{2 * time.Second, 200}, {time.Second, 400}, {shortDelay, 400},
}

func (t traffic) calls() int { return max(gridCalls, t.perSecond*int(gridTime.Seconds())) }

type gridCell struct {
	trouble
	traffic
}

func (c gridCell) String() string {
	return fmt.Sprintf("%s, KMS at %s, %d a second", c.name, c.delay, c.perSecond)
}

// grid is one KMS and its data, for all cells. A fault finds its plugin by the
// access key.
type grid struct {
	key
	oldARN       string
	current, old *client
	// room is the calls a second that may still be offered, well short of what
	// the machine can serve.
	room    *semaphore.Weighted
	running sync.WaitGroup
}

// BenchmarkGrid counts the good calls of the direct format under each fault,
// delay and rate. Both plugins run a cell at the same time. KMS is served without
// TLS, or the cells would compete for its handshakes, unless BENCH_TLS is set.
func BenchmarkGrid(b *testing.B) {
	pattern, err := regexp.Compile(os.Getenv("BENCH_CELLS"))
	if err != nil {
		b.Fatalf("BENCH_CELLS: %v", err)
	}
	var cells []gridCell
	for _, traffic := range traffics {
		for _, trouble := range troubles {
			if c := (gridCell{trouble, traffic}); pattern.MatchString(c.String()) {
				cells = append(cells, c)
			}
		}
	}
	if len(cells) == 0 {
		b.Fatalf("BENCH_CELLS=%s matches no cell, such as %q", pattern, gridCell{troubles[0], traffics[0]})
	}
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	room := int64(setting(b, "BENCH_RATE", 400))
	g := &grid{key: newKey(b), room: semaphore.NewWeighted(room)}
	earlier := g.key
	earlier.arn = g.CreateKey(region)
	g.oldARN, g.current, g.old = earlier.arn, written(b, g.key), written(b, earlier)

	good := make([]samples, len(cells))
	for i := range cells {
		good[i] = samples{}
		for _, name := range withUpstream(b, direct) {
			good[i][name] = make([]float64, roundCount(b))
		}
	}
	for round := range roundCount(b) {
		for i, c := range cells {
			g.start(b, c, min(int64(max(c.perSecond, gridLeast)), room), func(name string, n int) { good[i][name][round] = float64(n) })
		}
	}
	g.running.Wait()
	reportGrid(b, cells, good)
}

func written(b *testing.B, k key) *client {
	writer := k.readyPlugin(b, direct)
	defer writer.Kill()
	return newClient(b, writer, gridKeys)
}

// start waits for room, and runs c in the background on new plugins.
func (g *grid) start(b *testing.B, c gridCell, weight int64, report func(name string, good int)) {
	must.Do(b, g.room.Acquire(b.Context(), weight))
	plugins, accessKeys := map[string]*rig.Plugin{}, map[string]string{}
	for _, name := range withUpstream(b, direct) {
		plugins[name], accessKeys[name] = g.plugin(b, name), rand.Text()
		plugins[name].Env = append(slices.Clone(plugins[name].Env), "AWS_ACCESS_KEY_ID="+accessKeys[name])
		if os.Getenv("BENCH_TLS") == "" {
			plugins[name].Endpoint = g.URL()
		}
		plugins[name].Start()
		plugins[name].WaitReady()
	}
	for name, plugin := range plugins {
		fault := c.fault
		fault.AccessKey = accessKeys[name]
		if c.halfQuota {
			fault.Quota = c.perSecond / 2
		}
		if c.oldKey {
			fault.Key = g.oldARN
		}
		mend, hasten := g.Inject(fault), g.Inject(kmsemu.Fault{AccessKey: fault.AccessKey, Delay: c.delay})
		g.running.Go(func() {
			report(name, g.offer(b, c, plugin))
			plugin.Conn.Close()
			plugin.Signal(os.Kill)
			mend()
			hasten()
		})
	}
	time.AfterFunc(time.Duration(c.calls())*time.Second/time.Duration(c.perSecond), func() { g.room.Release(weight) })
}

// offer makes c's calls, of which one in four is a write, and counts the right
// answers within the deadline.
func (g *grid) offer(b *testing.B, c gridCell, plugin *rig.Plugin) int {
	current, old := *g.current, *g.old
	current.KeyManagementServiceClient, old.KeyManagementServiceClient = plugin.V1, plugin.V1
	var good atomic.Int64
	var callers sync.WaitGroup
	start := time.Now()
	for n := range c.calls() {
		do := current.decrypt
		if c.oldKey && n%2 == 0 {
			do = old.decrypt
		} else if n%4 == 3 {
			do = current.encrypt
		}
		time.Sleep(time.Until(start.Add(time.Duration(n) * time.Second / time.Duration(c.perSecond))))
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(b.Context(), callDeadline)
			defer cancel()
			if err := do(ctx, n); err == nil {
				good.Add(1)
			} else if errors.Is(err, errWrongBytes) {
				b.Error(err)
			}
		})
	}
	callers.Wait()
	return int(good.Load())
}

func reportGrid(b *testing.B, cells []gridCell, good []samples) {
	worst := row{work: "The worst cell", unit: "%", ours: unmeasured, theirs: unmeasured, target: atLeast(98)}
	for i, c := range cells {
		b.Logf("%s: %v", c, good[i])
		r := row{
			work: fmt.Sprintf("%s: good calls of %s", c, number(float64(c.calls()))),
			ours: good[i].median(direct), theirs: good[i].median(upstream),
		}
		if len(good[i][upstream]) > 0 {
			if c.trouble == troubles[0] && r.theirs < 0.98*float64(c.calls()) {
				r.theirsDetail = "**the machine is too busy**: free it, or lower BENCH_RATE"
			}
			r.target = atLeast(0.98 * r.theirs)
			if share := 100 * r.ours / r.theirs; worst.oursDetail == "" || share < worst.ours {
				worst.ours, worst.oursDetail = share, c.String()
			}
		}
		results.add(b, r)
	}
	results.add(b, worst)
}
