package render

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/route"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/today"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// This file lays the flags that were typed over a plugin that already runs.

var (
	// upstreamFlags are those that kubernetes-sigs/aws-encryption-provider knows.
	upstreamFlags = []string{
		"key", "listen", "encryption-context", "region", "kms-endpoint", "health-port", "healthz-path", "livez-path",
		"health-kms-version", "retry-token-capacity", "qps-limit", "burst-limit", "source-arn", "debug",
	}
	// fixedFlags say where kube-apiserver and the kubelet find the plugin.
	fixedFlags = []string{"listen", "health-port", "healthz-path", "livez-path", "socket-group", "socket-mode"}
)

func usesOurFlags(flags config.Values) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(flags)), func(flag string) bool { return !slices.Contains(upstreamFlags, flag) })
}

// readChange applies the options to today's plugin, and fills in that one's key.
func (p *planner) readChange(now *today.Cluster, old *route.Plugin) {
	running, typed := now.Plugin, p.options.Daemon
	p.Image, p.Binary = old.Program, old.Program
	if p.target.Unit && p.options.Binary != "" || !p.target.Unit && p.options.Image != "" {
		p.readProgram()
	}
	old.MaybeUpstream = !surelyOurs(running) && (p.target.Unit || p.program() != old.Program && !p.options.ToUpstream)
	p.Env, p.SELinux = maps.Clone(running.Env), p.SELinux || old.Environment.SELinux

	p.flags = DaemonFlags(maps.Clone(old.Flags))
	for flag, values := range typed {
		switch {
		case flag == "key" || slices.Contains(fixedFlags, flag):
		case flag == "encryption-context" && len(running.Sockets) > 1:
			contexts := append(slices.Clone(p.flags[flag]), make([]string, max(len(running.Sockets)-len(p.flags[flag]), 0))...)
			contexts[now.Socket], p.flags[flag] = values[0], contexts
		case flag != "previous-encryption-context" && usertext.Tidy(strings.Join(values, "")) == "":
			delete(p.flags, flag)
		default:
			p.flags[flag] = values
		}
	}
	p.keepFixedFlags(running, now.Socket)
	if p.changeKey(running, old); len(p.arns) == 0 {
		return
	}
	if p.options.ToUpstream {
		p.changeToUpstream(running, old)
	}
	daemon, ok := p.parseDaemonFlags()
	if !ok {
		return
	}
	if p.options.ToUpstream {
		p.checkUpstreamReads(daemon)
	}
	if daemon.Format == ciphertext.Direct && running.Config.Format == ciphertext.Envelope && !p.given(KEKFlag) {
		delete(p.flags, KEKFlag)
	}
	p.readFiles(daemon)
	for _, flag := range []string{RecipientsFlag, KEKFlag} {
		if p.flags[flag] != nil && old.Flags[flag] != nil {
			p.flags[flag] = old.Flags[flag] // the new content goes where the old is
		}
	}
	if p.Env[memoryLimitVariable] == memoryLimit(running.Config) { // it is not the operator's own choice
		p.Env[memoryLimitVariable] = memoryLimit(daemon)
	}
	p.readEnvironment(daemon)
	p.checkKeys(daemon, daemon.Keys[now.Socket].Name)
	p.checkBareKeys(running, daemon, old)
	p.checkEndpoint(daemon, old.Key)
	p.Alias, p.Replicas, p.Profile = daemon.Keys[now.Socket].Name.IsAlias(), len(daemon.ReplicaRegions) > 0, daemon.Profile != ""
	p.Socket, p.Group, p.Health = running.Sockets[now.Socket].Place.Path, daemon.SocketGroup, healthOf(daemon)
}

func (p *Plan) program() string {
	if p.target.Unit {
		return p.Binary
	}
	return p.Image
}

