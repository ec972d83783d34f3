package doctor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

// socket is one that the plugin listens on, that kube-apiserver dials, or both.
type socket struct {
	pos       yamlfile.Pos
	path      string             // on the node
	real      string             // here
	top       string             // on the node: the folder that kube-apiserver mounts
	plugin    *deployment.Plugin // among the files, that listens on it
	listen    string             // as that plugin names it
	providers []encconfig.Provider
}

func (t tree) sockets(node *deployment.Node) []socket {
	var sockets []socket
	at := func(file string, pos yamlfile.Pos) *socket {
		same := func(s socket) bool {
			return deployment.Place{Path: s.path}.Canonical() == deployment.Place{Path: file}.Canonical()
		}
		if i := slices.IndexFunc(sockets, same); i >= 0 {
			return &sockets[i]
		}
		s := socket{pos: pos, path: file, real: file, top: path.Dir(file)}
		if !strings.HasPrefix(file, "@") {
			s.real = t.Real(file)
		}
		sockets = append(sockets, s)
		return &sockets[len(sockets)-1]
	}
	for _, config := range node.Configs {
		for _, provider := range config.Rules.KMS() {
			dialled, err := provider.Socket()
			if err != nil || node.APIServer == nil {
				continue
			}
			place, through, mounted := node.APIServer.Mounts.Resolve(dialled)
			if strings.HasPrefix(dialled, "@") {
				place.Path = dialled
			} else if !mounted || !place.OnHost() {
				continue
			}
			s := at(place.Path, provider.Settings.Get("endpoint").Pos())
			s.top, s.providers = through.Source.Path, append(s.providers, provider)
		}
	}
	for _, plugin := range node.Plugins {
		for _, s := range plugin.Sockets {
			file := s.Path
			if !s.Abstract() {
				file = s.Place.Path
			}
			if s.Abstract() || s.Mounted && s.Place.OnHost() {
				own := at(file, s.Pos)
				own.plugin, own.listen = plugin, s.Key.Socket
			}
		}
	}
	return sockets
}

func (s socket) listening(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := opener.DialSocket(ctx, s.real)
	return err == nil && conn.Close() == nil
}

func (t tree) socketTest(node *deployment.Node, s socket) test {
	return test{finding.Socket, "the socket " + s.path, func(ctx context.Context, report *finding.Report) {
		fail := func(cause, fix string) { report.Add(finding.Socket, finding.Error, s.pos, s.path+" "+cause, fix) }
		if !strings.HasPrefix(s.path, "@") {
			switch info, err := os.Stat(s.real); {
			case errors.Is(err, fs.ErrNotExist) && len(node.Plugins) == 0:
				fail("does not exist, and no manifest or unit of this node starts a plugin", copyNodeFiles)
				return
			case errors.Is(err, fs.ErrNotExist):
				fail("does not exist, so no plugin has started there", startPlugin+"; with no container at all, the kubelet's log names it")
				return
			case err == nil && info.Mode().Type() != fs.ModeSocket:
				fail("is not a socket", "remove it, and mount the socket's folder and not its own path")
				return
			}
		}
		conn, err := opener.DialSocket(ctx, s.real)
		switch {
		case errors.Is(err, fs.ErrPermission):
			fail("is closed to the user who runs doctor", "run doctor as root")
			return
		case errors.Is(err, syscall.ECONNREFUSED):
			fail("is left from a plugin that has ended, and refuses connections", startPlugin)
			return
		case err != nil:
			fail("accepts no connection: "+err.Error(), startPlugin)
			return
		}
		conn.Close()
		t.access(node, s, report)
		s.roundTrips(ctx, report)
	}}
}
