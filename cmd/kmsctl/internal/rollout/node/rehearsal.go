package node

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rehearse"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// A rehearsal is a stage's plugins, started cold.
type rehearsal struct {
	*rehearse.Rehearsal
	// names has the rehearsal's name for each of the node's sockets that it stands in for.
	names map[string]string
	// exact says that the plugin has read every file that bears on its key id.
	exact bool
}

// rehearse starts the stage's plugins. It returns nil if there is none.
func (v *view) rehearse(ctx context.Context, r Request) (*rehearsal, error) {
	used, err := v.sockets(v.rules.KMS())
	if err != nil {
		return nil, err
	}
	own := v.stage.Plugin.Socket
	if len(v.stage.Plugin.Args) == 0 {
		// A plugin that is still running would open everything, and prove nothing.
		if own = r.Plan.Stages[max(r.Stage-1, 0)].Plugin.Socket; slices.ContainsFunc(used, v.is(own)) {
			return nil, fmt.Errorf("the stage removes the plugin on %s, which its EncryptionConfiguration still uses", own)
		}
		return nil, nil
	}
	isRemoved := len(r.Plan.Stages[len(r.Plan.Stages)-1].Plugin.Args) == 0
	if len(used) > 0 && !isRemoved && !slices.ContainsFunc(used, v.is(own)) {
		return nil, fmt.Errorf("no provider of the EncryptionConfiguration uses the plan's socket, %s", own)
	}
	if len(v.files)+len(v.pod) == 0 {
		return v.rehearseFlags(ctx)
	}

	stage := rehearse.StagedNode{Tree: v.Tree, Files: slices.Concat(v.files, v.pod), Sockets: v.coldSockets(used), Progress: r.Progress}
	if server, err := v.APIServer(); err == nil {
		stage.ServerPID = server.PID
	}
	started, err := rehearse.Start(ctx, stage)
	if err != nil {
		return nil, err
	}
	cold := &rehearsal{Rehearsal: started, names: map[string]string{}, exact: true}
	for _, socket := range stage.Sockets {
		cold.names[socket] = v.socketPath(socket)
	}
	return cold, nil
}

// coldSockets returns the plan's socket, and those of used that a rehearsal stands in for.
// Another vendor's plugin, or one that only its pod can start, answers for itself
// if no stage changes it. The flags of the plan's plugin bear on all of its sockets.
func (v *view) coldSockets(used []string) []string {
	own := v.stage.Plugin.Socket
	sockets, changed := []string{own}, v.pluginOn(own)
	for _, socket := range used {
		if p := v.pluginOn(socket); p != nil && (p == changed || v.startsAlone(p)) && !v.is(own)(socket) {
			sockets = append(sockets, socket)
		}
	}
	return sockets
}

// startsAlone reports whether a plugin's manifest or unit says all that it takes to start a second one.
func (v *view) startsAlone(p *deployment.Plugin) bool {
	isSidecar := p.Pod != nil && v.node.APIServer != nil && p.Pod == v.node.APIServer.Pod
	return p.AllSockets && !p.Open && p.Wrapper == "" && !isSidecar
}

// rehearseFlags starts this release's plugin with the stage's flags, where its files are not to be had.
func (v *view) rehearseFlags(ctx context.Context) (*rehearsal, error) {
	settings, err := config.Parse(v.stage.Plugin.Args)
	if err != nil {
		return nil, fmt.Errorf("the plugin's flags: %w", err)
	}
	var report finding.Report
	started, err := rehearse.StartFlags(ctx, v.stage.Plugin.Args, v.environment(&report))
	if err != nil {
		return nil, err
	}
	started.Caveats = append(started.Caveats, report.Notes...)
	if v.stage.Plugin.Image != "" {
		started.Caveats = append(started.Caveats, "the image "+v.stage.Plugin.Image+" was not tried, only its flags; see that the nodes can pull it")
	}
	cold := &rehearsal{Rehearsal: started, names: map[string]string{}, exact: settings.KEKFile == "" && settings.RecoveryRecipientsFile == ""}
	installed := v.pluginOn(v.stage.Plugin.Socket)
	for i, key := range settings.Keys {
		socket := key.Socket
		if len(settings.Keys) == 1 {
			socket = v.stage.Plugin.Socket
		} else if installed != nil && len(installed.Sockets) == len(settings.Keys) && installed.Sockets[i].Mounted {
			socket = installed.Sockets[i].Place.Path
		}
		cold.names[socket] = key.Socket
	}
	return cold, nil
}

