package generate

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// This file tests the rule on stages against a model of kube-apiserver, the
// plugin, KMS and IAM. The model knows only the files in each stage's folder.

const upstreamBinary = "/opt/sigs/aws-encryption-provider"

var (
	replicaKey = strings.Replace(multiRegionKey, "eu-west-1", "us-east-1", 1)
	modelKeys  = []string{render.ExampleKey, earlierKey, otherRegion, otherAccount, multiRegionKey, replicaKey}
	contexts   = []string{"", "cluster=prod", "cluster=test,team=a"}
	resources  = []string{"secrets", "configmaps"}
)

var parsedKeys = func() map[string]keyname.Name {
	names := map[string]keyname.Name{}
	for _, arn := range modelKeys {
		names[arn] = must.Get(keyname.Parse(arn))
	}
	return names
}()

func aliasOf(arn string) string { return "alias/" + arn[strings.Index(arn, "/")+1:] }

// wrapping is what a plugin does to one of kube-apiserver's keys.
type wrapping struct {
	key, context, kek string
	envelope          bool
}

type storedValue struct {
	resource, provider, keyID string
	wrapping
}

type modelPlugin struct {
	config.Config
	upstream   bool
	keks       []string
	recipients string
}

func (p *modelPlugin) key() keyname.Name {
	name := p.Keys[0].Name
	for _, arn := range modelKeys {
		if key := parsedKeys[arn]; name.Alias == aliasOf(arn) && key.Region == p.Region {
			return key
		}
	}
	return name
}

func (p *modelPlugin) wrap() wrapping {
	w := wrapping{key: p.key().String(), context: config.FormatContext(p.Keys[0].Context), envelope: p.Format == ciphertext.Envelope}
	if i := slices.IndexFunc(p.keks, func(kek string) bool { return strings.HasPrefix(kek, p.key().ID+" "+w.context+" ") }); i >= 0 && w.envelope {
		w.kek = p.keks[i]
	}
	return w
}

func (p *modelPlugin) keyID() string {
	w, name := p.wrap(), p.Keys[0].Name
	if !p.upstream {
		name = p.key()
	}
	return fmt.Sprint(name, w.envelope, w.kek, p.recipients, p.KeyIDSuffix)
}

// opens returns the ARN with which KMS would answer, or "".
func (p *modelPlugin) opens(w wrapping) string {
	key, home := parsedKeys[w.key], p.key()
	if key.MultiRegion() { // it has a replica in every region
		key = key.In(home.Region)
	}
	same := func(other keyname.Name) bool { return keyname.Same(key, other) }
	known := append([]map[string]string{p.Keys[0].Context}, p.PreviousContexts...)
	switch previous := slices.IndexFunc(p.PreviousKeys, same); {
	case p.upstream && w.envelope, !slices.ContainsFunc(known, func(c map[string]string) bool { return config.FormatContext(c) == w.context }):
	case same(home):
		return home.String()
	case previous >= 0:
		return p.PreviousKeys[previous].String()
	case key.Region == home.Region && key.Account == home.Account && (len(p.AllowedKeys) == 0 || slices.ContainsFunc(p.AllowedKeys, same)):
		return key.String()
	}
	return ""
}

type modelNode struct {
	providers map[string][]string // by resource
	plugin    *modelPlugin
}

func (n modelNode) write(resource string) storedValue {
	v := storedValue{resource: resource, provider: n.providers[resource][0]}
	if strings.HasPrefix(v.provider, "kms") {
		v.wrapping = n.plugin.wrap()
	}
	if strings.HasPrefix(v.provider, "kms:v2") {
		v.keyID = n.plugin.keyID()
	}
	return v
}

func (n modelNode) reads(v storedValue) bool {
	return slices.Contains(n.providers[v.resource], v.provider) && (v.key == "" || n.plugin.opens(v.wrapping) != "")
}

