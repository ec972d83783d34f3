package planner

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// This file lays the flags that were typed over a plugin that already runs.

// readChange applies the options to today's plugin, and fills in that one's key.
func (r *reader) readChange(now *current.Cluster, old *state.PluginSetup) {
	running, socket, typed := now.Plugin(), now.Socket.Position, r.options.Daemon
	r.Image, r.Binary = old.Program, old.Program
	if r.Target.Unit && r.options.Binary != "" || !r.Target.Unit && r.options.Image != "" {
		r.readProgram()
	}
	old.MaybeUpstream = !current.SurelyOurs(running) && (r.Target.Unit || r.program() != old.Program && !r.options.ToUpstream)
	r.Env, r.SELinux = maps.Clone(running.Env), r.SELinux || old.Environment.SELinux

	r.flags = DaemonFlags(maps.Clone(old.Flags))
	for flag, values := range typed {
		switch {
		case flag == "key" || slices.Contains(config.Names(config.Serving), flag):
		case flag == "encryption-context" && len(running.Sockets) > 1:
			contexts := append(slices.Clone(r.flags[flag]), make([]string, max(len(running.Sockets)-len(r.flags[flag]), 0))...)
			contexts[socket], r.flags[flag] = values[0], contexts
		case flag != "previous-encryption-context" && usertext.Tidy(strings.Join(values, "")) == "":
			delete(r.flags, flag)
		default:
			r.flags[flag] = values
		}
	}
	r.keepServingFlags(running, socket)
	if r.changeKey(running, old, socket); len(r.arns) == 0 {
		return
	}
	if r.options.ToUpstream {
		r.changeToUpstream(running, old)
	}
	if r.program() != old.Program {
		r.keepSocketOpen(now)
	}
	if r.options.Prune {
		delete(r.flags, state.PreviousKey)
		delete(r.flags, state.PreviousContext)
	}
	daemon, ok := r.parseDaemonFlags()
	if !ok {
		return
	}
	if r.options.ToUpstream {
		r.checkUpstreamReads(daemon)
	}
	if daemon.Format == ciphertext.Direct && running.Config.Format == ciphertext.Envelope && !r.given(KEKFlag) {
		delete(r.flags, KEKFlag)
	}
	r.readFiles(daemon)
	for _, flag := range []string{RecipientsFlag, KEKFlag} {
		if r.flags[flag] != nil && old.Flags[flag] != nil {
			r.flags[flag] = old.Flags[flag] // the new content goes where the old is
		}
	}
	if r.Env[memoryLimitVariable] == memoryLimit(running.Config) { // it is not the operator's own choice
		r.Env[memoryLimitVariable] = memoryLimit(daemon)
	}
	r.readEnvironment(daemon)
	r.checkKeys(daemon, daemon.Keys[socket].Name)
	r.checkBareKeys(running, daemon, old.Keys[socket], socket)
	r.checkProbes(running, daemon)
	r.checkEndpoint(daemon, old.Keys[socket])
	r.Alias, r.Replicas, r.Profile = daemon.Keys[socket].Name.IsAlias(), len(daemon.ReplicaRegions) > 0, daemon.Profile != ""
	r.Socket, r.Group, r.Health = running.Sockets[socket].Place.Path, daemon.SocketGroup, render.HealthOf(daemon)
}

func (r *reader) program() string {
	if r.Target.Unit {
		return r.Binary
	}
	return r.Image
}

// keepServingFlags refuses a change of what kube-apiserver and the kubelet find the plugin by.
func (r *reader) keepServingFlags(running *deployment.Plugin, socket int) {
	was := running.Config
	flags := DaemonFlags(was.Values(config.Serving))
	flags["key"], flags["listen"] = []string{render.ExampleKey}, []string{was.Keys[socket].Socket}
	for _, flag := range config.Names(config.Serving) {
		if values := r.options.Daemon[flag]; values != nil {
			flags[flag] = values
		}
	}
	typed, err := config.Parse(flags.args())
	if problems := (config.Problems{}); errors.As(err, &problems) {
		r.problems = append(r.problems, problems...)
		return
	}
	listen := path.Clean(typed.Keys[0].Socket)
	for flag, kept := range map[string]bool{
		"listen":       listen == path.Clean(was.Keys[socket].Socket) || listen == running.Sockets[socket].Place.Path,
		"health-port":  typed.HealthAddr == was.HealthAddr,
		"healthz-path": typed.HealthzPath == was.HealthzPath,
		"livez-path":   typed.LivezPath == was.LivezPath,
		"socket-group": typed.SocketGroup == was.SocketGroup && (!r.Rootless || was.SocketGroup != ""),
		"socket-mode":  typed.SocketMode == was.SocketMode || typed.SocketGroup != was.SocketGroup,
	} {
		if !kept {
			r.refuse(flag, "it differs from today's, and a plan keeps the plugin where kube-apiserver and the kubelet find it",
				"leave it out, or first make that change by itself")
		}
	}
	slices.SortStableFunc(r.problems, func(a, b config.Problem) int { return strings.Compare(a.Flag, b.Flag) })
}

// wanted returns the plugin that the options ask for. Its other sockets keep the keys that they have in was.
func (r *reader) wanted(was *state.PluginSetup, socket int) *state.PluginSetup {
	plugin := state.NewPluginSetup(config.Values(r.flags))
	plugin.Keys = slices.Clone(was.Keys)
	plugin.Keys[socket], plugin.Program, plugin.Upstream = r.arns[0], r.program(), r.options.ToUpstream
	plugin.Environment = state.Environment{Variables: r.Env, CABundle: r.Delivered[render.CABundleFile].Content, SELinux: r.SELinux}
	if r.flags[KEKFlag] != nil {
		plugin.KEKs = r.keks
	}
	if r.flags[RecipientsFlag] != nil {
		plugin.Recipients, plugin.RecipientsDigest = r.Delivered[render.RecipientsFile].Content, r.recipientsDigest
	}
	return plugin
}
