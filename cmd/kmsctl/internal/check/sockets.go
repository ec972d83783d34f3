package check

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// sockets follows each provider's endpoint, and each plugin's socket, to the host.
func (c *checker) sockets() {
	providers := 0
	for _, config := range c.Configs {
		for _, provider := range config.Rules.KMS() {
			providers++
			c.endpoint(provider)
		}
	}
	if providers > 0 || c.APIServer == nil {
		return
	}
	// With no endpoint to go by, each socket has to be within kube-apiserver's reach.
	for _, p := range c.plugins {
		for _, socket := range p.Sockets {
			if !socket.Mounted {
				continue
			}
			if _, seen := c.APIServer.Mounts.Locate(socket.Place); !seen {
				c.notMounted(socket.Pos, "the plugin's socket", socket.Place.Path, c.mountFix(socket.Place, socket.Path))
			} else if _, seen := c.APIServer.AfterUpgrade.Locate(socket.Place); !seen {
				c.lostInUpgrade(socket.Pos, socket.Place.Path, moveKopsSocket)
			}
		}
	}
}

// findSocket returns the first socket that matches.
func (c *checker) findSocket(matches func(deployment.Socket) bool) (deployment.Socket, bool) {
	for _, p := range c.plugins {
		if i := slices.IndexFunc(p.Sockets, matches); i >= 0 {
			return p.Sockets[i], true
		}
	}
	return deployment.Socket{}, false
}

// likeliestSocket returns the socket that an endpoint is most likely meant for.
func (c *checker) likeliestSocket(dialled string) (deployment.Socket, bool) {
	for _, matches := range []func(deployment.Socket) bool{
		func(s deployment.Socket) bool { return s.Path == dialled },
		func(s deployment.Socket) bool { return path.Base(s.Path) == path.Base(dialled) },
		func(s deployment.Socket) bool { return !c.isDialled(s) },
	} {
		if socket, ok := c.findSocket(matches); ok {
			return socket, true
		}
	}
	return deployment.Socket{}, false
}

// isDialled reports whether some provider's endpoint leads to a socket.
func (c *checker) isDialled(socket deployment.Socket) bool {
	for _, config := range c.Configs {
		for _, provider := range config.Rules.KMS() {
			if dialled, err := provider.Socket(); err == nil && c.leadsTo(dialled, socket) {
				return true
			}
		}
	}
	return false
}

func (c *checker) leadsTo(dialled string, socket deployment.Socket) bool {
	switch {
	case socket.Abstract():
		return socket.Path == dialled
	case c.APIServer == nil: // either path may be the one that it mounts
		return socket.Path == dialled || socket.Place.Canonical() == deployment.Place{Path: dialled}.Canonical()
	}
	place, _, mounted := c.APIServer.Mounts.Resolve(dialled)
	return mounted && socket.Mounted && place.Canonical() == socket.Place.Canonical()
}

func (c *checker) endpoint(provider encconfig.Provider) {
	at := provider.Settings.Get("endpoint").Pos()
	dialled, err := provider.Socket()
	if err != nil {
		want := "/PATH"
		if socket, ok := c.likeliestSocket(""); ok {
			want = socket.Path
		}
		c.Add(finding.SocketMismatch, finding.Error, at, "the endpoint "+err.Error(), "set endpoint: unix://"+want)
		return
	}
	place := deployment.Place{Path: dialled}
	if c.APIServer != nil && !strings.HasPrefix(dialled, "@") {
		var mounted bool
		if place, mounted = c.mountedInAPIServer(provider, dialled); !mounted {
			return
		}
	}
	if _, ok := c.findSocket(func(s deployment.Socket) bool { return c.leadsTo(dialled, s) }); ok {
		return
	}
	socket, guessed := c.likeliestSocket(dialled)
	switch {
	case len(c.plugins) == 0:
	case guessed && !socket.Mounted && !socket.Abstract(): // reported with the plugin
	case slices.ContainsFunc(c.plugins, func(p *deployment.Plugin) bool { return !p.AllSockets }):
		c.Notef("%s: not checked: whether the plugin listens on %s, since its --listen is not known", at, dialled)
	case !guessed && c.otherPodMounts(place):
		c.Notef("%s: not checked: provider %q, whose socket belongs to another kind of plugin", at, provider.Name)
	case !guessed:
		c.Add(finding.SocketMismatch, finding.Error, at, fmt.Sprintf("provider %q dials %s, where no plugin among the files listens", provider.Name, dialled),
			"give the plugin a --key and a --listen for "+place.String()+", or correct the endpoint")
	default:
		c.mismatch(provider, dialled, place, socket)
	}
}

