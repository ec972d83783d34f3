package rehearse

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/newfile"
)

// StagedNode is a node as it would be with some files changed.
type StagedNode struct {
	Tree nodefs.Tree
	// Files take the place of the node's own, for the plugin and for kube-apiserver.
	Files []PendingFile
	// Sockets, by the node's paths, choose the plugins to start. None means all.
	Sockets []string
	// ServerPID is the running kube-apiserver. Its user and groups are surer than
	// those in its files, which leave out what its image sets.
	ServerPID int
	// Progress, if set, hears now and then what a slow start is waiting for.
	Progress func(string)
}

// PendingFile is a file that is not on the node yet.
type PendingFile struct {
	Path string
	Data []byte
	// Mode and GID are for a new file, and are 0600 and root's group by default.
	Mode fs.FileMode
	GID  int
}

// Start rehearses a stage's plugins. It fails unless each serves, and kube-apiserver
// could connect to each socket that it would dial. It changes none of the node's files.
//
// Only the node's own root can start a pod or a unit. For another Tree the plugins
// are child processes, and only kube-apiserver's mounts are tested.
func Start(ctx context.Context, stage StagedNode) (*Rehearsal, error) {
	r := newRehearsal()
	if err := r.start(ctx, stage); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Rehearsal) start(ctx context.Context, stage StagedNode) error {
	node, err := stage.Load()
	if err != nil {
		return err
	}
	plugins, err := stage.choose(node.Plugins)
	if err != nil {
		return err
	}
	if err := Sweep(ctx, stage.Tree); err != nil {
		return err
	}
	for _, p := range plugins {
		switch {
		case p.Open || p.FilledLater("listen") || p.FilledLater("key"):
			err = errors.New("its keys or sockets are only filled in when it starts; write them out in its manifest or unit")
		case len(p.Sockets) == 0 || !p.AllSockets:
			err = p.Problems
		case stage.isOwnRoot():
			err = r.startOnNode(ctx, stage, node, p)
		default:
			err = r.startAsChild(ctx, stage, p)
		}
		if err != nil {
			return fmt.Errorf("%s would not start: %w", p.Name(), err)
		}
	}
	return r.admitServer(stage, node)
}

func (s StagedNode) isOwnRoot() bool { return s.Tree.Real("/") == "/" }

// Load reads the plugins, kube-apiserver and its configuration as the stage has them.
func (s StagedNode) Load() (*deployment.Node, error) {
	manifests := s.Tree.ManifestsDir("")
	installed := nodefs.Merge(s.Tree.Load(manifests, deployment.Options{}, new(finding.Report)).Nodes)
	sources := []deployment.Source{installed.Source}
	for _, p := range installed.Plugins {
		sources = append(sources, p.Source)
	}
	root, err := filepath.Abs(string(s.Tree))
	if err != nil {
		return nil, err
	}
	var files []string
	for _, source := range sources {
		if file, inTree := deployment.Below(root, source.Path); inTree && source.Path != "" {
			files = append(files, file)
		}
	}
	for _, f := range s.Files {
		if s.Tree.Real(path.Dir(f.Path)) == s.Tree.Real(manifests) || path.Ext(f.Path) == ".service" {
			files = append(files, f.Path)
		}
	}
	node, err := s.read(files)
	if err != nil || node.APIServer == nil {
		return node, err
	}
	flag, _ := node.APIServer.ConfigFlag()
	if file, onHost := nodefs.OnHost(node.APIServer.Process, flag.Text); onHost {
		return s.read(append(files, file))
	}
	return node, nil
}

func (s StagedNode) read(files []string) (*deployment.Node, error) {
	var inputs []deployment.Input
	for _, file := range files {
		data, err := overlay{s.Tree, s}.ReadFile(file)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, deployment.Input{Name: s.Tree.Name(file), Named: true, Content: bytes.NewReader(data)})
	}
	loaded := deployment.Load(inputs, deployment.Options{Host: overlay{s.Tree, s}}, new(finding.Report))
	return nodefs.Merge(loaded.Nodes), errors.Join(loaded.Unread...)
}

// overlay is the node's file system with the stage's files in place.
type overlay struct {
	nodefs.Tree
	stage StagedNode
}

func (o overlay) ReadFile(name string) ([]byte, error) {
	if i := o.stage.fileAt(o.Real(name)); i >= 0 {
		return o.stage.Files[i].Data, nil
	}
	return o.Tree.ReadFile(name)
}

