// Package opener opens stored values as a kube-apiserver that has just
// started would: through the providers of an EncryptionConfiguration, with
// nothing in its caches. It says why a value does not open.
package opener

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/object"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// Reader reads the objects under one prefix. It is safe for concurrent use.
type Reader struct {
	prefix  stored.Prefix
	rules   []apiserverv1.ResourceConfiguration
	plugins map[string]*pacedPlugin // by endpoint
}

// New returns a Reader for an EncryptionConfiguration's rules. It calls connect
// once for each endpoint of a kms provider.
func New(rules []apiserverv1.ResourceConfiguration, prefix stored.Prefix, connect func(endpoint string) (Plugin, error)) (*Reader, error) {
	r := &Reader{prefix: prefix, rules: rules, plugins: map[string]*pacedPlugin{}}
	for _, rule := range rules {
		for _, p := range rule.Providers {
			if p.KMS == nil || r.plugins[p.KMS.Endpoint] != nil {
				continue
			}
			plugin, err := connect(p.KMS.Endpoint)
			if err != nil {
				r.Close()
				return nil, fmt.Errorf("the kms provider %q: %w", p.KMS.Name, err)
			}
			r.plugins[p.KMS.Endpoint] = pace(plugin)
		}
	}
	return r, nil
}

// Close closes the plugins.
func (r *Reader) Close() {
	for _, p := range r.plugins {
		p.Close()
	}
}

// providersOf returns the providers of a resource. As in kube-apiserver, rules
// that name it add up, and a wildcard counts only if nothing closer does.
func (r *Reader) providersOf(resource string) []apiserverv1.ProviderConfiguration {
	exact, _ := object.ResourceOf(resource)
	for _, wanted := range []schema.GroupResource{exact, {Group: exact.Group, Resource: "*"}, {Group: "*", Resource: "*"}} {
		var providers []apiserverv1.ProviderConfiguration
		for _, rule := range r.rules {
			if slices.ContainsFunc(rule.Resources, func(entry string) bool { return schema.ParseGroupResource(entry) == wanted }) {
				providers = append(providers, rule.Providers...)
			}
		}
		if len(providers) > 0 {
			return providers
		}
	}
	return []apiserverv1.ProviderConfiguration{{Identity: &apiserverv1.IdentityConfiguration{}}}
}

// pluginsFor returns the plugins of the kms providers that take v.
func (r *Reader) pluginsFor(key stored.Key, v stored.Value) []*pacedPlugin {
	var plugins []*pacedPlugin
	for _, p := range r.providersOf(key.Resource) {
		if v.Provider.IsKMS() && p.KMS != nil && p.KMS.Name == v.Name && (p.KMS.APIVersion == "v2") == (v.Provider == stored.KMSv2) {
			plugins = append(plugins, r.plugins[p.KMS.Endpoint])
		}
	}
	return plugins
}

// anyProvider matches the start of what a provider of a later Kubernetes might write.
var anyProvider = regexp.MustCompile(`^k8s:enc:[a-z0-9]+:v[0-9]+:`)

// Check opens and decodes a record under the prefix. It returns nil if that works.
func (r *Reader) Check(ctx context.Context, record etcd.Record) *Failure {
	key, _ := r.prefix.Split(record.Key)
	v, providers := stored.Parse(record.Value), r.providersOf(key.Resource)
	switch v.Provider {
	case stored.Identity:
		if !decodes(record.Value) {
			if _, known := object.ResourceOf(key.Resource); !known && record.Value[0] == '{' {
				return nil // another program's JSON
			}
			return Damage(notAnObject)
		}
		// kube-apiserver's own bookkeeping passes through no provider.
		if key.Internal() || slices.ContainsFunc(providers, func(p apiserverv1.ProviderConfiguration) bool { return p.Identity != nil }) {
			return nil
		}
		return unknownProvider(v, key.Resource, providers)
	case stored.Unknown:
		if kind := anyProvider.Find(record.Value); kind != nil {
			return laterRelease(fmt.Sprintf("written by a kind of provider, %.40q, that this kmsctl does not know", kind))
		}
		if _, known := object.ResourceOf(key.Resource); !known {
			return nil // another program's key, which kube-apiserver never reads
		}
		return Damage(notAnObject)
	}
	switch {
	case errors.Is(v.Err, stored.ErrDamaged):
		return Damage(v.Err.Error())
	case errors.Is(v.Err, stored.ErrUnknownDataKey):
		return laterRelease(v.Err.Error())
	}

	// Each provider or key that has the value's name gets its turn.
	var last *Failure
	for _, plugin := range r.pluginsFor(key, v) {
		if last = openWithPlugin(ctx, record.Key, v, plugin); last == nil || last.Cause == Damaged {
			return last
		}
	}
	for _, p := range providers {
		kind, keys := LocalKeys(p)
		for _, local := range keys {
			named, matches := v.UnderLocalKey(kind, local.Name)
			if !matches {
				continue
			}
			if last = openWithLocalKey(ctx, record.Key, named, local); last == nil || last.Cause == Damaged {
				return last
			}
		}
	}
	if last == nil {
		return unknownProvider(v, key.Resource, providers)
	}
	return last
}

const notAnObject = "the stored value is not a whole Kubernetes object"

// decodes lets pass an object of a kind that this build does not know.
func decodes(plain []byte) bool {
	_, err := object.Decode(plain)
	return !errors.Is(err, object.ErrNotAnObject)
}

func openWithPlugin(ctx context.Context, etcdKey string, v stored.Value, plugin *pacedPlugin) *Failure {
	dataKey, err := plugin.dataKey(ctx, v)
	if err != nil {
		return ExplainPlugin(v, err)
	}
	plain, err := v.Open(ctx, etcdKey, dataKey)
	switch {
	case err == nil && decodes(plain):
		return nil
	case v.Err != nil:
		// Only this project's formats are known to give the right data key or none.
		return ExplainPlugin(v, errors.New("its data key does not open the object"))
	case err != nil:
		return Damage(err.Error())
	}
	return Damage(notAnObject)
}

// IsDamagedCopy reports whether value is sound with a few bytes changed. Two
// encryptions differ in more, by their nonces, tags and wrapped keys alone.
func IsDamagedCopy(value, sound []byte) bool {
	const mostChanged = 24
	if len(value) != len(sound) {
		return false
	}
	changed := 0
	for i := range value {
		if value[i] != sound[i] {
			changed++
		}
	}
	return changed > 0 && changed <= mostChanged
}
