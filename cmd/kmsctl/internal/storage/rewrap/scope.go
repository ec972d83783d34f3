package rewrap

import (
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/object"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// scope is the keys of one cluster, in an etcd that others may share.
type scope struct {
	prefix stored.Prefix
	others []stored.Prefix // which may lie under prefix, as /a/b does under /a
}

// findScope fails unless some object is the cluster's.
func findScope(input *etcd.Revisions, prefix stored.Prefix) (scope, error) {
	clusters := map[stored.Prefix]bool{}
	err := input.EachKey(func(etcdKey string) {
		if other, ok := stored.GuessPrefix(etcdKey); ok {
			clusters[other] = true
		}
	})
	if err != nil {
		return scope{}, err
	}
	// A cluster may well have a Secret named default in a namespace named namespaces.
	for _, outer := range append(slices.Collect(maps.Keys(clusters)), prefix) {
		maps.DeleteFunc(clusters, func(inner stored.Prefix, _ bool) bool {
			key, inside := outer.Split(string(inner) + "namespaces/default")
			_, isResource := object.ResourceOf(key.Resource)
			return inner != outer && inside && isResource && !strings.Contains(key.Resource, ".")
		})
	}
	isCluster := clusters[prefix]
	delete(clusters, prefix)
	s, found := scope{prefix, slices.Sorted(maps.Keys(clusters))}, false
	err = input.EachKey(func(etcdKey string) {
		if !found {
			_, found = s.split(etcdKey)
		}
	})
	isPartOfAnother := !isCluster && slices.ContainsFunc(s.others, func(other stored.Prefix) bool { return strings.HasPrefix(string(prefix), string(other)) })
	if err == nil && (!found || isPartOfAnother) {
		err = prefix.ErrEmpty(s.others)
	}
	return s, err
}

// split is stored.Prefix.Split, less the keys of the clusters below the prefix.
func (s scope) split(etcdKey string) (stored.Key, bool) {
	for _, other := range s.others {
		if len(other) > len(s.prefix) && strings.HasPrefix(etcdKey, string(other)) {
			return stored.Key{}, false
		}
	}
	return s.prefix.Split(etcdKey)
}