// environment returns that of the stage's plugin, or nil for this process's. A
// plugin that an installer has yet to bring will have the instance's role, as this process has.
func (v *view) environment(report *finding.Report) []string {
	if p := v.pluginOn(v.stage.Plugin.Socket); p != nil && !v.Elsewhere {
		return v.Tree.PluginEnvironment(p, report)
	}
	return nil
}

// spare returns the socket of a rehearsal that stands in for one of the node's.
func (v *view) spare(cold *rehearsal, socket string) (string, bool) {
	if cold == nil {
		return "", false
	}
	for own, name := range cold.names {
		if v.is(own)(socket) {
			return cold.Socket(name)
		}
	}
	return "", false
}

// Rehearse implements Evidence.
func (h Host) Rehearse(ctx context.Context, r Request) (samples []Sample, caveats []string, err error) {
	// tried has a sample for each socket of the latest rehearsal, until a stage writes through it.
	var tried []Sample
	var before *view
	for r.Stage++; r.Stage < len(r.Plan.Stages); r.Stage++ {
		v, err := h.view(r)
		if err == nil && !v.startsLike(before) {
			var more []string
			tried, more, err = v.tryKeys(ctx, r)
			caveats = append(caveats, more...)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("stage %d: %w", r.Stage, err)
		}
		var writers []encconfig.Provider
		for _, rule := range v.rules {
			if len(rule.Providers) > 0 && rule.Providers[0].Kind.IsKMS() {
				writers = append(writers, rule.Providers[0])
			}
		}
		written, err := v.sockets(writers)
		if err != nil {
			return nil, nil, err
		}
		tried = slices.DeleteFunc(tried, func(s Sample) bool {
			writes := slices.ContainsFunc(written, v.is(s.Socket))
			if writes {
				samples = append(samples, Sample{r.Stage, s.Socket, s.Sample})
			}
			return writes
		})
		before = v
	}
	return samples, caveats, nil
}

// startsLike reports whether two stages have the same plugin, and dial the same sockets.
func (v *view) startsLike(other *view) bool {
	if other == nil {
		return false
	}
	files := func(v *view) (plugin []rehearse.PendingFile) {
		return append(slices.DeleteFunc(slices.Clone(v.files), func(f rehearse.PendingFile) bool {
			return !slices.ContainsFunc(v.stage.Plugin.Files, func(own plan.File) bool { return own.Path == f.Path })
		}), v.pod...)
	}
	isNew := func(p encconfig.Provider) bool {
		return !slices.ContainsFunc(other.rules.KMS(), func(q encconfig.Provider) bool { return q.Endpoint == p.Endpoint })
	}
	return slices.Equal(v.stage.Plugin.Args, other.stage.Plugin.Args) && reflect.DeepEqual(files(v), files(other)) && !slices.ContainsFunc(v.rules.KMS(), isNew)
}

// tryKeys has the stage's plugins encrypt and decrypt on each socket.
func (v *view) tryKeys(ctx context.Context, r Request) (samples []Sample, caveats []string, err error) {
	if len(v.stage.Plugin.Args) > 0 {
		r.tell(fmt.Sprintf("starting the plugin of stage %d on a spare socket", r.Stage))
	}
	cold, err := v.rehearse(ctx, r)
	if err != nil || cold == nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, cold.Close()) }()
	planned := v.stage.Plugin
	for socket, name := range cold.names {
		sample, err := cold.Try(ctx, name)
		if err != nil {
			return nil, nil, err
		}
		knowsID := cold.exact && !planned.Upstream && planned.KeyID != "" && sample.KeyID != ""
		if knowsID && v.is(planned.Socket)(socket) && !plan.MatchesKeyID(planned.KeyID, sample.KeyID) {
			return nil, nil, fmt.Errorf("the plugin would have the key id %s, and the plan has %s; check that any alias names the planned key, "+
				"and that the first line of any --kek-file was made with that key and context", sample.KeyID, planned.KeyID)
		}
		samples = append(samples, Sample{Socket: socket, Sample: sample})
	}
	return samples, cold.Caveats, nil
}

// OpenSamples implements Evidence.
func (h Host) OpenSamples(ctx context.Context, r Request) error {
	for _, sample := range r.Samples {
		if err := rehearse.Open(ctx, h.socketPath(sample.Socket), sample.Sample); err != nil {
			return fmt.Errorf("the plugin on %s: %w", sample.Socket, err)
		}
	}
	return nil
}
