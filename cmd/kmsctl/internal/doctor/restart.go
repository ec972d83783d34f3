package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rehearse"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// A restart is a candidate in the place of the plugin on one socket.
type restart struct {
	candidate
	socket socket
	key    int // the position of the socket's key among the candidate's
}

// restarts are the candidates that must open what the running plugins open.
type restarts struct {
	known []restart
	// incomplete says that the files leave out some of a plugin's flags.
	incomplete bool
	// standIn has doctor's own flags, for a socket whose plugin the files do not describe.
	standIn *candidate
}

// add puts a candidate in the place of plugin, on each of its sockets.
func (rs *restarts) add(c candidate, plugin *deployment.Plugin, sockets []socket) {
	for _, s := range sockets {
		if s.plugin == plugin {
			rs.known = append(rs.known, restart{c, s, slices.IndexFunc(plugin.Config.Keys, func(k config.Key) bool { return k.Socket == s.listen })})
		}
	}
}

// on returns the restarts for the socket at a path here.
func (rs *restarts) on(path string) []restart {
	own := slices.DeleteFunc(slices.Clone(rs.known), func(r restart) bool { return r.socket.real != path })
	if len(own) == 0 && rs.standIn != nil && (rs.incomplete || len(rs.known) == 0) {
		own = append(own, restart{candidate: *rs.standIn, socket: socket{path: path, real: path}})
	}
	return own
}

// A shadowedPlugin is a running plugin that has cold ones open each wrapped key
// after it. The running one may have older flags, or answer from its cache.
type shadowedPlugin struct {
	opener.Decrypter
	path    string
	shadows []*shadow

	mu     sync.Mutex
	opened int
	keks   map[string]bool
}

// A shadow is a restart that has been started.
type shadow struct {
	restart
	rehearsal *rehearse.Rehearsal
	plugin    opener.Decrypter
	startErr  error

	mu       sync.Mutex
	failures []opener.Unreadable
	// silent is set once it has given no verdict, after which each call might take its whole time.
	silent bool
}

func (rs *restarts) shadow(ctx context.Context, path string) (*shadowedPlugin, error) {
	running, err := opener.Socket(path)
	if err != nil {
		return nil, err
	}
	p := &shadowedPlugin{Decrypter: running, path: path, keks: map[string]bool{}}
	for _, r := range rs.on(path) {
		s := &shadow{restart: r}
		s.startErr = s.start(ctx)
		p.shadows = append(p.shadows, s)
	}
	return p, nil
}

func (s *shadow) start(ctx context.Context) error {
	settings, err := s.settings()
	if err != nil {
		return err
	}
	if s.rehearsal, err = rehearse.StartFlags(ctx, settings.Args(), s.env); err != nil {
		return err
	}
	spare, _ := s.rehearsal.Socket(settings.Keys[min(s.key, len(settings.Keys)-1)].Socket)
	s.plugin, err = opener.Socket(spare)
	return err
}

func (p *shadowedPlugin) Decrypt(ctx context.Context, v stored.Value) ([]byte, error) {
	dataKey, err := p.Decrypter.Decrypt(ctx, v)
	if err == nil && v.Err == nil && p.isNew(v) {
		for _, s := range p.shadows {
			s.open(ctx, v)
		}
	}
	return dataKey, err
}

// isNew counts a wrapped key, unless it is a KEK that has been seen.
func (p *shadowedPlugin) isNew(v stored.Value) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if v.Wrapped.Format == ciphertext.Envelope {
		if p.keks[string(v.Wrapped.Blob)] {
			return false
		}
		p.keks[string(v.Wrapped.Blob)] = true
	}
	p.opened++
	return true
}

func (s *shadow) open(ctx context.Context, v stored.Value) {
	s.mu.Lock()
	asks := s.startErr == nil && !s.silent
	s.mu.Unlock()
	if !asks {
		return
	}
	if _, err := s.plugin.Decrypt(ctx, v); err != nil {
		failure := opener.ExplainPlugin(v, err)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failures, s.silent = append(s.failures, opener.Unreadable{Failure: *failure}), s.silent || failure.Cause == opener.Outage
	}
}

func (p *shadowedPlugin) Close() error {
	errs := []error{p.Decrypter.Close()}
	for _, s := range p.shadows {
		if s.plugin != nil {
			errs = append(errs, s.plugin.Close())
		}
		if s.rehearsal != nil {
			errs = append(errs, s.rehearsal.Close())
		}
	}
	return errors.Join(errs...)
}

// judge reports, once the scan has ended, whether the plugin will still open what it has opened.
func (p *shadowedPlugin) judge(filesIncomplete bool, report *finding.Report) {
	if p.opened == 0 {
		return
	}
	if len(p.shadows) == 0 {
		// A socket that no file accounts for may be another kind of plugin's.
		report.Add(finding.StoredData, finding.ErrorIf(filesIncomplete), yamlfile.Pos{}, "cannot tell whether the plugin on "+p.path+" will open what is stored once it restarts: "+
			"this node's files do not give all its flags, and the running one may answer from its cache",
			"give doctor the flags that it starts with, from --key on, or write them out in its manifest or unit")
	}
	for _, s := range p.shadows {
		s.hideSecrets(report)
		who := "with the flags in its files"
		if s.fromUser {
			who = "with the flags that doctor was given"
		}
		for _, g := range opener.Groups(s.failures) {
			count := terminal.Plural(len(g.Keys), "wrapped key")
			if s.silent {
				count = "at least " + count
			}
			report.Add(finding.StoredData, finding.Error, s.Pos, fmt.Sprintf("once the plugin restarts %s, it will not open %s that it opens now: %s", who, count, g.Detail()), g.Cure)
		}
		if s.startErr != nil {
			report.Add(finding.StoredData, finding.Error, s.Pos, who+", "+s.startErr.Error(), "correct that flag")
		} else if len(s.failures) == 0 {
			report.Passf(finding.StoredData, "once the plugin restarts %s, KMS opens the %s that %s serves", who, terminal.Plural(p.opened, "wrapped key"), s.socket.path)
		}
	}
}
