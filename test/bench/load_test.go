//go:build e2e

package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

// callDeadline is what kube-apiserver gives a call.
const callDeadline = 3 * time.Second

// A crowd is callers spread evenly over the sockets of one plugin.
type crowd struct {
	name          string
	callers, keys int
	delay         time.Duration // KMS's
	plainHTTP     bool
	ahead         bound // of the upstream plugin's rate
}

var crowds = []crowd{
	{"64 callers, KMS at 5 ms without TLS", manyCallers, 1, shortDelay, true, atLeast(1.3)},
	{"64 callers, KMS at 5 ms", manyCallers, 1, shortDelay, false, atLeast(1.3)},
	{"64 callers", manyCallers, 1, longDelay, false, atLeast(0.98)},
	{"500 callers", 500, 1, longDelay, false, atLeast(3)},
	{"2,000 callers", 2000, 1, longDelay, false, atLeast(3)},
	{"50 keys with 8 callers each", 400, 50, longDelay, false, atLeast(0.98)},
}

// A turn is what one plugin made of one crowd.
type turn struct {
	rate            float64 // of right answers within the deadline
	refused, failed float64 // with ResourceExhausted, and otherwise
	connections     float64
	memory          float64 // MiB
	slowestProbe    float64 // ms
}

// BenchmarkLoad measures the direct format as the callers grow past what the
// machine can serve.
func BenchmarkLoad(b *testing.B) {
	pattern, err := regexp.Compile(os.Getenv("BENCH_LOADS"))
	if err != nil {
		b.Fatalf("BENCH_LOADS: %v", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(crowds), func(c crowd) bool { return !pattern.MatchString(c.name) })
	if len(chosen) == 0 {
		b.Fatalf("BENCH_LOADS=%s matches none of %v", pattern, crowds)
	}
	// The callers and the emulator should take as little of the cores as they can.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	k := newKey(b)
	writer := k.readyPlugin(b, direct)
	data := newClient(b, writer, 4096)
	writer.Kill()

	turns := map[string]map[string][]turn{direct: {}, upstream: {}}
	for round := range roundCount(b) {
		names := withUpstream(b, direct)
		for _, c := range chosen {
			for i := range names {
				name := names[(round+i)%len(names)]
				t := c.visit(b, k, name, *data)
				b.Logf("%s, %s: %.0f a second in %.1f MiB", name, c.name, t.rate, t.memory)
				turns[name][c.name] = append(turns[name][c.name], t)
			}
		}
	}
	reportLoad(b, chosen, turns)
}

// visit starts a plugin, and has the crowd decrypt through it. A caller calls
// again as soon as it has an answer, even a refusal.
func (c crowd) visit(b *testing.B, k key, name string, data client) turn {
	plugin := k.plugin(b, name)
	connections := k.tls.Connections
	if c.plainHTTP {
		plugin.Endpoint, connections = k.URL(), k.Connections
	}
	defer k.Inject(kmsemu.Fault{Delay: c.delay})()
	sockets := []*rig.Plugin{plugin}
	for range c.keys - 1 {
		further := rig.NewPlugin(b, rig.PluginOptions{})
		plugin.Args = append(plugin.Args, "--key="+k.CreateKey(region), "--listen="+further.Socket)
		further.Process = plugin.Process
		sockets = append(sockets, further)
	}
	before := connections()
	plugin.Start()
	for _, socket := range sockets {
		defer socket.Conn.Close()
		socket.WaitReady()
	}
	defer plugin.Kill()

	length := time.Duration(setting(b, "BENCH_SECONDS", 8)) * time.Second
	period, end := context.WithTimeout(b.Context(), length)
	defer end()
	var good, refused, failed atomic.Int64
	var callers sync.WaitGroup
	for i := range c.callers {
		caller := data
		caller.KeyManagementServiceClient = sockets[i%c.keys].V1
		callers.Go(func() {
			for n := 0; period.Err() == nil; n++ {
				ctx, cancel := context.WithTimeout(b.Context(), callDeadline)
				err := caller.decrypt(ctx, i+n%2*c.callers) // keys of its own, so that no calls merge
				cancel()
				switch {
				case errors.Is(err, errWrongBytes):
					b.Error(err)
					end()
				case period.Err() != nil:
				case err == nil:
					good.Add(1)
				case status.Code(err) == codes.ResourceExhausted:
					refused.Add(1)
				default:
					failed.Add(1)
				}
			}
		})
	}
	t := turn{slowestProbe: unmeasured}
	if name != upstream {
		t.slowestProbe = slowestProbe(period, b, plugin)
	}
	<-period.Done()
	t.connections, t.memory = float64(connections()-before), peakMemory(b, plugin)/mebibyte
	callers.Wait()
	t.rate, t.refused, t.failed = float64(good.Load())/length.Seconds(), float64(refused.Load()), float64(failed.Load())
	return t
}

// slowestProbe asks for Status, on the callers' own connection, and /readyz
// until ctx ends. It returns the longest wait in milliseconds.
func slowestProbe(ctx context.Context, b *testing.B, plugin *rig.Plugin) float64 {
	var slowest time.Duration
	for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		start := time.Now()
		if answer, err := plugin.Status(); answer.GetHealthz() != "ok" {
			b.Errorf("Status under load: %v, %v", answer, err)
		}
		between := time.Now()
		if code, body := plugin.Probe("/readyz"); code != http.StatusOK {
			b.Errorf("/readyz under load: %d %s", code, body)
		}
		slowest = max(slowest, between.Sub(start), time.Since(between))
	}
	return 1000 * slowest.Seconds()
}

func reportLoad(b *testing.B, chosen []crowd, turns map[string]map[string][]turn) {
	collect := func(c crowd, field func(turn) float64) samples {
		s := samples{}
		for name := range turns {
			for _, t := range turns[name][c.name] {
				s[name] = append(s[name], field(t))
			}
		}
		return s
	}
	rate := func(t turn) float64 { return t.rate }
	for _, c := range chosen {
		rates := collect(c, rate)
		refused, failed := collect(c, func(t turn) float64 { return t.refused }), collect(c, func(t turn) float64 { return t.failed })
		connections, memory := collect(c, func(t turn) float64 { return t.connections }), collect(c, func(t turn) float64 { return t.memory })
		losses := func(name string) string {
			if len(rates[name]) == 0 {
				return ""
			}
			return fmt.Sprintf("%s refused, %s failed", number(refused.median(name)), number(failed.median(name)))
		}
		small := atMost(128)
		if c.callers == manyCallers && len(memory[upstream]) > 0 {
			small = atMost(1.25 * memory.median(upstream))
		}
		results.add(b,
			row{
				work: c.name + ": good calls", unit: "a second",
				ours: rates.median(direct), oursDetail: losses(direct), theirs: rates.median(upstream), theirsDetail: losses(upstream),
			},
			row{work: "– against upstream", unit: "×", ours: rates.median(direct) / rates.median(upstream), theirs: unmeasured, target: c.ahead},
			row{work: "– connections made", ours: connections.median(direct), theirs: connections.median(upstream)},
			row{work: "– peak memory", unit: "MiB", ours: memory.median(direct), theirs: memory.median(upstream), target: small},
			row{
				work: "– slowest Status or /readyz", unit: "ms", theirs: unmeasured,
				ours: collect(c, func(t turn) float64 { return t.slowestProbe }).median(direct),
			})
	}
}
