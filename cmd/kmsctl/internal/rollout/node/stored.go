package node

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/census"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/object"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

const (
	// LockName is the Lease in kube-system that a rollout holds.
	LockName = "kmsctl-rollout"
	// maxObstacles keeps an answer within what SSM returns.
	maxObstacles = 5
)

func (h Host) etcdFlags(r Request) *locate.Flags {
	flags := &locate.Flags{Root: string(h.Tree), Etcd: r.Etcd, Prefix: r.EtcdPrefix}
	if h.PlanDir != "" && r.stage().Dir != "" {
		flags.EncryptionConfig = filepath.Join(h.PlanDir, r.stage().Dir, "encryption-config.yaml")
	}
	return flags
}

// Examine implements Evidence. On a node the objects are opened through its present
// configuration, so a tally shows whether they need more of it than the stage keeps.
func (h Host) Examine(ctx context.Context, r Request) (Stored, error) {
	connect := opener.Socket
	var cold *rehearsal
	rehearsed := false
	if r.Action == Prove && len(r.stage().Plugin.Args) > 0 {
		var err error
		if cold, err = h.rehearse(r.stage()); err != nil {
			return Stored{}, err
		}
		connect = func(socket string) (opener.Plugin, error) {
			if key, ours := h.keyOn(cold, socket); ours {
				rehearsed = true
				return opener.Cold(cold.settings, key)
			}
			return opener.Socket(socket)
		}
	}
	flags := h.etcdFlags(r)
	store, err := flags.Open(ctx)
	if err != nil {
		return Stored{}, err
	}
	defer store.Close()
	reader, err := flags.Opener(connect)
	if err != nil {
		return Stored{}, err
	}
	defer reader.Close()
	// A running plugin that was taken for another's would open everything, and prove nothing.
	if cold != nil && !rehearsed && r.Stage > 0 {
		return Stored{}, fmt.Errorf("no provider of the EncryptionConfiguration uses the plan's socket, %s", r.stage().Plugin.Socket)
	}

	t := &tally{Store: store, request: r, misfits: map[string][]string{}}
	survey := reader.NewSurvey()
	if err := store.Scan(ctx, survey, scan.Func(func(o scan.Object) { t.count(o.Record) })); err != nil {
		return Stored{}, err
	}
	if r.LockHolder != "" && !t.locked {
		return Stored{}, fmt.Errorf("this etcd lacks the Lease %s, which this run has just written, so it is not that of the kubeconfig's cluster", LockName)
	}
	s := t.verdict(survey.Unreadable)
	if r.Action == Prove {
		if err := store.Vouch(ctx); err != nil {
			return s, err
		}
		for _, m := range store.Unread {
			s.Unread = append(s.Unread, fmt.Sprintf("%s (%s)", m, m.Error))
		}
	}
	if r.Last && cold != nil && len(s.Obstacles) == 0 {
		s.Retired, err = retired(ctx, store, cold.settings, r.Plan.RetiredKeys)
	}
	return s, err
}

// A tally is a store that notes, as it is scanned, what does not fit a stage.
type tally struct {
	*locate.Store
	request Request

	objects int
	misfits map[string][]string // etcd keys, by reason
	locked  bool
}

func (t *tally) count(record etcd.Record) {
	if strings.HasSuffix(record.Key, "/leases/kube-system/"+LockName) {
		t.locked = t.locked || stored.IsEncrypted(record.Value) || bytes.Contains(record.Value, []byte(t.request.LockHolder))
	}
	if rule := t.ruleOf(record.Key, record.Value); rule != nil {
		t.objects++
		if reason := misfit(t.request, *rule, stored.Parse(record.Value)); reason != "" {
			t.misfits[reason] = append(t.misfits[reason], record.Key)
		}
	}
}

// ruleOf returns the stage's rule for an etcd key, or nil. The value may be nil.
func (t *tally) ruleOf(etcdKey string, value []byte) *plan.Rule {
	key, inside := t.Prefix.Split(etcdKey)
	if !inside || key.Internal() {
		return nil
	}
	rules, i := t.request.stage().Rules, -1
	// The key of a built-in resource lacks its group, which kmsctl does not know for another release's.
	if resource, known := object.ResourceOf(key.Resource); known {
		i = RuleFor(rules, resource.String())
	} else if group, isObject := groupOf(value); isObject {
		i = RuleFor(rules, key.Resource+"."+group)
	} else if value == nil || stored.IsEncrypted(value) { // it may be in any group
		i = slices.IndexFunc(rules, func(rule plan.Rule) bool {
			return rule.Affected && slices.ContainsFunc(rule.Resources, func(entry string) bool {
				name, _, _ := strings.Cut(entry, ".")
				return name == "*" || name == key.Resource
			})
		})
	}
	if i >= 0 {
		return &rules[i]
	}
	return nil
}

