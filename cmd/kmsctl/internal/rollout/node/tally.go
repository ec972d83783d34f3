package node

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/object"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// maxObstacles keeps an answer within what SSM returns.
const maxObstacles = 5

// unknownGroup is in no rule, so only *.* covers it.
const unknownGroup = "unknown.invalid"

// A tally counts the objects under a stage's rules, and notes those that must be rewritten.
type tally struct {
	request Request
	rules   encconfig.Rules
	release releases.Version
	prefix  stored.Prefix

	objects int
	misfits map[string][]string // etcd keys, by reason
}

func newTally(r Request, rules encconfig.Rules, prefix stored.Prefix) *tally {
	return &tally{request: r, rules: rules, release: r.Plan.Release(), prefix: prefix, misfits: map[string][]string{}}
}

func (t *tally) count(o scan.Object) {
	if !o.Inside || o.Place.Internal() {
		return
	}
	resource, known := resourceOf(o)
	if !known {
		return
	}
	if len(t.rules.For(resource, t.release)) > 0 {
		t.objects++
	}
	if reason := t.misfit(resource, o.Parsed); reason != "" {
		t.misfits[reason] = append(t.misfits[reason], o.Key)
	}
}

// resourceOf returns an object's resource. The key of a built-in one lacks its
// group, which for another release's shows only in plaintext.
func resourceOf(o scan.Object) (_ encconfig.Resource, known bool) {
	if resource, known := object.ResourceOf(o.Place.Resource); known {
		return resource, true
	}
	if o.Parsed.Provider != encconfig.Identity {
		return encconfig.Resource{Group: unknownGroup, Resource: o.Place.Resource}, true
	}
	var header runtime.Unknown
	if message, ok := bytes.CutPrefix(o.Value, []byte("k8s\x00")); ok {
		_ = header.Unmarshal(message) // what is not an object has no kind
	} else if json.Unmarshal(o.Value, &header.TypeMeta) != nil {
		var fields map[string]any
		_ = cbor.Unmarshal(o.Value, &fields)
		header.APIVersion, _ = fields["apiVersion"].(string)
		header.Kind, _ = fields["kind"].(string)
	}
	return encconfig.Resource{Group: header.GroupVersionKind().Group, Resource: o.Place.Resource}, header.Kind != "" && header.APIVersion != ""
}

// misfit says why a value must be rewritten for the request to pass, or is empty.
func (t *tally) misfit(resource encconfig.Resource, v stored.Value) string {
	r := t.request
	providers := t.rules.ProvidersFor(resource, t.release)
	if v.Provider == encconfig.Identity && !slices.ContainsFunc(providers, encconfig.Provider.IsIdentity) {
		return "in plaintext"
	}
	// Where the stage's image cannot be rehearsed, this release stands in for it, and reads more.
	if r.stage().Plugin.Upstream && v.Provider.IsKMS() && v.Wrapped.Format != ciphertext.Direct {
		if _, affected := r.stage().AffectedRule(resource, t.release); affected {
			return "in the envelope format, which the upstream plugin cannot read"
		}
	}
	if r.Rewritten == nil {
		return ""
	}
	rule, affected := r.Plan.Stages[r.Rewritten.Stage].AffectedRule(resource, t.release)
	if !affected {
		return ""
	}
	writer := rule.Providers[0]
	hasKeyID := v.KeyID == r.Rewritten.KeyID || r.Rewritten.KeyID == "" && plan.MatchesKeyID(writer.KeyID, v.KeyID)
	switch {
	case writer.Kind == v.Provider && writer.Name == v.Name:
		if writer.KeyID != "" && !hasKeyID {
			return fmt.Sprintf("under the key id %.300s", v.KeyID)
		}
		return ""
	case v.Provider == encconfig.Identity:
		return "in plaintext"
	}
	return fmt.Sprintf("under the %s provider %q", v.Provider, v.Name)
}

// bearsOnStage reports whether a value that does not open is one that the stage's servers would need.
func (t *tally) bearsOnStage(u opener.Unreadable) bool {
	key, _ := t.prefix.Split(u.Key)
	if resource, known := object.ResourceOf(key.Resource); known {
		// The plan may have been made from a configuration that lacks one of the cluster's rules.
		return len(t.rules.For(resource, t.release)) > 0 || u.Cause == opener.UnknownProvider
	}
	// It may be in any group, or another cluster's below this prefix.
	return t.rules.MayCover(key.Resource)
}

func (t *tally) verdict(unreadable []opener.Unreadable) Stored {
	s := Stored{Objects: t.objects, Stale: len(t.misfits) > 0 && t.request.Rewritten != nil}
	some := func(keys []string) string {
		return fmt.Sprintf("%s, such as %.300s,", terminal.Plural(len(keys), "object"), keys[0])
	}
	named := map[string]bool{}
	for _, reason := range slices.Sorted(maps.Keys(t.misfits)) {
		s.Obstacles = append(s.Obstacles, some(t.misfits[reason])+" still stored "+reason)
		for _, key := range t.misfits[reason] {
			named[key] = true
		}
	}
	unreadable = slices.DeleteFunc(unreadable, func(u opener.Unreadable) bool { return named[u.Key] || !t.bearsOnStage(u) })
	for _, group := range opener.Groups(unreadable) {
		s.Obstacles = append(s.Obstacles, fmt.Sprintf("%s would not open: %s; %s", some(group.Keys), group.Detail(), group.Cure))
	}
	s.Obstacles = s.Obstacles[:min(len(s.Obstacles), maxObstacles)]
	return s
}
