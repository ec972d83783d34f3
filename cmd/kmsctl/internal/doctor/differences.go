package doctor

import (
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// differences warns of what would change if this plugin, which is
// kubernetes-sigs/aws-encryption-provider, were switched to this project's image.
func (t tree) differences(node *deployment.Node, p *deployment.Plugin, report *finding.Report) {
	report.Notef("%s runs kubernetes-sigs/aws-encryption-provider", p.Name())
	warn := func(at yamlfile.Pos, change, fix string) {
		report.Add(finding.SwitchDifference, finding.Warning, at, "after the switch, "+change, fix)
	}
	warn(p.FlagPos("health-port", ""), p.Config.HealthzPath+" and v2 Status no longer fail in a passing outage of KMS",
		"move any alert on them to /readyz or the metrics")
	if len(p.Config.Keys) > 1 {
		warn(p.FlagPos("key", ""), "each key has its own health, so a working key no longer hides a dead one, and kube-apiserver turns unready",
			"first remove every provider and --key whose key fails its test here, once 'kmsctl inspect' shows that nothing is stored under it")
	}
	if p.Config.HealthAddrIsDefault {
		warn(p.Pos, "health is served on "+config.DefaultHealthAddr+", and on "+config.LegacyHealthAddr+" only if that is free at start",
			"add --health-port="+config.LegacyHealthAddr+" to keep just that port")
	}
	if p.Pod != nil && p.Wrapper != "" && path.Base(p.Wrapper) != "go-runner" { // which check reports
		warn(p.Pos, "the pod does not start, since the new image has no "+p.Wrapper, "make /aws-encryption-provider the first word of the command")
	}

	sockets := t.sockets(node)
	for _, own := range p.Sockets {
		i := slices.IndexFunc(sockets, func(s socket) bool {
			return s.path == own.Path && own.Abstract() || deployment.Place{Path: s.path}.Canonical() == own.Place.Canonical()
		})
		if i < 0 {
			continue
		}
		s, key := sockets[i], own.Key.Name.String()
		// v1 has no Status and no key id.
		if len(node.Configs) == 0 || slices.ContainsFunc(s.providers, func(p encconfig.Provider) bool { return p.Kind == encconfig.KMSv2 }) {
			warn(p.FlagPos("key", key), "disabling or deleting "+key+" stops kube-apiserver's writes within three minutes",
				"nothing, unless the key is in a custom key store, whose passing faults look the same; then add --stop-writes-when-revoked=false with the new image")
			if own.Key.Name.IsAlias() {
				warn(p.FlagPos("key", key), "the key id of "+key+" is the key's ARN, so objects turn stale once, and a plugin that restarts in an outage has no key id to give",
					"give --key as the key's ARN if that matters; run 'kmsctl migrate' once every node has switched")
			}
		}
		const othersWrite = 0o022
		if info, err := os.Stat(s.real); err == nil && info.Mode()&othersWrite != 0 {
			warn(own.Pos, fmt.Sprintf("%s has mode %04o, and not %04o as now, so only its owner and root can use it", s.path, p.Config.SocketMode.Perm(), info.Mode().Perm()),
				"if another user needs it, add --socket-mode=0660 --socket-group=GID with the new image")
		}
	}
}