func (c *checker) mismatch(provider encconfig.Provider, dialled string, place deployment.Place, socket deployment.Socket) {
	at := provider.Settings.Get("endpoint").Pos()
	if c.APIServer == nil || socket.Abstract() || strings.HasPrefix(dialled, "@") {
		// A mount can change a socket's folder, but not its name.
		c.Add(finding.SocketMismatch, finding.ErrorIf(path.Base(dialled) != path.Base(socket.Path)), at,
			fmt.Sprintf("provider %q dials %s, but the plugin listens on %s (%s)", provider.Name, dialled, socket.Path, socket.Pos),
			"set endpoint: unix://"+path.Join("/", socket.Path)+", or mount the socket's folder into kube-apiserver at "+path.Dir(dialled))
		return
	}
	fix := "give the plugin and kube-apiserver the same hostPath, so that the socket is " + place.String()
	if seen, ok := c.APIServer.Mounts.Locate(socket.Place); ok {
		fix = "set endpoint: unix://" + seen
	} else if c.Installer == deployment.Kops {
		fix = fmt.Sprintf("set --listen=%s, and mount the host's %s into the plugin at that path", place.Path, path.Dir(place.Path))
	}
	c.Add(finding.SocketMismatch, finding.Error, at,
		fmt.Sprintf("provider %q dials %s, which is %s, but the plugin's socket is %s (%s)", provider.Name, dialled, place, socket.Place, socket.Pos), fix)
}

// mountedInAPIServer follows an endpoint through kube-apiserver's mounts, and reports where that fails.
func (c *checker) mountedInAPIServer(provider encconfig.Provider, dialled string) (deployment.Place, bool) {
	at := provider.Settings.Get("endpoint").Pos()
	place, through, mounted := c.APIServer.Mounts.Resolve(dialled)
	if !mounted {
		fix := c.mountFix(deployment.Place{Path: dialled}, dialled)
		if socket, ok := c.likeliestSocket(dialled); ok && socket.Mounted {
			fix = c.mountFix(socket.Place, dialled)
			if seen, ok := c.APIServer.Mounts.Locate(socket.Place); ok {
				c.notMounted(at, "the endpoint", dialled, "set endpoint: unix://"+seen+", which is where it sees the plugin's socket")
				return place, false
			}
		}
		if c.Installer != deployment.Kops {
			at = c.APIServer.MountsPos
		}
		c.notMounted(at, fmt.Sprintf("the socket of provider %q", provider.Name), dialled, fix)
		return place, false
	}
	if _, _, kept := c.APIServer.AfterUpgrade.Resolve(dialled); !kept {
		c.lostInUpgrade(at, dialled, moveKopsSocket)
	}
	if through.Path == dialled {
		c.Add(finding.SocketNotMounted, finding.ErrorIf(strings.HasPrefix(through.Type, "Directory") || strings.HasPrefix(through.Type, "File")), through.Pos,
			"kube-apiserver mounts the socket itself, and so misses the new one that the plugin makes at each start", c.mountFix(place, dialled))
	}
	return place, true
}

const moveKopsSocket = "move the socket to " + releases.KopsSocket + ": in --listen, in the plugin's hostPath and mountPath, and in the endpoint"

func (c *checker) notMounted(at yamlfile.Pos, what, file, fix string) {
	severity, unless := c.ifMissing()
	message := fmt.Sprintf("kube-apiserver cannot see %s, %s, since nothing mounts its folder%s", what, file, unless)
	if c.Installer == deployment.Kops {
		message = fmt.Sprintf("kube-apiserver cannot see %s, %s: kops gives it %s, and has no field to mount more", what, file, c.APIServer.Mounts[0].Path)
	}
	c.Add(finding.SocketNotMounted, severity, at, message, fix)
}

func (c *checker) lostInUpgrade(at yamlfile.Pos, file, fix string) {
	if c.APIServer.AfterUpgrade != nil {
		c.Add(finding.SocketNotMounted, finding.Warning, at, fmt.Sprintf("kube-apiserver sees %s only until kops %s, which mounts just %s",
			file, releases.KopsNarrowMount.Short(), releases.KopsMount(releases.KopsNarrowMount)), fix)
	}
}

// mountFix says how to show kube-apiserver the folder of a place, as the folder of a path.
func (c *checker) mountFix(place deployment.Place, file string) string {
	if c.Installer == deployment.Kops {
		return moveKopsSocket
	}
	return c.mountAs("kms-socket", place, file)
}

func (c *checker) mountAs(name string, place deployment.Place, file string) string {
	from, to := path.Dir(place.Path), path.Dir(file)
	if c.Installer == deployment.Direct {
		return fmt.Sprintf("add to kube-apiserver's volumeMounts {name: %s, mountPath: %s, readOnly: true}, "+
			"and to its volumes {name: %[1]s, hostPath: {path: %[3]s, type: DirectoryOrCreate}}", name, to, from)
	}
	return fmt.Sprintf("add to apiServer.extraVolumes: {name: %s, hostPath: %s, mountPath: %s, readOnly: true, pathType: DirectoryOrCreate}", name, from, to)
}

// otherPodMounts reports whether a pod that is neither ours nor kube-apiserver's could serve a socket.
func (c *checker) otherPodMounts(place deployment.Place) bool {
	for _, pod := range c.Pods {
		for _, process := range pod.Processes {
			ours := slices.ContainsFunc(c.plugins, func(p *deployment.Plugin) bool { return p.Process == process })
			if _, seen := process.Mounts.Locate(place); seen && !ours && (c.APIServer == nil || process != c.APIServer.Process) {
				return true
			}
		}
	}
	return false
}
