package rollout_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	daemon "github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// An object is a Secret in the simulated etcd.
type object struct {
	provider plan.ProviderSummary
	plugin   int // the stage of the plugin that wrapped its key
	// stuck says that no rewrite reaches it.
	stuck bool
}

// A world is three simulated nodes and their rollout.API. Twice a second, each
// server writes, and the world checks that each can read all that is stored.
type world struct {
	t      *testing.T
	plan   *plan.Plan
	random *rand.Rand
	// settings are the flags of each stage's plugin.
	settings []daemon.Config
	// configs are the stages' EncryptionConfigurations, for an installer to deliver.
	configs [][]byte

	mu                     sync.Mutex
	nodes                  []*simNode
	objects                []object
	ticks, starts, backups int
	denied                 string // a node that may not use the key
	mayNotRead             bool   // the test has stored what no server reads
	apiNeeds               *simNode
	reportsHash            bool // as Kubernetes does from 1.34
	forgotten              int  // a stage whose configuration the installer is not given

	record *rollout.Record
	logins map[string]int

	// changes are all that the runs have done. Once a run has made changesLeft of
	// them it is killed, and so is any job on a node. After callsLeft calls only
	// the run is. Below 0 there is no limit.
	changes                []string
	changesLeft, callsLeft int
	kill                   context.CancelFunc
	killed, jobKilled      bool
	// lose, if set, says whether an answer is lost on its way back.
	lose func(node.Request) bool
}

var errKilled = errors.New("killed")

// newWorld must be called in a synctest bubble.
func newWorld(t *testing.T, c change, p *plan.Plan, configs [][]byte, seed uint64) *world {
	w := &world{t: t, plan: p, configs: configs, random: rand.New(rand.NewPCG(seed, 0)), changesLeft: -1, callsLeft: -1, logins: map[string]int{}}
	for _, stage := range p.Stages {
		settings, _ := daemon.Parse(stage.Plugin.Args)
		w.settings = append(w.settings, settings)
	}
	for _, name := range []string{"a", "b", "c"} {
		n := &simNode{world: w, name: name, files: map[string]*node.InstalledFile{}, built: -1, jobs: map[string]node.Answer{}}
		for path, content := range c.files {
			n.files[path] = &node.InstalledFile{Data: []byte(content), Modified: time.Now().Add(-time.Hour)}
		}
		if p.ReplacesNodes {
			n.built = 0
		}
		last := p.Stages[len(p.Stages)-1]
		n.plugin.manifest, n.server.manifest = n.manifestOf(last.Plugin.Component), n.manifestOf(last.APIServer)
		n.start(&n.plugin, n.pluginOnDisk())
		n.startServer(0)
		n.server.started = n.server.started.Add(-time.Duration(len(w.nodes)) * time.Second)
		w.nodes = append(w.nodes, n)
	}
	w.objects = slices.Repeat([]object{{provider: p.Stages[0].Rules[0].Providers[0]}}, 20)
	go func() {
		for {
			select {
			case <-time.After(500 * time.Millisecond):
				w.tick()
			case <-t.Context().Done():
				return
			}
		}
	}()
	time.Sleep(5 * time.Second)
	return w
}

func (w *world) some(limit time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(limit)))
}

func (w *world) tick() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ticks++
	down := 0
	for _, n := range w.nodes {
		if n.tick(); !n.ready() && w.ticks > 10 {
			down++
		}
		if i := 10 + w.random.IntN(10); n.server.runs() {
			w.write(n, i)
		}
	}
	if down > 1 && !w.t.Failed() {
		w.t.Errorf("%d API servers are down at once, after %q", down, w.changes)
	}
	for _, n := range w.nodes {
		for _, o := range w.objects {
			if n.server.runs() && n.plugin.startAt.IsZero() && (n.plugin.runs() || n.brokenPlugin == 0) && !w.reads(n.server.stage, n.plugin.stage, o) && !w.mayNotRead && !w.t.Failed() {
				w.t.Errorf("%s, with the server of stage %d and the plugin of stage %d, cannot read %+v, after %q", n.name, n.server.stage, n.plugin.stage, o, w.changes)
			}
		}
	}
}

