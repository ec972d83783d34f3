package deployment

import (
	"errors"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// Plugin is this project's daemon, or kubernetes-sigs/aws-encryption-provider.
type Plugin struct {
	*Process
	Source   Source
	Config   config.Config // as far as the command line could be read
	Problems config.Problems
	Sockets  []Socket
	// AllSockets is set when Sockets is sure to be complete.
	AllSockets bool
	// Open is set when whole arguments are filled in on the node, so any flag may be among them.
	Open bool
}

// Socket is one socket that a plugin listens on.
type Socket struct {
	Pos     yamlfile.Pos
	Key     config.Key
	Path    string // as the plugin sees it
	Place   Place
	Mount   Mount
	Mounted bool // it is not in the container's own file system
}

// Abstract reports whether it is a name in a network namespace, and no file.
func (s Socket) Abstract() bool { return strings.HasPrefix(s.Path, "@") }

func (l *loader) newPlugin(process *Process, source Source) *Plugin {
	p := &Plugin{Process: process, Source: source}
	l.hideCredentials(process)
	var args []string
	for i, word := range p.Argv {
		args = append(args, WithUnknown(word.Text))
		if strings.HasPrefix(word.Text, unknown) {
			name, _, joined := splitFlag(p.Argv[max(i-1, 0)].Text)
			p.Open = p.Open || name == "" || joined || name == "debug"
		}
	}
	var err error
	p.Config, err = config.Parse(args)
	errors.As(err, &p.Problems)

	p.AllSockets = p.Knows("listen") && len(p.Config.Keys) > 0
	for _, key := range p.Config.Keys {
		if !p.Knows("listen") || key.Socket == "" {
			p.AllSockets = false
			continue
		}
		p.Sockets = append(p.Sockets, p.SocketAt(key))
	}
	return p
}

// SocketAt follows a key's socket through the plugin's mounts.
func (p *Plugin) SocketAt(key config.Key) Socket {
	socket := Socket{Pos: p.FlagPos("listen", key.Socket), Key: key, Path: key.Socket}
	if !socket.Abstract() {
		socket.Path = path.Join("/", key.Socket)
		if !path.IsAbs(key.Socket) {
			socket.Path = path.Join("/", p.Container.Get("workingDir").Text(), key.Socket)
		}
		socket.Place, socket.Mount, socket.Mounted = p.Mounts.Resolve(socket.Path)
	}
	return socket
}

// FilledLater reports whether a flag's value is only filled in on the node.
func (p *Plugin) FilledLater(flag string) bool {
	return slices.ContainsFunc(p.Flags(flag), func(w Word) bool { return !Known(w.Text) })
}

// Knows reports whether Config holds what the daemon will make of a flag.
func (p *Plugin) Knows(flag string) bool {
	_, given := p.Flag(flag)
	return (given || !p.Open) && !p.FilledLater(flag) &&
		!slices.ContainsFunc(p.Problems, func(problem config.Problem) bool { return problem.Flag == "--"+flag })
}

// Name names the plugin in a message.
func (p *Plugin) Name() string {
	if p.Pod != nil {
		return "pod " + p.Pod.ID()
	}
	return "the service " + path.Base(p.Source.Path)
}

var (
	credentialName = regexp.MustCompile(`(?i)secret|token$|passw|access.?key|external.?id`)
	secretKeyShape = regexp.MustCompile(`^[A-Za-z0-9+][A-Za-z0-9/+]{39}$`)
)

// Credentials returns those in the environment, and any that is misplaced in an argument.
func (p *Process) Credentials() []string {
	var found []string
	for name, value := range p.Env {
		if credentialName.MatchString(name) && !path.IsAbs(value) || secretKeyShape.MatchString(value) {
			found = append(found, value)
		}
		if proxy, err := url.Parse(value); err == nil {
			if password, ok := proxy.User.Password(); ok {
				found = append(found, password)
			}
		}
	}
	for _, word := range p.Argv {
		if _, value, _ := strings.Cut(word.Text, "="); secretKeyShape.MatchString(value) && !strings.HasPrefix(value, "alias/") {
			found = append(found, value)
		}
	}
	return found
}

// hideCredentials keeps the report from quoting one.
func (l *loader) hideCredentials(p *Process) {
	for _, credential := range p.Credentials() {
		l.report.Hide(credential)
	}
	for _, word := range p.Argv {
		if name, value, _ := strings.Cut(word.Text, "="); strings.Contains(name, "external-id") {
			l.report.Hide(value)
		}
	}
}
