package planner

import (
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// changeToUpstream leaves the flags that kubernetes-sigs/aws-encryption-provider knows.
func (r *reader) changeToUpstream(running *deployment.Plugin, old *state.PluginSetup) {
	if r.program() == old.Program {
		r.refuse("to-upstream", "the program would stay as it is", "name that project's build with --image, or for systemd with --binary")
	}
	for _, flag := range slices.Sorted(maps.Keys(r.flags)) {
		switch {
		case config.KnownUpstream(flag):
			continue
		case r.given(flag) && !strings.EqualFold(flag+"="+r.flags[flag][0], "format=direct"):
			r.refuse(flag, "kubernetes-sigs/aws-encryption-provider has no such flag", "leave it out")
		case flag == "role-arn" || flag == "profile":
			r.refuse(flag, "the plugin has it today, and kubernetes-sigs/aws-encryption-provider has no such flag",
				"grant the key to the nodes' own role, and add --"+flag+"= to drop it")
		case flag == "socket-group":
			r.refuse(flag, "kubernetes-sigs/aws-encryption-provider cannot share its socket with a group", "first run kube-apiserver as root, and remove the flag")
		}
		delete(r.flags, flag)
	}
	// It takes no region from an ARN, and has another default port.
	r.flags["region"] = []string{r.arns[0].Region}
	if probed, _ := running.Container.Get("livenessProbe", "httpGet", "port").Int(); probed == render.HealthOf(running.Config).Port {
		r.flags.setDefault("health-port", running.Config.HealthAddr)
	}
	r.flags.setDefault("health-port", config.LegacyHealthAddr)
}

// checkUpstreamReads refuses values that kubernetes-sigs/aws-encryption-provider
// takes in another way. A proof runs this project's code, so it would pass.
func (r *reader) checkUpstreamReads(daemon config.Config) {
	if endpoint := strings.Join(r.flags["kms-endpoint"], ""); endpoint != "" && (!strings.Contains(endpoint, "://") || strings.Contains(endpoint, "{region}")) {
		r.refuse("kms-endpoint", "kubernetes-sigs/aws-encryption-provider adds no scheme, and does not fill in {region}", "give the whole URL")
	}
	for _, key := range daemon.Keys {
		if key.FormerContext != nil {
			r.refuse("encryption-context", "it is there more than once, and kubernetes-sigs/aws-encryption-provider reads either the first or their merger",
				"give --encryption-context once, and the plan rewrites everything under that")
		}
		if key.Name.IsARN() && key.Name.Region != daemon.Region {
			r.refuse("to-upstream", "kubernetes-sigs/aws-encryption-provider calls one region, and "+key.Name.String()+" is not in "+daemon.Region,
				"first give that socket a plugin of its own")
		}
	}
}
