package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// aliasFailover finds a plugin that cannot write if it starts while its home
// region is down: only home, or --allowed-keys, can say which key an alias names there.
func (c *checker) aliasFailover(p *deployment.Plugin) {
	if len(p.Config.ReplicaRegions) == 0 || !p.Knows("key") || !p.Knows("allowed-keys") {
		return
	}
	for _, key := range p.Config.Keys {
		home := cmp.Or(key.Name.Region, p.Config.Region)
		atHome := func(allowed keyname.Name) bool {
			return allowed.MultiRegion() && (!allowed.IsARN() || home == "" || !p.Knows("region") || allowed.Region == home)
		}
		if key.Name.IsAlias() && !slices.ContainsFunc(p.Config.AllowedKeys, atHome) {
			c.Add(finding.AliasFailover, finding.Warning, p.FlagPos("key", key.Name.String()),
				fmt.Sprintf("only the home region can say which key %s names, so a plugin that starts while that region is down writes nothing, "+
					"and a KMS v2 kube-apiserver that starts then stays down until it returns", key.Name),
				"add --allowed-keys with that key's ARN in the home region, and with every earlier key that data is stored under; or give that ARN as --key")
		}
	}
}
