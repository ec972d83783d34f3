package node

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rehearse"
)

// A view is this machine as a stage would leave it. Its plugins, sockets and
// rules come from the files, whatever the plan says of them.
type view struct {
	Host
	stage plan.Stage
	// files are the stage's, as they would be here. There are none if this is no
	// node or an installer owns it, and node is then what is installed.
	files []rehearse.PendingFile
	// pod is the plugin's manifest and files as an installer would bring them, if they are known.
	pod   []rehearse.PendingFile
	node  *deployment.Node
	rules encconfig.Rules
}

// unencrypted are the rules of a kube-apiserver that has no configuration.
var unencrypted = encconfig.Rules{{Resources: []string{"secrets"}, Providers: []encconfig.Provider{{Kind: encconfig.Identity}}}}

func (h Host) view(r Request) (*view, error) {
	v := &view{Host: h, stage: r.stage(), node: h.installed(), rules: unencrypted}
	if !h.Elsewhere && len(v.stage.Files()) > 0 {
		if err := v.render(); err != nil {
			return nil, err
		}
	}
	v.takePod(r.Pods[r.Stage])
	config, err := v.config(r.Configs[r.Stage])
	if err != nil {
		return nil, err
	}
	switch fits := config.isOf(v.stage); {
	case config == nil && !fits && h.Elsewhere:
		return nil, errors.New("the plan's folder lacks the stage's EncryptionConfiguration")
	case config == nil && !fits:
		return nil, errors.New("kube-apiserver would run without --encryption-provider-config; " + overridden)
	case !fits:
		return nil, fmt.Errorf("kube-apiserver would read another EncryptionConfiguration than that of stage %d; %s", r.Stage, overridden)
	case config != nil:
		v.rules, err = encconfig.Parse("the stage's EncryptionConfiguration", config.Data)
	}
	return v, err
}

func (v *view) render() (err error) {
	for _, f := range v.stage.Files() {
		if f.Absent {
			continue
		}
		current, err := v.Read(f.Path)
		if err != nil {
			return err
		}
		data := current.data()
		if !f.Matches(data) {
			if data, err = f.Render(data); err != nil {
				return err
			}
		}
		access, err := v.access(f)
		if err != nil {
			return err
		}
		v.files = append(v.files, rehearse.PendingFile{Path: f.Path, Data: data, Mode: access.Mode, GID: max(access.GID, 0)})
	}
	v.node, err = rehearse.StagedNode{Tree: v.Tree, Files: v.files}.Load()
	return err
}

// takePod puts an installer's manifest in the place of the node's, which it will replace.
func (v *view) takePod(files []plan.File) {
	for _, f := range files {
		v.pod = append(v.pod, rehearse.PendingFile{Path: f.Path, Data: []byte(f.Content), Mode: 0o644})
	}
	if len(v.pod) == 0 {
		return
	}
	name := "aws-encryption-provider.yaml"
	if installed := v.pluginOn(v.stage.Plugin.Socket); installed != nil && installed.Pod != nil {
		name = path.Base(installed.Source.Path)
	}
	v.pod[0].Path = path.Join(v.Tree.ManifestsDir(""), name)
}

// config returns the EncryptionConfiguration that kube-apiserver would read, or
// nil. given is the request's, which this machine's own supplies with local keys.
func (v *view) config(given string) (*Config, error) {
	var own *InstalledFile
	if file, found := configPath(v.node); found {
		if i := slices.IndexFunc(v.files, func(f rehearse.PendingFile) bool { return v.Tree.Real(f.Path) == v.Tree.Real(file) }); i >= 0 {
			return &Config{InstalledFile: InstalledFile{Data: v.files[i].Data}}, nil
		}
		var err error
		if own, err = v.Read(file); err != nil && !v.Elsewhere {
			return nil, err
		}
	}
	switch {
	case given != "" && len(v.files) == 0:
		data, err := plan.File{Path: "the node's EncryptionConfiguration", Content: given, Digest: v.stage.Config}.Render(own.data())
		return &Config{InstalledFile: InstalledFile{Data: data}}, err
	case own == nil:
		return nil, nil
	}
	return &Config{InstalledFile: *own}, nil
}

// socketOf returns the node's path of the socket that kube-apiserver dials for a provider.
func (v *view) socketOf(endpoint string) (string, error) {
	socket, err := encconfig.SocketOf(endpoint)
	if err != nil {
		return "", fmt.Errorf("its endpoint %w", err)
	}
	if isAbstract(socket) || v.node.APIServer == nil {
		return socket, nil
	}
	if onHost, mounted := nodefs.OnHost(v.node.APIServer.Process, socket); mounted {
		return onHost, nil
	}
	// An installer brings the mount with the stage.
	if len(v.files) == 0 {
		return socket, nil
	}
	return "", fmt.Errorf("kube-apiserver mounts no folder of the host that holds %s; mount the socket's folder", socket)
}

// sockets returns the node's paths of the sockets of some providers, each once.
func (v *view) sockets(providers []encconfig.Provider) ([]string, error) {
	var sockets []string
	for _, p := range providers {
		socket, err := v.socketOf(p.Endpoint)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p, err)
		}
		if !slices.ContainsFunc(sockets, v.is(socket)) {
			sockets = append(sockets, socket)
		}
	}
	return sockets, nil
}

// is returns a test for the spellings of a socket's path.
func (v *view) is(socket string) func(string) bool {
	canonical := func(socket string) deployment.Place { return deployment.Place{Path: v.socketPath(socket)}.Canonical() }
	return func(other string) bool { return socket != "" && canonical(other) == canonical(socket) }
}

// pluginOn returns the plugin in the files that listens on one of the node's sockets, or nil.
func (v *view) pluginOn(socket string) *deployment.Plugin {
	for _, p := range v.node.Plugins {
		listens := func(s deployment.Socket) bool { return v.is(socket)(cmp.Or(s.Place.Path, s.Path)) }
		if slices.ContainsFunc(p.Sockets, listens) {
			return p
		}
	}
	return nil
}