func isKMS(p plan.ProviderSummary) bool { return p.Kind.IsKMS() }

func (w *world) write(n *simNode, i int) {
	provider := w.plan.Stages[n.server.stage].Rules[0].Providers[0]
	if (!isKMS(provider) || n.plugin.runs()) && !w.objects[i].stuck {
		w.objects[i] = object{provider: provider, plugin: n.plugin.stage}
	}
}

// pluginReads reports whether one stage's plugin reads what another's wrote.
func (w *world) pluginReads(reader, writer int) bool {
	if reader < 0 || len(w.settings[reader].Keys) == 0 {
		return false
	}
	flags, wrote := w.settings[reader], w.settings[writer].Keys[0]
	same := func(pairs map[string]string) bool { return maps.Equal(pairs, wrote.Context) }
	return (flags.Keys[0].Name == wrote.Name || slices.Contains(flags.PreviousKeys, wrote.Name)) &&
		(same(flags.Keys[0].Context) || slices.ContainsFunc(flags.PreviousContexts, same))
}

func alike(a, b plan.ProviderSummary) bool { return a.Kind == b.Kind && a.Name == b.Name }

func (w *world) reads(server, plugin int, o object) bool {
	return slices.ContainsFunc(w.plan.Stages[server].Rules[0].Providers, func(p plan.ProviderSummary) bool { return alike(p, o.provider) }) &&
		(!isKMS(o.provider) || w.pluginReads(plugin, o.plugin))
}

// isCurrent reports whether kube-apiserver would see no reason to rewrite an object.
func (w *world) isCurrent(o object, stage int) bool {
	s := w.plan.Stages[stage]
	return alike(o.provider, s.Rules[0].Providers[0]) && (o.provider.Kind != encconfig.KMSv2 || w.plan.Stages[o.plugin].Plugin.KeyID == s.Plugin.KeyID)
}

func (w *world) spend(left *int) {
	if *left--; *left == 0 {
		w.killed = true
		w.kill()
	}
}

// change does one thing to the world, unless the run is dead.
func (w *world) change(what string, do func()) error {
	if w.jobKilled {
		return errKilled
	}
	do()
	w.changes = append(w.changes, what)
	w.spend(&w.changesLeft)
	w.jobKilled = w.changesLeft == 0
	return nil
}

// enter begins any call of the run, which takes a moment. The caller must unlock mu.
func (w *world) enter() error {
	time.Sleep(100 * time.Millisecond)
	w.mu.Lock()
	if w.spend(&w.callsLeft); w.killed {
		return errKilled
	}
	return nil
}

