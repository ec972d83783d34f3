// Package status puts together what the API servers write with, what etcd holds
// and what is on the nodes, and proves all that against a key. It needs no AWS.
package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/pod"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// recordTimeout keeps a report from waiting for an API server, as a rollout would.
const recordTimeout = 10 * time.Second

// Options say which cluster to look at, and what to prove.
type Options struct {
	Cluster   cluster.Options
	Etcd      locate.Flags
	Resources []string
	// NodeImage, if set, reads the control-plane nodes through pods, and not this machine.
	NodeImage string
	// Key is nil for no proof.
	Key *keyname.Name
	// Rewrite moves stale objects to the current key id of Key, before the proof.
	Rewrite   bool
	EtcdQuota int64
}

type gatherer struct {
	Options
	cluster   *cluster.Cluster
	resources []cluster.Resource
	claimed   []string // the resources as a proof names them

	nodes  []string  // that can be asked; "" is this machine
	pods   *pod.Pods // nil without NodeImage
	relays sync.WaitGroup

	report  Report
	plugins []cluster.PluginPod
}

// Gather makes the report. An error means that it could not start.
func Gather(ctx context.Context, o Options) (*Report, error) {
	g := &gatherer{Options: o, nodes: []string{""}}
	if err := g.connect(ctx); err != nil {
		return nil, err
	}
	g.report = Report{Servers: []Server{}, OtherPlugins: []cluster.PluginPod{}, Problems: []string{}, Resources: g.claimed, Kubectl: g.cluster.Kubectl()}
	if o.NodeImage != "" {
		g.pods = pod.New(g.cluster, o.NodeImage, o.Cluster.Note)
		defer g.pods.Close()
		defer g.relays.Wait()
		unreached, err := g.startPods(ctx)
		if err != nil {
			return nil, err
		}
		g.fail(unreached...)
	}
	g.gather(ctx)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return &g.report, nil
}

func (g *gatherer) connect(ctx context.Context) (err error) {
	if g.cluster, err = cluster.Connect(ctx, g.Cluster); err != nil {
		return err
	}
	if g.resources, err = g.cluster.Resources(ctx, g.Resources, ""); err != nil {
		return err
	}
	for _, res := range g.resources {
		g.claimed = append(g.claimed, res.String())
	}
	// A wildcard also stands for resources that have no object, which a proof would refuse by name.
	if slices.ContainsFunc(g.Resources, func(name string) bool { return strings.HasPrefix(name, "*") }) {
		g.claimed = g.Resources
	}
	return nil
}

func (g *gatherer) fail(problems ...string) {
	g.report.Problems = append(g.report.Problems, problems...)
}

func (g *gatherer) gather(ctx context.Context) {
	r := &g.report
	var errRollout error
	var lookups sync.WaitGroup
	lookups.Go(func() { g.findPlugins(ctx) })
	lookups.Go(func() { g.findAudit(ctx) })
	lookups.Go(func() { r.Rollout, errRollout = g.findRollout(ctx) })
	if g.Rewrite {
		lookups.Wait()
		r.Rewrite = g.rewriteStale(ctx, errRollout)
	}
	survey := g.cluster.Survey(ctx, g.resources, g.Key != nil)
	lookups.Wait()
	// etcd is read last, when the throw-away object has gone.
	stored := g.readStored(ctx)
	g.recognise(survey, stored)

	g.judgeServers(survey)
	g.addStored(stored)
	g.addServers(survey)
	previousContexts := g.readNodes(ctx, stored)
	if g.Key == nil {
		return
	}
	g.judgeContexts(previousContexts)
	r.NotCovered = slices.Concat(g.notCovered(), survey.Stopped, stored.NotCovered)
	r.RequiredKey, r.Proven = g.Key.String(), new(len(r.Problems) == 0)
}

func (g *gatherer) findPlugins(ctx context.Context) {
	var err error
	if g.plugins, err = g.cluster.Plugins(ctx); err != nil {
		g.report.Unknown.Plugins = err.Error()
	}
}

func (g *gatherer) findAudit(ctx context.Context) {
	switch last, err := g.cluster.LastAudit(ctx); {
	case err != nil:
		g.report.Unknown.Audit = err.Error()
	case last != nil:
		g.report.Audit = &Audit{*last, int64(max(time.Since(last.Finished), 0).Seconds())}
	}
}

// findRollout returns nil if no change is known to be under way.
func (g *gatherer) findRollout(ctx context.Context) (*Rollout, error) {
	holder, errHolder := g.cluster.HolderOf(ctx, cluster.RolloutLock)
	if holder != nil && holder.Running {
		return &Rollout{Running: true, Host: holder.Host, Progress: holder.Progress}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	record, errRecord := (&rollout.Cluster{Cluster: g.cluster}).Record(ctx)
	if record != nil {
		return &Rollout{Progress: fmt.Sprintf("stage %d of %d", record.Stage, record.Stages)}, nil
	}
	return nil, cmp.Or(errHolder, errRecord)
}

// recognise makes the servers' hashes readable, by the key ids that are stored
// and those that the plugins' flags give.
func (g *gatherer) recognise(survey *cluster.Survey, a Answer) {
	for _, p := range g.plugins {
		survey.Recognise(p.KeyIDs()...)
	}
	if a.Stored != nil {
		for _, group := range a.Stored.Groups {
			survey.Recognise(group.KeyID)
		}
	}
}

func (g *gatherer) addStored(a Answer) {
	r := &g.report
	r.Stored, r.Unknown.Stored = a.Stored, a.EtcdError
	asked := g.Key != nil || g.pods != nil || len(g.Etcd.Etcd.Endpoints) > 0 || g.Etcd.Snapshot.Path != ""
	if a.NoEtcd && g.pods == nil {
		r.Unknown.Stored = "give --node-image or --etcd-endpoints, or run this as root on a control-plane node"
	}
	switch {
	case a.Stored == nil && asked:
		g.fail("what is stored is unknown: " + r.Unknown.Stored)
	case g.Key != nil:
		g.fail(a.Obstacles...)
	}
}

func (g *gatherer) addServers(survey *cluster.Survey) {
	r := &g.report
	for _, s := range survey.Servers {
		entry := Server{Server: s, KeyIDs: map[string]string{}, Plugins: []cluster.PluginPod{}, Writes: survey.DescribeWriters(s)}
		for provider, hash := range s.KeyIDHashes {
			if id := survey.KeyID(hash); id != "" {
				entry.KeyIDs[provider] = id
			}
		}
		for _, p := range g.plugins {
			if p.Serves(s) {
				entry.Plugins = append(entry.Plugins, p)
			}
		}
		r.Servers = append(r.Servers, entry)
	}
	for _, p := range g.plugins {
		if !slices.ContainsFunc(survey.Servers, p.Serves) {
			r.OtherPlugins = append(r.OtherPlugins, p)
		}
	}
}

// readNodes adds each node's backups, and returns the files that give a plugin a
// previous context. The first node has answered already, unless that failed.
func (g *gatherer) readNodes(ctx context.Context, first Answer) (previousContexts []string) {
	for i, node := range g.nodes {
		a := first
		if i > 0 || first.Stored == nil {
			var err error
			if a, err = g.ask(ctx, node, nil); err != nil {
				g.fail("could not read the files " + err.Error())
			}
		}
		for _, folder := range a.Backups {
			g.report.Backups = append(g.report.Backups, Backup{node, folder})
		}
		for _, file := range a.PreviousContexts {
			previousContexts = append(previousContexts, strings.TrimPrefix(node+":"+file, ":"))
		}
	}
	return previousContexts
}
