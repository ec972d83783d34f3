package rehearse

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
)

const (
	// sparesDir has a folder for each spare plugin, which its kmsctl keeps locked while it lives.
	sparesDir = "/run/kmsctl-rehearsals"
	// socketList, in that folder, names the spare's sockets, one on a line.
	socketList = "sockets"
	// spareHealth has the kernel choose a port.
	spareHealth = "127.0.0.1:0"
)

// A spare is a plugin's copy that the kubelet or systemd runs. All that it leaves on the node is found from its name.
type spare struct {
	tree nodefs.Tree
	name string
	lock *os.File
}

func (s *spare) dir() string { return s.tree.Real(path.Join(sparesDir, s.name)) }
func (s *spare) manifest() string {
	return s.tree.Real(path.Join(s.tree.ManifestsDir(""), s.name+".json"))
}
func (s *spare) unit() string     { return s.name + ".service" }
func (s *spare) unitFile() string { return s.tree.Real(path.Join("/run/systemd/system", s.unit())) }

// claim takes charge of a spare. It fails with EWOULDBLOCK while another kmsctl has it.
func claim(tree nodefs.Tree, name string) (*spare, error) {
	s := &spare{tree: tree, name: name}
	if err := os.MkdirAll(path.Dir(s.dir()), 0o755); err != nil {
		return nil, err
	}
	// Without this lock, a sweep could take a folder between its making and its locking.
	all, err := lockFolder(path.Dir(s.dir()), 0)
	if err != nil {
		return nil, err
	}
	defer all.Close()
	// The plugin's user must reach the files in it, whatever the umask. Each has its own mode.
	if err := errors.Join(os.MkdirAll(s.dir(), 0o755), os.Chmod(s.dir(), 0o755), all.Chmod(0o755)); err != nil {
		return nil, err
	}
	s.lock, err = lockFolder(s.dir(), syscall.LOCK_NB)
	return s, err
}

func lockFolder(name string, flags int) (*os.File, error) {
	folder, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|flags); err != nil {
		folder.Close()
		return nil, err
	}
	return folder, nil
}

// Sweep removes each spare plugin whose kmsctl was killed, or whose node lost power.
func Sweep(ctx context.Context, tree nodefs.Tree) error {
	for _, name := range spareNames(tree) {
		s, err := claim(tree, name)
		if err == nil {
			err = s.remove(ctx)
		}
		if err != nil && !errors.Is(err, syscall.EWOULDBLOCK) {
			return fmt.Errorf("remove %s, which an earlier run left: %w", name, err)
		}
	}
	return nil
}

// Abandoned returns the manifest or unit, by its path here, of each spare that Sweep would remove.
func Abandoned(tree nodefs.Tree) []string {
	var files []string
	for _, name := range spareNames(tree) {
		s := spare{tree: tree, name: name}
		if lock, err := lockFolder(s.dir(), syscall.LOCK_NB); err == nil {
			lock.Close()
		} else if errors.Is(err, syscall.EWOULDBLOCK) {
			continue
		}
		for _, file := range []string{s.manifest(), s.unitFile()} {
			if _, err := os.Lstat(file); err == nil {
				files = append(files, file)
			}
		}
	}
	return files
}