// Call implements rollout.Transport. A node that has begun a request ends it, whatever becomes of the run.
func (w *world) Call(ctx context.Context, name string, r node.Request) (node.Answer, error) {
	n := w.nodes[slices.IndexFunc(w.nodes, func(n *simNode) bool { return n.name == name[:1] })]
	err := w.enter()
	answer, known := n.jobs[r.ID]
	w.logins[name]++
	w.mu.Unlock()
	if err != nil {
		return node.Answer{}, err
	}
	if !known || r.ID == "" {
		text := must.Get(json.Marshal(node.Do(ctx, n, n, r)))
		if strings.Contains(string(text), localKey) {
			w.t.Errorf("a local key left %s: %s", name, text)
		}
		answer = node.Answer{}
		must.Do(w.t, json.Unmarshal(text, &answer))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	n.jobs[r.ID] = answer
	switch {
	case w.killed:
		return node.Answer{}, errKilled
	case w.lose != nil && w.lose(r):
		return node.Answer{}, rollout.ErrUnreachable
	}
	return answer, nil
}

// run runs a rollout, with some of its settings changed.
func (w *world) run(edits ...func(*rollout.Rollout)) (rollout.Report, error) {
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	w.with(func() { w.kill, w.killed, w.jobKilled = cancel, false, false })
	r := &rollout.Rollout{
		Plan: w.plan, API: w, Transport: w, Nodes: []string{"a", "b", "c"}, Wait: 100 * time.Second,
		Local:   func(ctx context.Context, r node.Request) node.Answer { a, _ := w.Call(ctx, "a", r); return a },
		Confirm: func(string) error { return nil }, Offer: func(string) bool { return true },
		Note: func(string) {}, Warn: func(string) {},
	}
	r.Configs = map[int][]byte{}
	for stage, config := range w.configs {
		if config != nil {
			r.Configs[stage] = config
		}
	}
	for _, edit := range edits {
		edit(r)
	}
	return r.Run(ctx)
}

// with runs f while the world stands still.
func (w *world) with(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// wantAt checks that every node runs a stage, and that no step is left open.
func (w *world) wantAt(stage int) {
	w.t.Helper()
	time.Sleep(time.Minute)
	var states []node.Answer
	for _, n := range w.nodes {
		states = append(states, node.Do(w.t.Context(), n, n, node.Request{Action: node.Inspect, Plan: w.plan}))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	want := w.plan.Stages[stage]
	for i, n := range w.nodes {
		state := states[i]
		var args []string
		if n.plugin.runs() {
			args = w.plan.Stages[n.plugin.stage].Plugin.Args
		}
		if n.built < 0 && (state.Error != "" || state.State.Stage != stage || state.State.Mixed) || !n.ready() || !slices.Equal(args, want.Plugin.Args) ||
			!slices.EqualFunc(w.plan.Stages[n.server.stage].Rules[0].Providers, want.Rules[0].Providers, alike) {
			w.t.Fatalf("%s is not at stage %d: its files say %+v, its server %+v, its plugin %q, after %q", n.name, stage, state, n.server.stage, args, w.changes)
		}
	}
}

func (w *world) wantDone(report rollout.Report, err error) {
	w.t.Helper()
	if err != nil || !report.Complete {
		w.t.Fatalf("the rollout ended with %v and %+v, after %q", err, report, w.changes)
	}
	last := len(w.plan.Stages) - 1
	w.wantAt(last)
	w.with(func() {
		if w.record != nil {
			w.t.Fatalf("the cluster still has the record %+v", w.record)
		}
		for _, o := range w.objects {
			if !w.isCurrent(o, last) || !w.reads(last, last, o) {
				w.t.Fatalf("%+v is left over", o)
			}
		}
	})
}

func (w *world) Connect(context.Context) error {
	defer w.mu.Unlock()
	if err := w.enter(); err != nil || w.apiNeeds == nil || w.apiNeeds.ready() {
		return err
	}
	return errors.New("connection refused")
}

func (w *world) Lock(ctx context.Context) (rollout.Lock, context.Context, error) { return w, ctx, nil }
func (w *world) Describe(string)                                                 {}
func (w *world) Lease(context.Context) (*locate.Witness, error)                  { return nil, nil }
func (w *world) Renew(ctx context.Context) error                                 { return ctx.Err() }
func (w *world) Release()                                                        {}
func (w *world) CheckAccess(context.Context, plan.Stage) error                   { return nil }
func (w *world) ControlPlane(context.Context) ([]string, error)                  { return nil, nil }

func (w *world) Record(context.Context) (*rollout.Record, error) {
	defer w.mu.Unlock()
	err := w.enter()
	return w.record, err
}

func (w *world) SaveRecord(_ context.Context, record *rollout.Record) error {
	defer w.mu.Unlock()
	err := w.enter()
	if err == nil {
		w.record = record
	}
	return err
}

func (w *world) EditKubeadm(context.Context, func(string) (string, error)) (bool, error) {
	return true, nil
}

func (w *world) Plugins(context.Context) (pods []cluster.PluginPod, err error) {
	defer w.mu.Unlock()
	err = w.enter()
	for _, n := range w.nodes {
		if n.plugin.runs() {
			p := w.plan.Stages[n.plugin.stage].Plugin
			pods = append(pods, cluster.PluginPod{Pod: n.name, Flags: p.Args, Annotations: map[string]string{plan.RevisionAnnotation: p.Revision}})
		}
	}
	return pods, err
}

func (w *world) Servers(context.Context) (servers []rollout.Server, err error) {
	defer w.mu.Unlock()
	err = w.enter()
	for _, n := range w.nodes {
		if !n.server.runs() {
			err = fmt.Errorf("%s does not answer", n.name)
			continue
		}
		s := rollout.Server{Address: n.name, Started: id(n.server), Reloaded: n.server.reloaded, KeyIDHashes: map[string]string{}}
		if w.reportsHash && n.loaded != nil {
			s.ConfigHash = "sha256:" + hashOf(n.loaded)
		}
		if !n.ready() {
			s.Unready = n.name + " is not ready"
		}
		providers := w.plan.Stages[n.server.stage].Rules[0].Providers
		for _, p := range providers {
			if p.Kind == encconfig.KMSv2 {
				s.KeyIDHashes[p.Name] = cluster.Hash(w.plan.Stages[max(n.plugin.stage, 0)].Plugin.KeyID)
			}
		}
		writer := cluster.Writer{Resource: "secrets", Provider: cluster.ProviderName(providers[0].Kind), KeyIDHash: s.KeyIDHashes[providers[0].Name], Evidence: cluster.ByProbe}
		if isKMS(providers[0]) {
			writer.Provider += cluster.ProviderName(":" + providers[0].Name)
		}
		s.Writers = []cluster.Writer{writer}
		servers = append(servers, s)
	}
	return servers, err
}

func (w *world) Writers(ctx context.Context, _ plan.Stage, _ bool) ([]rollout.Server, error) {
	return w.Servers(ctx)
}

// ReadThrough passes, as a server with warm caches would.
func (w *world) ReadThrough(context.Context, rollout.Server, plan.Stage) error {
	defer w.mu.Unlock()
	return w.enter()
}

func (w *world) AwaitWriters(_ context.Context, stage plan.Stage, _ string) error {
	defer w.mu.Unlock()
	err := w.enter()
	for _, n := range w.nodes {
		if !n.ready() || !alike(w.plan.Stages[n.server.stage].Rules[0].Providers[0], stage.Rules[0].Providers[0]) {
			err = fmt.Errorf("%s does not write as planned", n.name)
		}
	}
	return err
}

func (w *world) Rewrite(ctx context.Context, stage plan.Stage, keyID string) (rewritten int, err error) {
	if err := w.AwaitWriters(ctx, stage, keyID); err != nil {
		return 0, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	at := slices.IndexFunc(w.plan.Stages, func(s plan.Stage) bool { return s.Dir == stage.Dir })
	for i, o := range w.objects {
		if !w.isCurrent(o, at) && !o.stuck && err == nil {
			err = w.change("rewrite", func() { w.write(w.nodes[i%len(w.nodes)], i); rewritten++ })
		}
	}
	return rewritten, err
}

// install has an installer rebuild one node after another, long after its command has ended.
func (w *world) install(_ context.Context, stage int) error {
	defer w.mu.Unlock()
	if err := w.enter(); err != nil {
		return err
	}
	return w.change(fmt.Sprint("apply ", stage), func() {
		go func() {
			for _, n := range w.nodes {
				time.Sleep(15 * time.Second)
				w.with(func() {
					config := stage
					if stage == w.forgotten {
						config--
					}
					if n.built != stage || n.builtConfig != config {
						n.built, n.builtConfig, n.builtAt = stage, config, time.Now()
						n.restartSoon(&n.server)
						n.plugin.stopAt, n.plugin.startAt = n.server.stopAt, n.server.startAt
					}
				})
			}
		}()
	})
}
