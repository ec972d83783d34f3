// Package doctor tests a live control-plane node, and changes nothing.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

const (
	// testTime is what each test has; they all run at once.
	testTime = 10 * time.Second
	// totalTime is when doctor stops waiting for one that overruns.
	totalTime = 13 * time.Second
)

// test is one live test. It reports to a Report of its own.
type test struct {
	id   finding.ID
	what string
	run  func(context.Context, *finding.Report)
}

// examine returns a report, an error, or both if the report is incomplete.
func examine(ctx context.Context, o options) (*finding.Report, error) {
	brief, cancel := context.WithTimeout(ctx, totalTime)
	defer cancel()

	// A file system can hang too.
	planned := make(chan plan, 1)
	go func() { planned <- makePlan(brief, o) }()
	select {
	case p := <-planned:
		if p.report != nil {
			var reading sync.WaitGroup
			stored := new(finding.Report)
			if p.stored != nil {
				reading.Go(func() { p.stored.run(ctx, stored) })
			}
			runTests(brief, p.tests, p.report)
			reading.Wait()
			p.report.Merge(stored)
			sharpenCures(p.report)
		}
		if errors.Is(ctx.Err(), context.Canceled) {
			return nil, errors.New("interrupted")
		}
		return p.report, p.err
	case <-brief.Done():
		return nil, fmt.Errorf("reading the node's files did not finish: %w; look for a mount that hangs", brief.Err())
	}
}

// tree is the node's file system.
type tree struct{ nodefs.Tree }

// plan is what the files show, and what is left to test.
type plan struct {
	report *finding.Report
	tests  []test
	stored *storedTest // which takes as long as etcd is large
	err    error
}

func makePlan(ctx context.Context, o options) plan {
	host := tree{nodefs.Tree(o.where.Root)}
	var cluster *cluster
	if o.kubeconfig != "" {
		var err error
		if cluster, err = openCluster(o.kubeconfig); err != nil {
			return plan{err: err}
		}
	}
	o.versions.Host = host
	report := new(finding.Report)
	manifests := host.ManifestsDir(o.where.Manifests)
	loaded := host.Load(manifests, o.versions, report)
	node := nodefs.Merge(loaded.Nodes)
	sockets := host.sockets(node)
	keyJob, err := newKeyJob(o.keyArgs)
	if err != nil {
		return plan{err: err}
	}

	if len(o.keyArgs) > 0 && !slices.ContainsFunc(sockets, func(s socket) bool { return s.listening(ctx) }) {
		report = new(finding.Report)
		report.Notef("no plugin is running, so only the key was tested, with this shell's credentials")
		refuseUntestedMove(o.keyArgs, report)
		return plan{report: report, tests: []test{awsTest(keyJob, nodefs.OwnEnvironment())}}
	}
	if len(loaded.Nodes) == 0 && len(loaded.Unread) == 0 {
		return plan{err: fmt.Errorf("found neither the plugin nor kube-apiserver in %s or among the systemd units; "+
			"run doctor as root on a control-plane node, give --root or --manifests, or test a key with --key", host.Name(manifests))}
	}

	check.Run(loaded, o.versions, report)
	p := plan{report: report, err: check.Incomplete(loaded)}
	if len(node.Plugins) == 0 && len(sockets) == 0 && len(loaded.Unread) == 0 {
		report.Add(finding.Socket, finding.Error, yamlfile.Pos{File: host.Name(manifests)}, "this node has no KMS plugin",
			"install one with 'kmsctl generate', or test a key first with --key")
	}
	for _, s := range sockets {
		p.tests = append(p.tests, host.socketTest(node, s))
	}
	var cold restarts
	for i, plugin := range node.Plugins {
		env := host.PluginEnvironment(plugin, report)
		p.tests = append(p.tests, host.healthTest(node, plugin))
		job, ok := host.pluginJob(plugin, report)
		cold.incomplete = cold.incomplete || !ok || !plugin.AllSockets
		if ok {
			p.tests = append(p.tests, awsTest(job, env))
			cold.known = append(cold.known, restartsOf(plugin, sockets, job, env)...)
		}
		if len(o.keyArgs) > 0 && i == 0 {
			keyJob.Args = withPluginDefaults(o.keyArgs, plugin.Config)
			cold.standIn = &restart{job: keyJob, env: env}
			if readsPrevious(o.keyArgs) {
				cold.known = append(cold.known, restartsOf(plugin, sockets, keyJob, env)...)
			}
		}
	}
	if len(o.keyArgs) > 0 && len(node.Plugins) == 0 {
		if o.skipEtcd {
			refuseUntestedMove(o.keyArgs, report)
		}
		cold.standIn = &restart{job: keyJob, env: nodefs.OwnEnvironment()}
	}
	if cold.standIn != nil {
		p.tests = append(p.tests, awsTest(cold.standIn.job, cold.standIn.env))
	}
	p.tests = append(p.tests, host.etcdTests(node, report)...)
	p.tests = append(p.tests, cluster.mirrorTests(node, report)...)
	o.where.Node = node
	if o.skipEtcd {
		report.Notef("not checked: whether this node will read what is stored, because of --skip-etcd")
	} else if p.stored = newStoredTest(ctx, o.where, report); p.stored != nil {
		p.stored.restarts = cold
	}
	return p
}

// runTests runs the tests at once, and adds their results in order.
func runTests(ctx context.Context, tests []test, report *finding.Report) {
	results := make([]chan *finding.Report, len(tests))
	for i, t := range tests {
		results[i] = make(chan *finding.Report, 1)
		go func() {
			ctx, cancel := context.WithTimeout(ctx, testTime)
			defer cancel()
			own := new(finding.Report)
			t.run(ctx, own)
			results[i] <- own
		}()
	}
	for i, t := range tests {
		select {
		case own := <-results[i]:
			report.Supersede(own, finding.EtcdFailover)
		case <-ctx.Done():
			if len(results[i]) > 0 {
				report.Supersede(<-results[i], finding.EtcdFailover)
				continue
			}
			report.Add(t.id, finding.Error, yamlfile.Pos{}, t.what+" did not answer in time", "start or restart it, or open this node's route to it")
		}
	}
}
