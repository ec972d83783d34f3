package rollout_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rehearse"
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
	files          map[string]*node.InstalledFile
	plugin, server program
	// built is the stage that an installer has given it, or -1 if its files say.
	// builtConfig is that of the EncryptionConfiguration which came with it.
	built, builtConfig int
	builtAt            time.Time
	// With brokenPlugin or brokenServer, that program does not start in that stage.
	brokenPlugin, brokenServer int

	// overridden says that kube-apiserver starts without the flag, and shutOut that it may not open the socket.
	overridden, shutOut bool
	// loaded is the configuration that kube-apiserver has read.
	loaded    []byte
	hasBackup bool
	jobs      map[string]node.Answer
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
	if manifest := string(n.text(serverPod)) + string(n.text(serverUnit)); n.built < 0 && (n.overridden || !strings.Contains(manifest, "--encryption-provider-config=")) {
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

func (n *simNode) startServer(stage int) {
	n.start(&n.server, stage)
	if n.loaded = nil; stage >= 0 && n.plan.Stages[stage].Config != "" {
		n.loaded = n.configOnDisk().Data
	}
}

func (n *simNode) configOnDisk() node.InstalledFile {
	if n.built >= 0 {
		return node.InstalledFile{Data: n.configs[n.builtConfig], Modified: n.builtAt}
	}
	for _, f := range n.plan.Stages[len(n.plan.Stages)-1].APIServer.Files {
		if f.Edit == nil && n.files[f.Path] != nil {
			return *n.files[f.Path]
		}
	}
	return node.InstalledFile{}
}

func hashOf(text []byte) string { return fmt.Sprintf("%x", sha256.Sum256(text)) }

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
			if p == &n.server {
				n.startServer(part.onDisk())
			} else {
				n.start(p, part.onDisk())
			}
		}
	}
	if strings.Contains(n.server.manifest, "automatic-reload") && n.server.runs() && n.ticks%60 == 0 {
		if stage := n.serverOnDisk(); stage >= 0 && stage != n.server.stage {
			n.server.stage, n.server.reloaded, n.loaded = stage, time.Now(), n.configOnDisk().Data
		}
	}
}

func (n *simNode) ready() bool {
	return n.server.runs() && time.Since(n.server.started) > 2*time.Second
}

// hold stops the world, until the function that it returns is called.
func (n *simNode) hold() func() {
	n.mu.Lock()
	return n.mu.Unlock
}

func (n *simNode) Read(path string) (*node.InstalledFile, error) {
	defer n.hold()()
	if f := n.files[path]; f != nil {
		return new(*f), nil
	}
	return nil, nil
}

func (n *simNode) Write(like plan.File, data []byte) error {
	defer n.hold()()
	return n.change(n.name+" writes "+like.Path, func() { n.files[like.Path] = &node.InstalledFile{Data: data, Modified: time.Now()} })
}

func (n *simNode) SetModified(path string, t time.Time) error {
	defer n.hold()()
	return n.change(n.name+" dates "+path, func() { n.files[path].Modified = t })
}

func (n *simNode) Remove(path string) error {
	defer n.hold()()
	return n.change(n.name+" removes "+path, func() { delete(n.files, path) })
}

func (n *simNode) Systemctl(_ context.Context, args ...string) error {
	defer n.hold()()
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

const serverPID, pluginPID = 1, 2

func (n *simNode) Terminate(process node.Process) error {
	defer n.hold()()
	p := map[int]*program{serverPID: &n.server, pluginPID: &n.plugin}[process.PID]
	return n.change(fmt.Sprint(n.name, " terminates ", process.PID), func() { n.restartSoon(p) })
}

func id(p program) float64 { return float64(p.started.UnixMilli()) / 1000 }

func (n *simNode) APIServer() (node.Process, error) {
	defer n.hold()()
	if !n.server.runs() {
		return node.Process{}, nil
	}
	return node.Process{PID: serverPID, Started: n.server.started, ID: id(n.server)}, nil
}

func (n *simNode) Config(node.Process) (*node.Config, error) {
	defer n.hold()()
	if n.loaded == nil {
		return nil, nil
	}
	file := n.configOnDisk()
	return &node.Config{InstalledFile: file, Hash: hashOf(file.Data)}, nil
}

func (n *simNode) Reach(node.Process) error {
	defer n.hold()()
	if n.shutOut && n.loaded != nil {
		return errors.New("kube-apiserver cannot open the socket")
	}
	return nil
}

func (n *simNode) Ready(context.Context, node.Process) error {
	release := n.hold()
	ready := n.ready()
	if release(); ready {
		return nil
	}
	time.Sleep(6 * time.Second) // a server that is starting takes the connection, and answers late
	return errors.New("kube-apiserver does not answer")
}

func (n *simNode) Plugin(context.Context, string, bool) (node.Process, string, error) {
	defer n.hold()()
	if !n.plugin.runs() {
		return node.Process{}, "", errors.New("connection refused")
	}
	running := n.plan.Stages[n.plugin.stage].Plugin
	return node.Process{PID: pluginPID, Args: running.Args, Started: n.plugin.started}, running.KeyID, nil
}

func (n *simNode) Rehearse(_ context.Context, r node.Request) (samples []node.Sample, caveats []string, err error) {
	defer n.hold()()
	if n.denied == n.name {
		return nil, nil, errors.New("access denied for kms:Encrypt")
	}
	for stage := r.Stage + 1; stage < len(n.plan.Stages); stage++ {
		if isKMS(n.plan.Stages[stage].Rules[0].Providers[0]) {
			samples = append(samples, node.Sample{Stage: stage, Sample: rehearse.Sample{Ciphertext: []byte{byte(stage)}}})
		}
	}
	return samples, nil, nil
}

func (n *simNode) OpenSamples(_ context.Context, r node.Request) error {
	defer n.hold()()
	if !n.pluginReads(n.plugin.stage, int(r.Samples[0].Ciphertext[0])) {
		return errors.New("access denied for kms:Decrypt")
	}
	return nil
}

// Examine finds what the real one does: what the stage cannot open and, only when asked, what is stale.
func (n *simNode) Examine(_ context.Context, r node.Request) (node.Stored, error) {
	defer n.hold()()
	plugin := r.Stage
	if r.Action == node.Read {
		plugin = n.plugin.stage
	}
	found := node.Stored{Objects: len(n.objects)}
	for i, o := range n.objects {
		if r.Rewritten != nil && !n.isCurrent(o, r.Rewritten.Stage) {
			found.Obstacles, found.Stale = append(found.Obstacles, fmt.Sprintf("object %d is stale", i)), true
		} else if !n.reads(r.Stage, plugin, o) {
			found.Obstacles = append(found.Obstacles, fmt.Sprintf("object %d would not open", i))
		}
	}
	return found, nil
}

func (n *simNode) Backups() []string {
	defer n.hold()()
	if n.hasBackup {
		return []string{node.BackupDir(n.plan)}
	}
	return nil
}

func (n *simNode) Backup(context.Context, node.Request) (string, error) {
	defer n.hold()()
	return node.BackupDir(n.plan), n.change("backup", func() { n.backups, n.hasBackup = n.backups+1, true })
}

func (n *simNode) RemoveBackup(node.Request) error {
	defer n.hold()()
	return n.change("remove the backup", func() { n.hasBackup = false })
}

func (n *simNode) ClearHistory(context.Context, node.Request) error {
	defer n.hold()()
	return n.change("clear history", func() {})
}
