package rollout_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
)

// A program is a simulated plugin or kube-apiserver.
type program struct {
	// stage is the one whose files it has read, or -1 while it does not run.
	stage             int
	started, reloaded time.Time
	// manifest is the text that it was last started from.
	manifest string
	// At stopAt it stops, and at startAt it reads its files and starts.
	stopAt, startAt time.Time
}

func (p *program) runs() bool { return p.stage >= 0 }

// A simNode is a node.Machine and node.Evidence, with a kubelet and a systemd that take their time.
type simNode struct {
	*world
	name           string
	files          map[string]*node.File
	plugin, server program
	// built is the stage that an installer has given it, or -1 if its files say.
	// builtConfig is that of the EncryptionConfiguration which came with it.
	built, builtConfig int
	builtAt            time.Time
	// With brokenPlugin or brokenServer, that program does not start in that stage.
	brokenPlugin, brokenServer int

	changed int // how often its files have
	answers map[string][]byte
}

func (n *simNode) text(path string) []byte {
	if f := n.files[path]; f != nil {
		return f.Data
	}
	return nil
}

// stageOf returns the last stage that has some of the node's files.
func (n *simNode) stageOf(files func(plan.Stage) []plan.File) int {
	if n.built >= 0 {
		return n.built
	}
	for stage, s := range slices.Backward(n.plan.Stages) {
		if !slices.ContainsFunc(files(s), func(f plan.File) bool { return f.Edit == nil && !f.Matches(n.text(f.Path)) }) {
			return stage
		}
	}
	return -1
}

func (n *simNode) pluginOnDisk() int {
	stage := n.stageOf(func(s plan.Stage) []plan.File { return s.Plugin.Files })
	if stage < 0 || len(n.plan.Stages[stage].Plugin.Args) == 0 || n.brokenPlugin > 0 && stage >= n.brokenPlugin {
		return -1
	}
	return stage
}

func (n *simNode) serverOnDisk() int {
	if manifest := string(n.text(serverPod)) + string(n.text(serverUnit)); n.built < 0 && !strings.Contains(manifest, "--encryption-provider-config=") {
		return 0
	}
	stage := n.stageOf(func(s plan.Stage) []plan.File { return s.APIServer.Files })
	if n.built >= 0 {
		stage = n.builtConfig
	}
	if n.brokenServer > 0 && stage >= n.brokenServer {
		return -1
	}
	return stage
}

func (n *simNode) restartSoon(p *program) {
	p.stopAt = time.Now().Add(n.some(3 * time.Second))
	p.startAt = p.stopAt.Add(n.some(3 * time.Second))
}

func (n *simNode) manifestOf(c plan.Component) string {
	if len(c.Files) == 0 || c.Unit != "" {
		return ""
	}
	return string(n.text(c.Files[len(c.Files)-1].Path))
}

func (n *simNode) start(p *program, stage int) {
	// No two processes start in the same hundredth of a second.
	n.starts++
	p.stage, p.started, p.reloaded = stage, time.Now().Add(time.Duration(n.starts%4)*20*time.Millisecond), time.Time{}
}

// tick is the node's kubelet and systemd.
func (n *simNode) tick() {
	last := n.plan.Stages[len(n.plan.Stages)-1]
	for _, part := range []struct {
		*program
		manifest string
		onDisk   func() int
	}{{&n.plugin, n.manifestOf(last.Plugin.Component), n.pluginOnDisk}, {&n.server, n.manifestOf(last.APIServer), n.serverOnDisk}} {
		p := part.program
		if p.manifest != part.manifest {
			p.manifest = part.manifest
			n.restartSoon(p)
		}
		if !p.stopAt.IsZero() && time.Now().After(p.stopAt) {
			p.stage, p.stopAt = -1, time.Time{}
		}
		if !p.startAt.IsZero() && time.Now().After(p.startAt) {
			p.startAt = time.Time{}
			n.start(p, part.onDisk())
		}
	}
	if strings.Contains(n.server.manifest, "automatic-reload") && n.server.runs() && n.ticks%60 == 0 {
		if stage := n.serverOnDisk(); stage >= 0 && stage != n.server.stage {
			n.server.stage, n.server.reloaded = stage, time.Now()
		}
	}
}