// readNode reads a folder. Where there is no configuration, all is plaintext.
func readNode(t *testing.T, dir string) modelNode {
	t.Helper()
	n := modelNode{providers: map[string][]string{"secrets": {"identity"}, "configmaps": {"identity"}}}
	loaded := deployment.Load(must.Get(deployment.List([]string{dir}, nil)), deployment.Options{}, new(finding.Report))
	node := loaded.Nodes[0]
	if len(node.Configs) > 0 {
		rules := decode[apiserverv1.EncryptionConfiguration](t, current.Text(node.Configs[0].Node)).Resources
		for _, rule := range slices.Backward(rules) {
			var providers []string
			for _, p := range rule.Providers {
				switch {
				case p.KMS != nil:
					providers = append(providers, "kms:"+cmp.Or(p.KMS.APIVersion, "v1")+":"+p.KMS.Name)
				case p.Identity != nil:
					providers = append(providers, "identity")
				default:
					providers = append(providers, string(must.Get(json.Marshal(p))))
				}
			}
			for _, resource := range rule.Resources {
				n.providers[resource] = providers
			}
		}
	}
	if len(node.Plugins) == 0 {
		return n
	}
	running := node.Plugins[0]
	n.plugin = &modelPlugin{Config: running.Config, upstream: running.Program == upstreamBinary || running.Container.Get("image").Text() == upstreamImage}
	file := func(path string) []string {
		if i := slices.IndexFunc(node.Files, func(f deployment.EmbeddedFile) bool { return f.Path == path }); i >= 0 {
			return strings.Fields(string(node.Files[i].Content))
		} else if path == "" {
			return nil
		}
		if _, _, mounted := running.Mounts.Resolve(path); !mounted {
			t.Errorf("the plugin in %s cannot see %s", dir, path)
		}
		return strings.Fields(string(must.Get(os.ReadFile(filepath.Join(dir, filepath.Base(path))))))
	}
	for _, line := range file(running.Config.KEKFile) {
		n.plugin.keks = append(n.plugin.keks, string(bytes.TrimLeft(must.Get(base64.StdEncoding.DecodeString(line)), "\x01")))
	}
	n.plugin.recipients = strings.Join(file(running.Config.RecoveryRecipientsFile), ",")
	for _, word := range running.Argv {
		flag, _, _ := strings.Cut(word.Text, "=")
		if n.plugin.upstream && !slices.Contains([]string{"--key", "--region", "--listen", "--health-port", "--encryption-context"}, flag) {
			t.Errorf("the upstream plugin in %s would refuse %s", dir, flag)
		}
	}
	return n
}

// allows is IAM, for the conditions that generate writes.
func allows(policy render.Policy, action, arn, context string) bool {
	pairs := must.Get(config.ParseContext(context))
	return slices.ContainsFunc(policy.Statement, func(s render.Statement) bool {
		ok := slices.Contains(s.Action, action) && slices.Contains(s.Resource, arn)
		if s.Condition == nil {
			return ok
		}
		for name := range pairs {
			ok = ok && slices.Contains(s.Condition.Names["kms:EncryptionContextKeys"], name)
		}
		for name, value := range s.Condition.Pairs {
			ok = ok && pairs[strings.TrimPrefix(name, "kms:EncryptionContext:")] == value
		}
		return ok
	})
}

// walk is a cluster that goes through one random change after another.
type walk struct {
	t                  *testing.T
	random             *rand.Rand
	target, kubernetes string
	recipients         []string

	dir     string
	node    modelNode
	stored  map[storedValue]bool
	settled bool // no plan was left halfway
	history []string
}

func (w *walk) chance(percent int) bool { return w.random.IntN(100) < percent }

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