// keepFixedFlags refuses a change of what others find the plugin by.
func (p *planner) keepFixedFlags(running *deployment.Plugin, socket int) {
	was := running.Config
	flags := maps.Clone(p.flags)
	flags["key"], flags["listen"] = []string{ExampleKey}, []string{was.Keys[socket].Socket}
	for _, flag := range fixedFlags {
		if values := p.options.Daemon[flag]; values != nil {
			flags[flag] = values
		}
	}
	typed, _ := config.Parse(flags.args()) // a mistake shows as a change
	listen := path.Clean(typed.Keys[0].Socket)
	for flag, kept := range map[string]bool{
		"listen":       listen == path.Clean(was.Keys[socket].Socket) || listen == running.Sockets[socket].Place.Path,
		"health-port":  typed.HealthAddr == was.HealthAddr,
		"healthz-path": typed.HealthzPath == was.HealthzPath,
		"livez-path":   typed.LivezPath == was.LivezPath,
		"socket-group": typed.SocketGroup == was.SocketGroup && (!p.Rootless || was.SocketGroup != ""),
		"socket-mode":  typed.SocketMode == was.SocketMode || typed.SocketGroup != was.SocketGroup,
	} {
		if !kept {
			p.refuse(flag, "it differs from today's, and a plan keeps the plugin where kube-apiserver and the kubelet find it",
				"leave it out, or first make that change by itself")
		}
	}
	slices.SortStableFunc(p.problems, func(a, b config.Problem) int { return strings.Compare(a.Flag, b.Flag) })
}

// changeToUpstream leaves the flags that kubernetes-sigs/aws-encryption-provider knows.
func (p *planner) changeToUpstream(running *deployment.Plugin, old *route.Plugin) {
	if p.program() == old.Program {
		p.refuse("to-upstream", "the program would stay as it is", "name that project's build with --image, or for systemd with --binary")
	}
	for _, flag := range slices.Sorted(maps.Keys(p.flags)) {
		switch {
		case slices.Contains(upstreamFlags, flag):
			continue
		case p.given(flag) && !strings.EqualFold(flag+"="+p.flags[flag][0], "format=direct"):
			p.refuse(flag, "kubernetes-sigs/aws-encryption-provider has no such flag", "leave it out")
		case flag == "role-arn" || flag == "profile":
			p.refuse(flag, "the plugin has it today, and kubernetes-sigs/aws-encryption-provider has no such flag",
				"grant the key to the nodes' own role, and add --"+flag+"= to drop it")
		case flag == "socket-group":
			p.refuse(flag, "kubernetes-sigs/aws-encryption-provider cannot share its socket with a group", "first run kube-apiserver as root, and remove the flag")
		}
		delete(p.flags, flag)
	}
	// It takes no region from an ARN, and has another default port.
	p.flags["region"] = []string{p.arns[0].Region}
	if probed, _ := running.Container.Get("livenessProbe", "httpGet", "port").Int(); probed == healthOf(running.Config).Port {
		p.flags.setDefault("health-port", running.Config.HealthAddr)
	}
	p.flags.setDefault("health-port", config.LegacyHealthAddr)
}

// checkUpstreamReads refuses values that kubernetes-sigs/aws-encryption-provider
// takes in another way. A proof runs this project's code, so it would pass.
func (p *planner) checkUpstreamReads(daemon config.Config) {
	if endpoint := strings.Join(p.flags["kms-endpoint"], ""); endpoint != "" && (!strings.Contains(endpoint, "://") || strings.Contains(endpoint, "{region}")) {
		p.refuse("kms-endpoint", "kubernetes-sigs/aws-encryption-provider adds no scheme, and does not fill in {region}", "give the whole URL")
	}
	for _, key := range daemon.Keys {
		if key.FormerContext != nil {
			p.refuse("encryption-context", "it is there more than once, and kubernetes-sigs/aws-encryption-provider reads either the first or their merger",
				"give --encryption-context once, and the plan rewrites everything under that")
		}
		if key.Name.IsARN() && key.Name.Region != daemon.Region {
			p.refuse("to-upstream", "kubernetes-sigs/aws-encryption-provider calls one region, and "+key.Name.String()+" is not in "+daemon.Region,
				"first give that socket a plugin of its own")
		}
	}
}

// wanted returns the plugin that the options ask for.
func (p *planner) wanted(socket int) *route.Plugin {
	plugin := &route.Plugin{
		Flags: config.Values(p.flags), Socket: socket, Key: p.arns[0], Program: p.program(), Upstream: p.options.ToUpstream,
		Environment: route.Environment{Variables: p.Env, CABundle: p.delivered[CABundleFile].content, SELinux: p.SELinux},
	}
	if p.flags[KEKFlag] != nil {
		plugin.KEKs = p.keks
	}
	if p.flags[RecipientsFlag] != nil {
		plugin.Recipients, plugin.RecipientsDigest = p.delivered[RecipientsFile].content, p.recipientsDigest
	}
	return plugin
}
