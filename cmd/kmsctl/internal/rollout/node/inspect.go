package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

const overridden = "something overrides its manifest or unit, such as a drop-in that sets ExecStart"

var (
	errNoServer = errors.New("kube-apiserver is not running")
	// errOldPlugin says that the plugin which answers is the one from before the step.
	errOldPlugin = errors.New("the old plugin has not stopped")
)

// inspect holds the running processes against the node's stage.
func (n *node) inspect(ctx context.Context) (State, error) {
	s := State{Stage: n.stage, Mixed: n.mixed, Backups: n.Backups()}
	if n.journal != nil {
		s.Step = &n.journal.Step
	}
	var err, pluginErr, serverErr error
	if s.APIServer, err = n.apiServer(); err != nil {
		return s, err
	}
	_, s.KeyID, pluginErr = n.checkPlugin(ctx)
	s.APIServer.ConfigHash, serverErr = n.checkServer(s.APIServer.Process)
	if problem := cmp.Or(pluginErr, serverErr); problem != nil {
		s.Problem = problem.Error()
	}
	return s, nil
}

func inspectConfig(m Machine, p *plan.Plan) (State, error) {
	process, err := m.APIServer()
	if err != nil {
		return State{}, err
	}
	if !process.Runs() {
		return State{}, errNoServer
	}
	config, err := m.Config(process)
	if err != nil {
		return State{}, err
	}
	s := State{APIServer: APIServer{Process: process, MayReload: true}, Backups: m.Backups()}
	if config != nil {
		s.APIServer.ConfigHash, s.APIServer.Outdated.To = config.Hash, config.Modified
	}
	for _, stage := range p.Stages {
		s.ConfigFits = append(s.ConfigFits, config.isOf(stage))
	}
	return s, nil
}

// outdated returns the times at which a program would not have read its files.
func (n *node) outdated(c plan.Component) Window {
	var w Window
	var restored map[string]time.Time
	if j := n.journal; j != nil {
		w.To, restored = j.Restarted[c.Unit], j.Restored
		if j.GoesBack() {
			w.From = j.Began
		}
	}
	for _, f := range c.Files {
		if file := n.files[f.Path]; file != nil {
			w.To = slices.MaxFunc([]time.Time{w.To, file.Modified, restored[f.Path]}, time.Time.Compare)
		}
	}
	return w
}

func (n *node) apiServer() (APIServer, error) {
	process, err := n.APIServer()
	if n.journal != nil {
		if c := n.plan.Stages[n.journal.Stage].APIServer; c.Restart != plan.Unchanged {
			return APIServer{Process: process, Outdated: n.outdated(c), MayReload: c.Restart == plan.ByReload}, err
		}
	}
	// A manifest may be saved again without a restart, and to no effect.
	files := slices.DeleteFunc(slices.Clone(n.plan.Stages[n.heading()].APIServer.Files), func(f plan.File) bool { return f.Edit != nil })
	return APIServer{Process: process, Outdated: n.outdated(plan.Component{Files: files}), MayReload: true}, err
}

// checkServer fails unless kube-apiserver's real command line names the
// configuration of the node's stage, and it can open the sockets in that.
func (n *node) checkServer(server Process) (configHash string, err error) {
	if !server.Runs() {
		return "", errNoServer
	}
	config, err := n.Config(server)
	switch fits := config.isOf(n.plan.Stages[n.heading()]); {
	case err != nil:
		return "", err
	case config == nil && !fits:
		return "", errors.New("kube-apiserver runs without --encryption-provider-config; " + overridden)
	case config == nil:
		return "", nil
	case !fits:
		return "", fmt.Errorf("kube-apiserver sees another EncryptionConfiguration than that of stage %d; it mounts the file and not its folder, or %s", n.heading(), overridden)
	}
	return config.Hash, n.Reach(server)
}

// checkPlugin fails unless the plugin runs as the node's stage has it.
func (n *node) checkPlugin(ctx context.Context) (process Process, keyID string, err error) {
	want := n.plan.Stages[n.heading()].Plugin
	if len(want.Args) == 0 {
		return process, "", n.checkPluginIsGone(ctx)
	}
	// Today's may be a build of the upstream plugin, of which less is known.
	planned := slices.ContainsFunc(n.plan.Stages[1:n.heading()+1], func(s plan.Stage) bool { return s.Plugin.Restart != plan.Unchanged })
	process, keyID, err = n.Plugin(ctx, want.Socket, planned)
	if err != nil {
		return process, "", fmt.Errorf("the plugin on %s does not serve: %w", want.Socket, err)
	}
	if n.journal != nil {
		if c := n.plan.Stages[n.journal.Stage].Plugin.Component; c.Restart != plan.Unchanged && n.outdated(c).holds(process.Started) {
			return process, "", errOldPlugin
		}
	}
	switch {
	case !SameKeys(process.Args, want.Args):
		return process, "", fmt.Errorf("the plugin on %s runs with other keys, contexts, roles or format than its files say", want.Socket)
	case planned && keyID != "" && want.KeyID != "" && !plan.MatchesKeyID(want.KeyID, keyID):
		return process, "", fmt.Errorf("the plugin has the key id %s, and the plan %s", keyID, want.KeyID)
	}
	return process, keyID, nil
}

// checkPluginIsGone fails while a plugin that the node's stage removes still serves.
func (n *node) checkPluginIsGone(ctx context.Context) error {
	if n.heading() == 0 {
		return nil
	}
	if socket := n.plan.Stages[n.heading()-1].Plugin.Socket; socket != "" {
		if _, _, err := n.Plugin(ctx, socket, false); err == nil {
			return errOldPlugin
		}
	}
	return nil
}

// SameKeys reports whether a command line of the daemon reads and writes as a
// planned one does: under the same keys and contexts, as the same caller, in the same format.
func SameKeys(running, planned []string) bool {
	x, _ := config.Parse(running) // each holds what could be read
	y, _ := config.Parse(planned)
	values := y.Values(config.Data)
	return !slices.ContainsFunc(x.Differences(y, config.Data), func(flag string) bool {
		// So a plan spells what only the node knows, such as its name in a role's session.
		return !strings.Contains(strings.Join(values[flag], " "), "unknown")
	})
}
