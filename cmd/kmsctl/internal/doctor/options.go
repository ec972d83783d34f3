package doctor

import (
	"maps"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// KeyFlags are the daemon's flags that decide whether a key works, and what it opens.
var KeyFlags = append(config.Names(config.Reading|config.Caller), "format")

// Options say what to examine. They travel to a node as JSON.
type Options struct {
	// Root, Manifests, Etcd and EtcdPrefix are as in locate.Flags.
	Root, Manifests string
	Etcd            etcd.ServerOptions
	EtcdPrefix      string
	SkipEtcd        bool

	Kubernetes, Kops releases.Version
	// Key holds any of KeyFlags, for a key to test beside the plugin's.
	Key config.Values

	// Cluster, if set, is where to look for each node's mirror pod.
	Cluster *cluster.Options `json:"-"`
	// EveryNode says that each node gets a run of its own, so mirror pods would add nothing.
	EveryNode bool
}

// CheckKey fails if Key is set, and the daemon would refuse it.
func (o Options) CheckKey() error {
	if len(o.Key) == 0 {
		return nil
	}
	settings, err := config.ParseClient(o.Key.Args())
	if err == nil && len(settings.Keys) == 0 {
		_, err = config.Parse(o.Key.Args()) // which says that it needs one
	}
	return err
}

// keyBeside returns Key, with the plugin's way to AWS where Key gives none.
func (o Options) keyBeside(plugin config.Config) config.Values {
	flags := plugin.Values(config.Caller)
	delete(flags, "replica-regions") // those are of the plugin's key
	maps.Copy(flags, o.Key)
	return flags
}

// testsAMove reports whether Key has flags that only stored data can test.
func (o Options) testsAMove() bool {
	return slices.ContainsFunc([]string{"previous-key", "previous-encryption-context", "allowed-keys"}, func(name string) bool { return len(o.Key[name]) > 0 })
}
