//go:build e2e

// Package e2e tests the daemon under a real kube-apiserver and etcd.
package e2e

import (
	"flag"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const region = "eu-west-1"

func TestMain(m *testing.M) {
	// These tests mostly wait for kube-apiserver's timers, so the number of
	// cores is too low a default. A -parallel flag is parsed later, and wins.
	if err := flag.Set("test.parallel", "5"); err != nil {
		panic(err)
	}
	m.Run()
}

// A target is a Kubernetes release and a version of the KMS API.
type target struct{ release, api string }

var (
	v1 = target{rig.Kubernetes, "v1"}
	v2 = target{rig.Kubernetes, "v2"}
)

func (tg target) String() string { return tg.release + "_" + tg.api }

func (tg target) provider(socket string) rig.Provider {
	if tg.api == "v1" {
		return rig.KMSv1("aws-v1", socket)
	}
	return rig.KMSv2("aws-v2", socket)
}

// allTargets returns both APIs on the current release, and under E2E_FULL the
// newest one and the older releases, which have only v1.
func allTargets() []target {
	if rig.Full() {
		return []target{v1, v2, {rig.NewestKubernetes, "v1"}, {rig.NewestKubernetes, "v2"}, {"1.17.5", "v1"}, {"1.22.4", "v1"}}
	}
	return []target{v1, v2}
}

func each(t *testing.T, targets []target, test func(*testing.T, target)) {
	t.Parallel()
	for _, tg := range targets {
		t.Run(tg.String(), func(t *testing.T) {
			t.Parallel()
			test(t, tg)
		})
	}
}

// newKey returns an emulator and the options of a plugin for a new key in it.
func newKey(t *testing.T, args ...string) (*kmsemu.Server, rig.PluginOptions) {
	kms := rig.StartKMS(t)
	return kms, rig.PluginOptions{Key: kms.CreateKey(region), Endpoint: kms.URL(), Args: args}
}

// A node is an API server with its own plugin.
type node struct {
	t      *testing.T
	plugin *rig.Plugin
	api    *rig.APIServer
}

// newNode returns a node that is not running. A nil etcd asks for a new one.
// There is no identity provider, so a Secret stored in the clear cannot be read.
func newNode(t *testing.T, tg target, etcd *rig.Etcd, options rig.PluginOptions) *node {
	plugin := rig.NewPlugin(t, options)
	return &node{t, plugin, rig.NewAPIServer(t, rig.APIServerOptions{
		Version:   tg.release,
		Etcd:      etcd,
		Providers: []rig.Provider{tg.provider(plugin.Socket)},
	})}
}

func startNode(t *testing.T, tg target, etcd *rig.Etcd, options rig.PluginOptions) *node {
	t.Helper()
	n := newNode(t, tg, etcd, options)
	n.reboot()
	return n
}

// reboot starts both programs afresh, so that no cache can hide a lost key.
func (n *node) reboot() {
	n.t.Helper()
	n.api.Kill()
	n.plugin.Kill()
	n.plugin.Start()
	n.api.Start()
}

// write stores some new Secrets, checks that etcd holds them as ciphertext, and
// adds them to all.
func (n *node) write(prefix string, all rig.Secrets) rig.Secrets {
	n.t.Helper()
	written := n.api.Fill(prefix, 5)
	n.api.Etcd.WantEncrypted(n.api.Providers[0].Prefix(), written)
	maps.Copy(all, written)
	return written
}

// stayReady fails the test unless /readyz passes every time it is asked, for
// longer than the 20 s during which kube-apiserver reuses a plugin's good answer.
func (n *node) stayReady() {
	n.t.Helper()
	for end, last := time.Now().Add(21*time.Second), false; !last; time.Sleep(500 * time.Millisecond) {
		last = time.Now().After(end)
		if err := n.api.Ready(); err != nil {
			n.t.Fatalf("kube-apiserver turned unready: %v", err)
		}
	}
}

// writer returns a function that creates another Secret at each call, and adds
// it to all if that succeeds.
func (n *node) writer(prefix string, all rig.Secrets) func() (name string, err error) {
	count := 0
	return func() (string, error) {
		count++
		name := fmt.Sprintf("%s-%d", prefix, count)
		err := n.api.CreateSecret(name, "the value of "+name)
		if err == nil {
			all[name] = "the value of " + name
		}
		return name, err
	}
}
