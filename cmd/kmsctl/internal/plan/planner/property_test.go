package planner

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// This file draws nodes with several plugins, sockets, rules, roles and contexts,
// and takes each through random changes. Change has verify judge every plan.

type draw struct{ *rand.Rand }

func (d draw) one(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d draw) chance(percent int) bool { return d.IntN(100) < percent }

func (d draw) key() string { return d.one(keyA, keyB, keyC, farKey, foreignKey) }

func (d draw) context() string { return d.one("", "", "cluster=prod", "cluster=test,team=a") }

func (d draw) role() string {
	return d.one("", "arn:aws:iam::111122223333:role/one", "arn:aws:iam::444455556666:role/two")
}

func (d draw) plugin(name string, port int, sockets []string) string {
	command := []string{"/aws-encryption-provider", fmt.Sprint("--health-port=:", port), "--format=" + d.one("direct", "direct", "envelope")}
	for _, socket := range sockets {
		command = append(command, "--key="+d.key(), "--listen=/run/kms/"+socket+".sock", "--encryption-context="+d.context())
	}
	for _, flag := range []string{"--previous-key=" + d.key(), "--allowed-keys=" + d.key(), "--previous-encryption-context=" + d.context(), "--role-arn=" + d.role()} {
		if d.chance(30) {
			command = append(command, flag)
		}
	}
	return pod(name, oldImage, command...)
}

var drawnResources = []string{"secrets", "configmaps", "pods", "deployments.apps", "jobs.batch"}

func (d draw) node() files {
	sockets := []string{"a", "b", "c"}[:1+d.IntN(3)]
	f := files{serverPath: server("1.34.3", configFlag, "--feature-gates=KMSv1=true"), pluginPath: d.plugin("kms", 8083, sockets)}
	if d.chance(40) {
		f["etc/kubernetes/manifests/second.yaml"], sockets = d.plugin("second", 8090, []string{"d"}), append(sockets, "d")
	}
	names := 0
	onSocket := func() string {
		names++
		return kms(d.one("v1", "v2"), fmt.Sprint("p", names), d.one(sockets...))
	}
	var rules []string
	for i, resources := range []string{d.one("secrets", "secrets pods"), "configmaps", "*.apps", "*.*"} {
		providers := []string{onSocket()}
		for _, other := range []string{onSocket(), aescbc, identity} {
			if d.chance(25) {
				providers = append(providers, other)
			}
		}
		if d.chance(25) {
			d.Shuffle(len(providers), func(i, j int) { providers[i], providers[j] = providers[j], providers[i] })
		} else if i > 0 && d.chance(25) {
			providers = []string{d.one(aescbc, identity)}
		}
		if i == 0 || d.chance(50) {
			rules = append(rules, rule(resources, providers...))
		}
	}
	return f.with(configPath, configOf(rules...))
}

func (d draw) flags() (flags []string) {
	if d.chance(15) {
		return []string{"--off", "--resources=" + d.one(drawnResources...)}[:1+d.IntN(2)]
	}
	all := []string{
		"--key=" + d.key(), "--encryption-context=" + d.context(), "--role-arn=" + d.role(), "--format=" + d.one("direct", "envelope"),
		"--kms-api=" + d.one("v1", "v2"), "--prune", "--resources=" + d.one(append(drawnResources, "*.*", "*.batch")...),
		"--allowed-keys=" + d.one("", d.key()), "--previous-key=", "--previous-encryption-context=" + d.context(),
	}
	// In a mix, one change can hide that another is mishandled.
	d.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:1+d.IntN(3)]
}

// fairRefusals are the reasons for which a drawn change may have no plan.
var fairRefusals = regexp.MustCompile(`would decrypt them|has no way to read it under a rule of its own|no provider uses one|feature gate KMSv1`)

// read returns nil for files that no plan starts from.
func (f files) read(t *testing.T) *current.Cluster {
	t.Helper()
	now, _ := current.Read(must.Get(deployment.List([]string{f.write(t)}, nil)), deployment.Options{})
	return now
}

// writerOf returns a resource's first provider, and the key and context of its socket.
func writerOf(now *current.Cluster, resource string) (encconfig.Kind, config.Key) {
	i := now.Rules.For(encconfig.ParseResource(resource), encconfig.Newest)
	if i < 0 {
		return encconfig.Identity, config.Key{}
	}
	writer := now.Rules[i].Writer()
	if plugin := now.Plugins[writer.Socket.Plugin]; plugin != nil {
		return writer.Kind, plugin.Config.Keys[writer.Socket.Position]
	}
	return writer.Kind, config.Key{}
}

// checkOutcome holds the end of a change to its flags.
func checkOutcome(t *testing.T, before, after *current.Cluster, flags []string) {
	t.Helper()
	o := parse(t, flags...)
	_, socket := writerOf(after, "secrets")
	if key := o.Daemon["key"]; key != nil {
		must.Equal(t, "the key of Secrets", socket.Name.String(), key[0])
	}
	if context := o.Daemon["encryption-context"]; context != nil {
		must.Equal(t, "the context of Secrets", config.FormatContext(socket.Context), context[0])
	}
	for _, resource := range drawnResources {
		was, wasSocket := writerOf(before, resource)
		now, nowSocket := writerOf(after, resource)
		switch asked := slices.Contains(o.Resources, resource); {
		case asked && o.Off:
			must.Equal(t, "the writer of "+resource, now, encconfig.Identity)
		case asked:
			must.Equal(t, resource+" go through a plugin", now.IsKMS(), true)
		case was != encconfig.Identity && now == encconfig.Identity && (!o.Off || o.Resources != nil):
			t.Errorf("%s have become plaintext", resource)
		case was.IsKMS() && now.IsKMS() && wasSocket.Socket != socket.Socket:
			must.Equal(t, "the socket of "+resource, fmt.Sprint(nowSocket), fmt.Sprint(wasSocket))
		}
	}
}

func TestEveryDrawnChangeIsSafeAndArrives(t *testing.T) {
	seeds, planned, tried := 30, 0, 0
	if os.Getenv("E2E_FULL") != "" {
		seeds = 500
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			d := draw{rand.New(rand.NewPCG(uint64(seed), 1))}
			for today, left := d.node(), 3; left > 0 && today[pluginPath] != "" && !t.Failed(); left-- {
				flags := d.flags()
				t.Logf("%q on:\n%s%s", flags, today[pluginPath], today[configPath])
				result, err := today.try(t, flags...)
				if tried++; err != nil && fairRefusals.MatchString(err.Error()) {
					continue
				}
				must.Do(t, err)
				planned++
				after := today.after(t, result)
				if flags[0] == "--off" && after.read(t) == nil {
					return // all that is left are sockets that nothing uses
				}
				checkOutcome(t, today.read(t), after.read(t), flags)
				if today = after; flags[0] != "--off" {
					must.Equal(t, "the same flags again", after.change(t, flags...).purposes(), "today")
				}
			}
		})
	}
	if planned*4 < tried*3 {
		t.Errorf("only %d of %d changes got a plan", planned, tried)
	}
}