func (o overlay) Names(dir string) []string {
	names := o.Tree.Names(dir)
	for _, f := range o.stage.Files {
		if o.Real(path.Dir(f.Path)) == o.Real(dir) {
			names = append(names, path.Base(f.Path))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// fileAt returns the position of the stage's file that has a path here, or -1.
func (s StagedNode) fileAt(here string) int {
	return slices.IndexFunc(s.Files, func(f PendingFile) bool { return s.Tree.Real(f.Path) == here })
}

// copyIfChanged returns where to read the file at a path here as the stage has it:
// at that path, or in a copy in dir, with the mode and owner that it will have.
func (s StagedNode) copyIfChanged(here, dir string) (file string, changed bool, err error) {
	i := s.fileAt(here)
	if i < 0 {
		return here, false, nil
	}
	f := s.Files[i]
	if current, err := os.ReadFile(here); err == nil && bytes.Equal(current, f.Data) {
		return here, false, nil
	}
	access := newfile.Access{Mode: 0o600, UID: -1, GID: -1}
	if f.Mode != 0 {
		access.Mode = f.Mode
	}
	if f.GID != 0 {
		access.GID = f.GID
	}
	file = filepath.Join(dir, "file-"+strconv.Itoa(i))
	return file, true, newfile.ReplaceDurably(file, "", access.Of(here), newfile.Bytes(f.Data))
}

// choose returns the plugins that listen on the stage's sockets.
func (s StagedNode) choose(plugins []*deployment.Plugin) ([]*deployment.Plugin, error) {
	if len(s.Sockets) == 0 {
		return plugins, nil
	}
	var chosen []*deployment.Plugin
	for _, wanted := range s.Sockets {
		i := slices.IndexFunc(plugins, func(p *deployment.Plugin) bool {
			return slices.ContainsFunc(p.Sockets, func(own deployment.Socket) bool { return canonical(s.pathHere(own)) == canonical(s.real(wanted)) })
		})
		if i < 0 {
			return nil, fmt.Errorf("no plugin in the node's manifests or units would listen on %s; check its --listen and its mounts", wanted)
		}
		if !slices.Contains(chosen, plugins[i]) {
			chosen = append(chosen, plugins[i])
		}
	}
	return chosen, nil
}

// real is Tree.Real for a socket, which may be abstract.
func (s StagedNode) real(socket string) string {
	if strings.HasPrefix(socket, "@") {
		return socket
	}
	return s.Tree.Real(socket)
}

// pathHere returns where to dial a plugin's socket, or "" if it is only inside the pod.
func (s StagedNode) pathHere(socket deployment.Socket) string {
	switch {
	case socket.Abstract():
		return socket.Path
	case socket.Mounted && socket.Place.OnHost():
		return s.Tree.Real(socket.Place.Path)
	}
	return ""
}

// arguments returns a plugin's flags with every variable filled in, as far as the files tell.
func (r *Rehearsal) arguments(p *deployment.Plugin) []string {
	var args []string
	for _, word := range p.Argv {
		arg := deployment.WithUnknown(word.Text)
		if flag, _, _ := strings.Cut(arg, "="); !deployment.Known(word.Text) {
			r.Caveats = append(r.Caveats, fmt.Sprintf("%s was rehearsed with the word \"unknown\" for what is filled in at start, in %s", p.Name(), flag))
		}
		args = append(args, arg)
	}
	return args
}

// admitServer connects as the stage's kube-apiserver to the spare of each socket that it would dial.
func (r *Rehearsal) admitServer(stage StagedNode, node *deployment.Node) error {
	if node.APIServer == nil {
		return nil
	}
	for _, config := range node.Configs {
		for _, provider := range config.Rules.KMS() {
			dialled, err := provider.Socket()
			if err != nil {
				return fmt.Errorf("kube-apiserver would not start: the endpoint %w", err)
			}
			if strings.HasPrefix(dialled, "@") {
				continue
			}
			place, mount, mounted := node.APIServer.Mounts.Resolve(dialled)
			if !mounted {
				return fmt.Errorf("kube-apiserver would not see %s, since it mounts no folder that holds it", dialled)
			}
			spare, rehearsed := r.Socket(stage.Tree.Real(place.Path))
			if !rehearsed || !place.OnHost() || !stage.isOwnRoot() {
				continue
			}
			caller, err := stage.caller(node.APIServer)
			if err == nil {
				err = caller.Reach(stage.Tree, mount.Source.Path, path.Join(path.Dir(place.Path), path.Base(spare)))
			}
			if err != nil {
				return fmt.Errorf("kube-apiserver could not open %s: %w", dialled, err)
			}
		}
	}
	return nil
}

func (s StagedNode) caller(server *deployment.APIServer) (Caller, error) {
	if s.ServerPID != 0 {
		return runningCaller(s.ServerPID)
	}
	return CallerOf(s.Tree, server.Process)
}