// drawChange returns flags for a random state, and how that state wraps.
func (w *walk) drawChange() (flags []string, want wrapping) {
	old, program, ours, theirs := w.node.plugin, "--image=", render.ExampleImage, upstreamImage
	if w.target == "systemd" {
		program, ours, theirs = "--binary=", render.DefaultBinary, upstreamBinary
	}
	if old != nil {
		want = old.wrap()
		flags = append(flags, "--current-key-arn="+want.key)
	}
	// In a mix, one change can hide that another is mishandled.
	was, alone := want, pick(w.random, "", "", "", "key", "context", "context", "format", "upstream")
	changes := func(what string, percent int) bool { return alone == what || alone == "" && w.chance(percent) }
	if old == nil || changes("key", 50) {
		want.key = pick(w.random, modelKeys...)
		flags = append(flags, "--key="+pick(w.random, want.key, want.key, aliasOf(want.key)), "--key-arn="+want.key)
	}
	if changes("context", 40) {
		want.context = pick(w.random, contexts...)
		flags = append(flags, "--encryption-context="+want.context)
	}
	api := pick(w.random, "", "", "v1", "v2")
	if w.kubernetes == "1.34.3" {
		api = ""
	}
	if old != nil && w.chance(15) {
		flags = append(flags, "--prune")
	}
	if old != nil && !old.upstream && changes("upstream", 15) {
		return append(flags, program+theirs, "--to-upstream"), wrapping{key: want.key, context: want.context}
	}
	if changes("format", 50) || old != nil && old.upstream {
		want.envelope = w.chance(70)
		flags = append(flags, "--format="+map[bool]string{false: "direct", true: "envelope"}[want.envelope])
	}
	switch id := parsedKeys[want.key].ID; {
	case !want.envelope:
		want.kek = ""
	case changes("format", 50) && w.chance(80):
		under := fmt.Sprint(id, " ", want.context, " ", w.random.Int())
		want.kek, flags = fmt.Sprintf("%-200s", under), append(flags, "--kek-file="+must.TempFile(w.t, kekLine(under)))
	case old != nil && len(old.keks) > 0 && (want.key != was.key || want.context != was.context || !was.envelope || w.chance(30)):
		want.kek, flags = "", append(flags, "--kek-file=")
	}
	if changes("recipients", 40) {
		api, flags = "v2", append(flags, "--recovery-recipients-file="+pick(w.random, w.recipients...))
	} else if old != nil && (w.chance(20) || api == "v1") { // KMS v1 stores no recovery copy
		flags = append(flags, "--recovery-recipients-file=")
	}
	if w.chance(15) {
		flags = append(flags, "--allowed-keys="+want.key)
	}
	if api != "" {
		flags = append(flags, "--kms-api="+api)
	}
	return append(flags, program+ours), want
}

func (w *walk) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("%s\nafter:\n%s", fmt.Sprintf(format, args...), strings.Join(w.history, "\n"))
}

// possible returns all that a node might have been left with, over the years.
func possible(n modelNode) (values []storedValue) {
	for resource, providers := range n.providers {
		for _, provider := range providers {
			if !strings.HasPrefix(provider, "kms") {
				values = append(values, storedValue{resource: resource, provider: provider})
				continue
			}
			for _, key := range modelKeys[:5] {
				for _, context := range contexts {
					for _, envelope := range []bool{false, true} {
						values = append(values, storedValue{resource, provider, "", wrapping{key: key, context: context, envelope: envelope}})
					}
				}
			}
		}
	}
	return slices.DeleteFunc(values, func(v storedValue) bool { return !n.reads(v) })
}

func affected(stage plan.Stage, resource string) bool {
	i := slices.IndexFunc(stage.Rules, func(r plan.RuleSummary) bool { return slices.Contains(r.Resources, resource) })
	return i >= 0 && stage.Rules[i].Affected
}

// rewrite is migrate: kube-apiserver writes again only what it sees to be stale.
func (w *walk) rewrite(stage plan.Stage) {
	for v := range maps.Clone(w.stored) {
		if fresh := w.node.write(v.resource); stage.Rewrite && affected(stage, v.resource) && (v.provider != fresh.provider || v.keyID != fresh.keyID) {
			delete(w.stored, v)
			w.stored[fresh] = true
		}
	}
}

// enter takes the cluster through a stage. It reports false if the proof stops it.
func (w *walk) enter(p staged, n int) bool {
	stage, dir := p.Stages[n], p.stage(n).dir
	if findings, err := runCheck(w.t, dir); err != nil {
		w.fail("check fails on %s: %+v", stage.Dir, findings)
	}
	before, after := w.node, readNode(w.t, dir)
	for _, v := range possible(before) {
		if !after.reads(v) && (!stage.Prove || !affected(stage, v.resource)) {
			w.fail("%s stops reading %+v without a proof", stage.Dir, v)
		}
	}
	for v := range w.stored {
		if !after.reads(v) {
			if w.settled {
				w.fail("the proof before %s fails on %+v", stage.Dir, v)
			}
			return false
		}
	}
	// While the stage rolls, a node may have the new plugin and the old kube-apiserver.
	nodes := []modelNode{before, {before.providers, after.plugin}, after}
	policy := decodeJSON[render.Policy](w.t, p.stage(n).file(render.NodePolicyFile))
	for _, writer := range nodes {
		for _, resource := range resources {
			v := writer.write(resource)
			w.stored[v] = true
			if v.key != "" && !allows(policy, "kms:Encrypt", v.key, v.context) {
				w.fail("the policy of %s forbids writing %+v", stage.Dir, v)
			}
			for i, reader := range nodes {
				switch {
				case !reader.reads(v):
					w.fail("in %s, node %d cannot read %+v", stage.Dir, i, v)
				case v.key != "" && !allows(policy, "kms:Decrypt", reader.plugin.opens(v.wrapping), v.context):
					w.fail("the policy of %s forbids node %d to read %+v", stage.Dir, i, v)
				case v.kek != "" && reader.plugin.wrap().kek != "" && !slices.Contains(reader.plugin.keks, v.kek):
					w.fail("in %s, node %d could not read %+v while KMS is down", stage.Dir, i, v)
				}
			}
		}
	}
	w.dir, w.node = dir, after
	return true
}