// groupOf returns the API group of an object in plaintext, of any kind.
func groupOf(value []byte) (group string, isObject bool) {
	var header runtime.Unknown
	if message, ok := bytes.CutPrefix(value, []byte("k8s\x00")); ok {
		_ = header.Unmarshal(message) // what is not an object has no kind
	} else if json.Unmarshal(value, &header.TypeMeta) != nil {
		var fields map[string]any
		_ = cbor.Unmarshal(value, &fields)
		header.APIVersion, _ = fields["apiVersion"].(string)
		header.Kind, _ = fields["kind"].(string)
	}
	return header.GroupVersionKind().Group, header.Kind != "" && header.APIVersion != ""
}

// RuleFor returns the position of the rule that decides for a resource, or -1.
// The name is RESOURCE.GROUP, or RESOURCE in the core group.
func RuleFor(rules []plan.Rule, name string) int {
	return slices.IndexFunc(rules, func(rule plan.Rule) bool {
		return encconfig.Covers(rule.Resources, encconfig.ParseResource(name), encconfig.Newest)
	})
}

// misfit says why a value must be rewritten for the request to pass, or is empty.
func misfit(r Request, rule plan.Rule, v stored.Value) string {
	stage := r.stage()
	if stage.Plugin.Upstream && rule.Affected && v.Provider.IsKMS() && v.Wrapped.Format != ciphertext.Direct {
		return "in the envelope format, which the upstream plugin cannot read"
	}
	if !rule.Affected || !stage.Prove && !r.Rewritten {
		return ""
	}
	i := slices.IndexFunc(rule.Providers, func(p plan.Provider) bool { return p.Kind == string(v.Provider) && p.Name == v.Name })
	planned := rule.Providers[0].KeyID
	switch {
	case i != 0 && v.Provider == stored.Identity && (i < 0 || r.Rewritten):
		return "in plaintext"
	case i < 0 || i > 0 && r.Rewritten:
		return fmt.Sprintf("under the %s provider %q", v.Provider, v.Name)
	case r.Rewritten && planned != "" && (!plan.MatchesKeyID(planned, v.KeyID) && r.KeyID == "" || r.KeyID != "" && v.KeyID != r.KeyID):
		return fmt.Sprintf("under the key id %.300s", v.KeyID)
	}
	return ""
}

func (t *tally) verdict(unreadable []opener.Unreadable) Stored {
	s := Stored{Objects: t.objects, Stale: len(t.misfits) > 0}
	some := func(keys []string) string {
		return fmt.Sprintf("%s, such as %.300s,", terminal.Plural(len(keys), "object"), keys[0])
	}
	for _, reason := range slices.Sorted(maps.Keys(t.misfits)) {
		s.Obstacles = append(s.Obstacles, some(t.misfits[reason])+" still stored "+reason)
	}
	unreadable = slices.DeleteFunc(unreadable, func(u opener.Unreadable) bool {
		// The plan may have been made from a configuration that lacks one of the cluster's rules.
		key, _ := t.Prefix.Split(u.Key)
		_, known := object.ResourceOf(key.Resource)
		return t.ruleOf(u.Key, nil) == nil && (!known || u.Cause != opener.UnknownProvider)
	})
	for _, group := range opener.Groups(unreadable) {
		s.Obstacles = append(s.Obstacles, fmt.Sprintf("%s would not open: %s; %s", some(group.Keys), group.Detail(), group.Cure))
	}
	s.Obstacles = s.Obstacles[:min(len(s.Obstacles), maxObstacles)]
	return s
}

// retired says of each key whether anything in etcd needs it. That the objects
// open does not show it, since a plugin reads under any key that it may use.
func retired(ctx context.Context, store *locate.Store, settings config.Config, arns []string) ([]RetiredKey, error) {
	if len(arns) == 0 {
		return nil, nil
	}
	counted, err := census.Take(ctx, store, true)
	if err != nil {
		return nil, err
	}
	kms := opener.KMSLike(settings)
	defer kms.Close()
	if err := counted.AskKMS(ctx, kms, census.Inquiry{Keys: []keyname.Name{settings.Keys[0].Name}, Outside: true}, io.Discard); err != nil {
		return nil, err
	}
	var verdicts []RetiredKey
	for _, arn := range arns {
		key, err := census.ParseKey(arn)
		if err != nil {
			return nil, err
		}
		proof := counted.ProveUnused(key)
		verdict := RetiredKey{Key: arn, Unused: proof.Proven}
		if !proof.Proven {
			verdict.Reason = fmt.Sprintf("%s: %.700s", terminal.Plural(proof.Obstacles[0].Count, "object"), proof.Obstacles[0].Reason)
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts, nil
}
