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
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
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

// Examine tests the node that this runs on. It returns a report, an error, or both if the report is incomplete.
func Examine(ctx context.Context, o Options) (*finding.Report, error) {
	brief, cancel := context.WithTimeout(ctx, totalTime)
	defer cancel()

	// A file system can hang too.
	planned := make(chan agenda, 1)
	go func() { planned <- makeAgenda(brief, o) }()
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

// agenda is what the files show, and what is left to test.
type agenda struct {
	report *finding.Report
	tests  []test
	stored *storedTest // which takes as long as etcd is large
	err    error
}

func makeAgenda(ctx context.Context, o Options) agenda {
	host := tree{nodefs.Tree(o.Root)}
	versions := deployment.Options{Kubernetes: o.Kubernetes, Kops: o.Kops, Host: host}
	report := new(finding.Report)
	manifests := host.ManifestsDir(o.Manifests)
	loaded := host.Load(manifests, versions, report)
	node := nodefs.Merge(loaded.Nodes)
	sockets := host.sockets(node)

	if len(o.Key) > 0 && !slices.ContainsFunc(sockets, func(s socket) bool { return s.listening(ctx) }) {
		return keyOnly(o)
	}
	if len(loaded.Nodes) == 0 && len(loaded.Unread) == 0 {
		return agenda{err: fmt.Errorf("found neither the plugin nor kube-apiserver in %s or among the systemd units; "+
			"run doctor as root on a control-plane node, give --node-image, --root or --manifests, or test a key with --key", host.Name(manifests))}
	}

	check.Run(loaded, versions, report)
	a := agenda{report: report, err: check.Incomplete(loaded)}
	if len(loaded.Unread) == 0 {
		host.missingFiles(node, sockets, manifests, report)
	}
	host.leftovers(report)
	for _, s := range sockets {
		a.tests = append(a.tests, host.socketTest(node, s))
	}
	cold, err := a.addPlugins(host, node, sockets, o)
	if err != nil {
		return agenda{err: err}
	}
	a.tests = append(a.tests, host.etcdTests(node, report)...)
	if !o.EveryNode {
		a.tests = append(a.tests, mirrorTests(o.Cluster, node, report)...)
	}
	if o.SkipEtcd {
		report.Notef("not checked: whether this node will read what is stored, because of --skip-etcd")
	} else {
		where := &locate.Flags{Root: o.Root, Manifests: o.Manifests, Etcd: o.Etcd, Prefix: o.EtcdPrefix, Node: node}
		a.stored = &storedTest{where, cold}
	}
	return a
}

// keyOnly is the agenda before a plugin is installed.
func keyOnly(o Options) agenda {
	key, err := usersKey(o.Key, nodefs.OwnEnvironment())
	if err != nil {
		return agenda{err: err}
	}
	a := agenda{report: new(finding.Report), tests: []test{key.awsTest()}}
	a.report.Notef("no plugin is running, so only the key was tested, with this shell's credentials")
	a.refuseUntestedMove(o)
	return a
}

// addPlugins adds the tests of each plugin's health and keys, and of the user's key. It returns them as restarts.
func (a *agenda) addPlugins(host tree, node *deployment.Node, sockets []socket, o Options) (*restarts, error) {
	cold := new(restarts)
	usersFlags, usersEnv := o.Key, nodefs.OwnEnvironment()
	for i, plugin := range node.Plugins {
		env := host.PluginEnvironment(plugin, a.report)
		a.tests = append(a.tests, host.healthTest(node, plugin))
		keys, known := host.pluginsKeys(plugin, env, a.report)
		cold.incomplete = cold.incomplete || !known || !plugin.AllSockets
		if known {
			a.tests = append(a.tests, keys.awsTest())
			cold.add(keys, plugin, sockets)
		}
		if i == 0 {
			usersFlags, usersEnv = o.keyBeside(plugin.Config), env
		}
	}
	if len(o.Key) == 0 {
		return cold, nil
	}
	key, err := usersKey(usersFlags, usersEnv)
	a.tests, cold.standIn = append(a.tests, key.awsTest()), &key
	if o.testsAMove() && len(node.Plugins) > 0 {
		cold.add(key, node.Plugins[0], sockets)
	}
	if o.SkipEtcd {
		a.refuseUntestedMove(o)
	}
	return cold, err
}

// refuseUntestedMove is for a run that has no stored data on which to try the user's flags.
func (a *agenda) refuseUntestedMove(o Options) {
	if o.testsAMove() {
		a.report.Add(finding.StoredData, finding.Error, yamlfile.Pos{}, "only stored data can test --allowed-keys or a --previous- flag, and none was read",
			"run this on a control-plane node whose plugin is up, without --skip-etcd, or leave those flags out")
	}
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