func (w *walk) change() {
	flags, want := w.drawChange()
	if w.target == "systemd" || w.target == "terraform" { // whose stages do not give the version
		flags = append(flags, "--kubernetes-version="+w.kubernetes)
	}
	w.history = append(w.history, strings.Join(flags, " "))
	p, err := tryFrom(w.t, w.target, w.dir, flags...)
	if err != nil {
		w.fail("%v", err)
	}
	w.history = append(w.history, "  "+p.outline())
	if text := string(must.Get(os.ReadFile(filepath.Join(p.dir, plan.PlanFile)))); len(p.Stages) > 4 || strings.Contains(text, localKey) {
		w.fail("the plan is too long, or holds the local key")
	}
	w.rewrite(p.Stages[0])
	for n := 1; n < len(p.Stages); n++ {
		if !w.enter(p, n) {
			return
		}
		if w.chance(8) { // the operator has other plans
			w.settled, w.history = false, append(w.history, fmt.Sprint("  left in stage ", n))
			return
		}
		w.rewrite(p.Stages[n])
	}

	sameWrapping := func(got wrapping) bool {
		return keyname.Same(parsedKeys[got.key], parsedKeys[want.key]) && got.context == want.context &&
			got.envelope == want.envelope && got.kek == want.kek
	}
	if got := w.node.write("secrets"); got.key != want.key || !sameWrapping(got.wrapping) {
		w.fail("Secrets are written as %+v, and not %+v", got, want)
	}
	for v := range w.stored {
		if w.settled && v.resource == "secrets" && (v.key == "" || !sameWrapping(v.wrapping) || len(w.node.providers["secrets"]) > 1) {
			w.fail("%+v is still stored, or read by more than one of %q", v, w.node.providers["secrets"])
		}
	}
	flags = slices.DeleteFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--current-key-arn") })
	if slices.Contains(flags, "--to-upstream") {
		return
	}
	if again, err := tryFrom(w.t, w.target, w.dir, append(flags, "--current-key-arn="+want.key)...); err != nil || len(again.Stages) > 1 {
		w.fail("the same flags again give %v, %+v", err, again.Plan)
	}
}

func TestTheRuleOnStages(t *testing.T) {
	recipients := []string{must.TempFile(t, newIdentity(t).Recipient().String()), must.TempFile(t, newIdentity(t).Recipient().String())}
	seeds := 18
	if os.Getenv("E2E_FULL") != "" {
		seeds = 120
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			w := &walk{t: t, random: random, recipients: recipients, settled: true, stored: map[storedValue]bool{}}
			w.target, w.kubernetes = render.Targets[seed%len(render.Targets)].Name, pick(random, "1.28.9", "1.28.9", "1.34.3")
			local := localProvider(pick(random, "aescbc", "aesgcm", "secretbox"))
			rules := pick(random, "", rule("secrets", local, "{identity: {}}"), rule("configmaps, secrets", local), rule("configmaps", local),
				rule("secrets", "{identity: {}}")+rule("configmaps", local, "{identity: {}}"))
			w.dir = withoutPlugin(w.target, w.kubernetes, rules).write(t)
			w.node, w.history = readNode(t, w.dir), []string{w.target + " " + w.kubernetes + "\n" + rules}
			for _, v := range possible(w.node) {
				w.stored[v] = true
			}
			for range 5 {
				w.change()
			}
		})
	}
}