func spareNames(tree nodefs.Tree) []string {
	var names []string
	for _, file := range slices.Concat(tree.Names(sparesDir), tree.Names(tree.ManifestsDir(""))) {
		if strings.HasPrefix(file, nodefs.RehearsalPrefix) {
			names = append(names, strings.TrimSuffix(file, ".json"))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// remove stops the spare, and leaves its folder for the next sweep unless all else is gone.
func (s *spare) remove(ctx context.Context) error {
	defer s.lock.Close()
	ctx, cancel := context.WithTimeout(ctx, stopTime)
	defer cancel()
	if err := errors.Join(removeIfThere(s.manifest()), s.removeUnit(ctx)); err != nil {
		return err
	}
	list, _ := os.ReadFile(path.Join(s.dir(), socketList)) // a spare that never started has none
	for socket := range strings.Lines(string(list)) {
		socket = strings.TrimSuffix(socket, "\n")
		for listens(ctx, socket) {
			time.Sleep(pollInterval)
		}
		if ctx.Err() != nil {
			return fmt.Errorf("the spare plugin %s still listens on %s; see that the kubelet runs", s.name, socket)
		}
		if err := removeIfThere(socket); err != nil {
			return err
		}
	}
	return os.RemoveAll(s.dir())
}

func removeIfThere(file string) error {
	if _, err := os.Lstat(file); errors.Is(err, fs.ErrNotExist) { // on a read-only mount, Remove would not say so
		return nil
	}
	return os.Remove(file)
}

// A variation is how a spare differs from the plugin that it copies.
type variation struct {
	// listen holds the spare sockets as the plugin sees them, and sockets those that can be dialled here.
	listen, sockets []string
	// flags and env come after the plugin's own, and override them.
	flags []string
	env   map[string]string
	// besideRunning says that a plugin serves one of the real sockets. What runs
	// around a plugin, to prepare or to tidy up, is then left out: it has done its
	// work, and may well remove the real socket.
	besideRunning bool
}

func (s *spare) vary(ctx context.Context, stage StagedNode, p *deployment.Plugin) (variation, error) {
	v := variation{env: map[string]string{}, flags: []string{"--health-port=" + spareHealth}}
	for i, socket := range p.Sockets {
		// It is in the real socket's folder, so that the same mounts and modes decide who can use it.
		base := fmt.Sprintf(".%s-%d", strings.TrimPrefix(s.name, "kmsctl-"), i)
		beside := func(file string) string {
			if socket.Abstract() {
				return "@" + base
			}
			return path.Join(path.Dir(file), base)
		}
		v.listen, v.sockets = append(v.listen, beside(socket.Path)), append(v.sockets, "")
		v.flags = append(v.flags, "--listen="+v.listen[i])
		if here := stage.pathHere(socket); here != "" {
			v.sockets[i], v.besideRunning = beside(here), v.besideRunning || listens(ctx, here)
		}
	}

	var errs []error
	copyOf := func(inside string) (string, bool) {
		onHost, mounted := nodefs.OnHost(p.Process, inside)
		if !mounted {
			return "", false
		}
		file, changed, err := stage.copyIfChanged(stage.Tree.Real(onHost), s.dir())
		errs = append(errs, err)
		return file, changed
	}
	if file, changed := copyOf(p.Config.KEKFile); changed {
		v.flags = append(v.flags, "--kek-file="+file)
	}
	if file, changed := copyOf(p.Config.RecoveryRecipientsFile); changed {
		v.flags = append(v.flags, "--recovery-recipients-file="+file)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		if file, changed := copyOf(p.Env[name]); changed {
			v.env[name] = file
		}
	}
	return v, errors.Join(errs...)
}

var listenFlag = regexp.MustCompile(`^[\s"']*--?listen(\s*$|[=\s])`)

// apply returns a command line without its own sockets, and with the variation's flags.
func (v variation) apply(args []string) []string {
	var kept []string
	for i := 0; i < len(args); i++ {
		switch flag := listenFlag.FindString(args[i]); {
		case flag == "":
			kept = append(kept, args[i])
		case flag == args[i] && !strings.HasSuffix(flag, "="):
			i++ // its value
		}
	}
	return append(kept, v.flags...)
}

// check reads a spare's file as any other is read, and fails unless that shows
// only spare sockets. The upstream plugin takes a socket from whoever has it.
func (v variation) check(name string, text []byte, host deployment.Host) error {
	input := deployment.Input{Name: name, Named: true, Content: bytes.NewReader(text)}
	plugins := nodefs.Merge(deployment.Load([]deployment.Input{input}, deployment.Options{Host: host}, new(finding.Report)).Nodes).Plugins
	isSpare := func(own deployment.Socket, spare string) bool { return own.Path == spare }
	if len(plugins) != 1 || !plugins[0].AllSockets || !slices.EqualFunc(plugins[0].Sockets, v.listen, isSpare) || plugins[0].Config.HealthAddr != spareHealth {
		return errors.New("it cannot be given spare sockets for a rehearsal; write its flags as --name=value, and keep each socket's folder within 80 characters")
	}
	return nil
}

// startOnNode has the kubelet or systemd start a spare of a plugin.
func (r *Rehearsal) startOnNode(ctx context.Context, stage StagedNode, node *deployment.Node, p *deployment.Plugin) error {
	s, err := claim(stage.Tree, nodefs.RehearsalPrefix+strings.ToLower(rand.Text()[:8]))
	if err != nil {
		return fmt.Errorf("%w; a rehearsal needs root", err)
	}
	r.stops = append(r.stops, s.remove)
	v, err := s.vary(ctx, stage, p)
	if err != nil {
		return err
	}
	var sockets []string
	for i, socket := range p.Sockets {
		if spare := v.sockets[i]; spare != "" {
			sockets = append(sockets, spare)
			r.sockets[canonical(stage.pathHere(socket))] = spareSocket{spare, socket.Key.Name.String()}
		}
	}
	if len(sockets) == 0 {
		return errors.New("none of its sockets is in a folder of the host; mount one")
	}
	if err := os.WriteFile(path.Join(s.dir(), socketList), []byte(strings.Join(sockets, "\n")), 0o600); err != nil {
		return err
	}
	var watch watcher
	if p.Unit != nil {
		watch, err = s.startUnit(ctx, stage, p, v, r.arguments(p))
	} else {
		watch, err = s.startPod(stage, node.APIServer, p, v, r.arguments)
	}
	if err != nil {
		return err
	}
	return await(ctx, sockets, watch, stage.Progress)
}
