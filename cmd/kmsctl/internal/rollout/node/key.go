package node

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/setup"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
)

const (
	sampleSize = 32
	keyTimeout = 30 * time.Second
)

// A rehearsal is this process, set up as a stage's plugin would be on this node.
type rehearsal struct {
	settings config.Config
	files    setup.Files
	// hasFiles says that files holds all that the flags name.
	hasFiles bool
	// sockets holds the host's path of each key's socket.
	sockets []string
	// caveats say how this differs from the plugin.
	caveats []string
}

// rehearse takes on the environment of a stage's plugin, for good. The SDK reads
// the whole process's, which is why a process answers only one request.
func (h Host) rehearse(stage plan.Stage) (*rehearsal, error) {
	settings, err := config.Parse(stage.Plugin.Args)
	if err != nil {
		return nil, err
	}
	r := &rehearsal{settings: settings}
	for _, key := range settings.Keys {
		r.sockets = append(r.sockets, key.Socket)
	}
	if len(r.sockets) == 1 {
		r.sockets[0] = stage.Plugin.Socket
	}
	if h.PlanDir != "" {
		return r, nil
	}

	scratch, err := os.MkdirTemp("", "kmsctl-rollout")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	drafts, err := h.draft(stage.Plugin.Files, scratch)
	if err != nil {
		return nil, err
	}
	installed := h.installed()
	plugin := h.pluginOf(stage, drafts, installed)
	if plugin == nil {
		return r, nil // it will have the instance's role, as this process has
	}
	if len(plugin.Sockets) == len(r.sockets) {
		for i, socket := range plugin.Sockets {
			if socket.Mounted && socket.Place.OnHost() {
				r.sockets[i] = socket.Place.Path
			}
		}
	}
	if r.hasFiles = len(drafts) > 0; r.hasFiles {
		for _, flag := range []*string{&settings.KEKFile, &settings.RecoveryRecipientsFile} {
			if file, onHost := nodefs.OnHost(plugin.Process, *flag); onHost && drafts[file] != "" {
				*flag = drafts[file]
			} else if onHost {
				*flag = h.Tree.Real(file)
			}
		}
		var problems config.Problems
		if r.files, problems = setup.ReadFiles(settings); len(problems) > 0 {
			return nil, problems
		}
	}
	var report finding.Report
	environment := h.Tree.PluginEnvironment(plugin, &report)
	r.caveats = report.Notes
	return r, adopt(environment, installed.APIServer)
}

// draft writes a stage's files into scratch, and returns where, by their paths.
func (h Host) draft(files []plan.File, scratch string) (map[string]string, error) {
	drafts := map[string]string{}
	for i, f := range files {
		current, err := h.Read(f.Path)
		if err != nil {
			return nil, err
		}
		data := current.data()
		if !f.Matches(data) {
			if data, err = f.Render(data); err != nil {
				return nil, err
			}
		}
		drafts[f.Path] = filepath.Join(scratch, strconv.Itoa(i)+path.Ext(f.Path))
		if err := os.WriteFile(drafts[f.Path], data, 0o600); err != nil {
			return nil, err
		}
	}
	return drafts, nil
}

// pluginOf returns the stage's plugin or, if an installer owns the files, the node's present one.
func (h Host) pluginOf(stage plan.Stage, drafts map[string]string, installed *deployment.Node) *deployment.Plugin {
	plugins := installed.Plugins
	if files := stage.Plugin.Files; len(files) > 0 {
		file := files[len(files)-1].Path
		input := deployment.Input{Name: h.Tree.Name(file), Path: drafts[file], Static: stage.Plugin.Unit == ""}
		plugins = nodefs.Merge(deployment.Load([]deployment.Input{input}, deployment.Options{Host: h.Tree}, new(finding.Report)).Nodes).Plugins
	}
	for _, p := range plugins {
		listens := func(s deployment.Socket) bool { return h.Tree.Real(s.Place.Path) == h.Tree.Real(stage.Plugin.Socket) }
		if len(plugins) == 1 || slices.ContainsFunc(p.Sockets, listens) {
			return p
		}
	}
	return nil
}

// adopt makes an environment this process's. The plugin's proxy is not for etcd.
func adopt(environment []string, server *deployment.APIServer) error {
	os.Clearenv()
	for _, pair := range environment {
		name, value, _ := strings.Cut(pair, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	direct := []string{os.Getenv("NO_PROXY"), os.Getenv("no_proxy")}
	if server != nil {
		for _, endpoint := range server.EtcdEndpoints() {
			direct = append(direct, endpoint.Hostname())
		}
	}
	return os.Setenv("NO_PROXY", strings.Join(direct, ","))
}

// keyOn returns the key that the rehearsed plugin serves on a socket, given as socketPath gives it.
func (h Host) keyOn(r *rehearsal, socket string) (config.Key, bool) {
	i := slices.IndexFunc(r.sockets, func(own string) bool { return h.socketPath(own) == socket })
	if i < 0 {
		return config.Key{}, false
	}
	return r.settings.Keys[i], true
}

// TryKey implements Evidence.
func (h Host) TryKey(ctx context.Context, request Request) (*Sample, error) {
	plugin := request.stage().Plugin
	r, err := h.rehearse(request.stage())
	if err != nil {
		return nil, err
	}
	key, found := h.keyOn(r, h.socketPath(plugin.Socket))
	if !found {
		return nil, fmt.Errorf("no --listen of the plugin is %s on this node", plugin.Socket)
	}
	client, err := awskms.New(setup.AWS(r.settings, key))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ring, err := keyring.New(client, setup.Keyring(r.settings, key, r.files))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, keyTimeout)
	defer cancel()
	go ring.Run(ctx)
	// The probe encrypts and decrypts, and Encrypt fails with what it met.
	ring.AwaitFirstProbe(ctx)
	sample := &Sample{Plaintext: make([]byte, sampleSize), Caveats: r.caveats}
	_, _ = rand.Read(sample.Plaintext) // it never fails
	sealed, err := ring.EncryptSeed(ctx, sample.Plaintext)
	if err != nil {
		return nil, err
	}
	if r.hasFiles && !plugin.Upstream && plugin.KeyID != "" && !plan.MatchesKeyID(plugin.KeyID, sealed.KeyID) {
		return nil, fmt.Errorf("the plugin would have the key id %s, and the plan has %s; check that any alias names the planned key, "+
			"and that the first line of any --kek-file was made with that key and context", sealed.KeyID, plugin.KeyID)
	}
	sample.Ciphertext, sample.KeyID = sealed.Ciphertext, sealed.KeyID
	return sample, nil
}

// OpenSample implements Evidence. It uses KMS v1, which every plugin serves.
func (h Host) OpenSample(ctx context.Context, r Request) error {
	plugin, err := opener.Socket(h.socketPath(r.stage().Plugin.Socket))
	if err != nil {
		return err
	}
	defer plugin.Close()
	ctx, cancel := context.WithTimeout(ctx, opener.CallTime)
	defer cancel()
	plaintext, err := plugin.Decrypt(ctx, stored.Value{Provider: stored.KMSv1, Ciphertext: r.Sample.Ciphertext})
	if err != nil {
		return errors.New(opener.Brief(err.Error()))
	}
	if !bytes.Equal(plaintext, r.Sample.Plaintext) {
		return errors.New("it gives back other bytes")
	}
	return nil
}