func (n *simNode) ready() bool {
	return n.server.runs() && time.Since(n.server.started) > 2*time.Second
}

func (n *simNode) Read(path string) (*node.File, error) {
	if f := n.files[path]; f != nil {
		return new(*f), nil
	}
	return nil, nil
}

func (n *simNode) Write(like plan.File, data []byte) error {
	n.changed++
	return n.change(n.name+" writes "+like.Path, func() { n.files[like.Path] = &node.File{Data: data, Modified: time.Now()} })
}

func (n *simNode) SetModified(path string, t time.Time) error {
	n.changed++
	return n.change(n.name+" dates "+path, func() { n.files[path].Modified = t })
}

func (n *simNode) Remove(path string) error {
	n.changed++
	return n.change(n.name+" removes "+path, func() { delete(n.files, path) })
}

func (n *simNode) Systemctl(_ context.Context, args ...string) error {
	p := &n.plugin
	if args[len(args)-1] == "kube-apiserver.service" {
		p = &n.server
	}
	return n.change(n.name+" runs systemctl "+strings.Join(args, " "), func() {
		switch args[0] {
		case "restart":
			n.restartSoon(p)
		case "disable":
			*p = program{stage: -1}
		}
	})
}

func id(p program) float64 { return float64(p.started.UnixMilli()) / 1000 }

func (n *simNode) APIServer() (node.Process, error) {
	if !n.server.runs() {
		return node.Process{}, nil
	}
	return node.Process{Started: n.server.started, ID: id(n.server)}, nil
}

func (n *simNode) Config() (*node.File, error) {
	if n.built >= 0 {
		if text := n.configs[n.builtConfig]; text != nil {
			return &node.File{Data: text, Modified: n.builtAt}, nil
		}
		return nil, nil
	}
	for _, f := range n.plan.Stages[0].APIServer.Files {
		if f.Edit == nil {
			return n.Read(f.Path)
		}
	}
	return nil, nil
}

func (n *simNode) Plugin(context.Context, string, bool) (node.Process, string, error) {
	if !n.plugin.runs() {
		return node.Process{}, "", errors.New("connection refused")
	}
	running := n.plan.Stages[n.plugin.stage].Plugin
	return node.Process{Args: running.Args, Started: n.plugin.started}, running.KeyID, nil
}

func (n *simNode) TryKey(_ context.Context, r node.Request) (*node.Sample, error) {
	if n.denied == n.name {
		return nil, errors.New("access denied for kms:Encrypt")
	}
	return &node.Sample{Ciphertext: []byte{byte(r.Stage)}}, nil
}

func (n *simNode) OpenSample(_ context.Context, r node.Request) error {
	if !n.pluginReads(n.plugin.stage, int(r.Sample.Ciphertext[0])) {
		return errors.New("access denied for kms:Decrypt")
	}
	return nil
}

func (n *simNode) Examine(_ context.Context, r node.Request) (node.Stored, error) {
	plugin := r.Stage
	if r.Action == node.Read {
		plugin = n.plugin.stage
	}
	found := node.Stored{Objects: len(n.objects)}
	for i, o := range n.objects {
		if r.Rewritten && !n.isCurrent(o, r.Stage) || !n.reads(r.Stage, plugin, o) {
			found.Obstacles, found.Stale = []string{fmt.Sprintf("object %d would not open", i)}, true
		}
	}
	return found, nil
}

func (n *simNode) Backup(context.Context, node.Request) (string, error) {
	return "/backup", n.change("backup", func() { n.backups++ })
}

func (n *simNode) ClearHistory(context.Context, node.Request) error {
	return n.change("clear history", func() {})
}
