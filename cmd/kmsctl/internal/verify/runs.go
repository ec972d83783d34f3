package verify

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// imagePrograms are the daemon's paths in this project's image, which has no shell and no other tool.
var imagePrograms = []string{"/aws-encryption-provider", "/usr/bin/aws-encryption-provider"}

// inImage reports whether a command starts the daemon, by a path or from PATH.
func inImage(command string) bool {
	return slices.Contains(imagePrograms, command) || command == path.Base(imagePrograms[0])
}

var probeKinds = []string{"startupProbe", "livenessProbe", "readinessProbe"}

// checkRuns judges whether a stage's plugin starts, and kube-apiserver reaches it.
func (j *judge) checkRuns(s *stage) {
	p := s.plannedPlugin()
	newProgram := p != nil && j.isNewProgram(p)
	for _, f := range s.findings {
		if j.isFault(s, f, newProgram) {
			j.faultf("%s would not work: %s: %s; %s", s, path.Base(f.File), f.Message, f.Fix)
		}
	}
	if p == nil {
		return
	}
	if p.upstream {
		j.checkUpstream(s, p)
	} else if newProgram && p.files.Pod != nil {
		j.checkImage(s, p)
	}
	if was := j.today().counterpart(p); newProgram || was.config.SocketGroup != p.config.SocketGroup {
		j.checkGroupIsKnown(s, p)
	}
}

// isNewProgram reports whether a plugin has another image or binary than today's, which is known to work.
func (j *judge) isNewProgram(p *plugin) bool {
	was := j.today().counterpart(p)
	if was != nil && was.program == "" {
		return j.says(p.program)
	}
	return was == nil || was.program != p.program
}

// isFault reports whether one of check's findings is the plan's doing.
func (j *judge) isFault(s *stage, f finding.Finding, newProgram bool) bool {
	switch {
	case f.ID == finding.APIServerLiveness: // only a patch of ours is the plan's to keep up
		return s.installer != nil && s.installer.LivenessPatch.Exists()
	case f.Severity != finding.Error,
		f.ID == finding.IdentityFirst,                    // the history judges plaintext
		f.ID == finding.KMSv1Disabled && s.server == nil: // the gate cannot be seen
		return false
	case f.ID == finding.SocketPermission && newProgram: // another program may have made a wider socket today
		return true
	case !j.today().hasFolder(): // the release that wrote no such folder refused any error that was new
		return false
	}
	return !slices.ContainsFunc(j.today().findings, func(old finding.Finding) bool { return old.ID == f.ID && old.Severity == f.Severity })
}

func (j *judge) checkImage(s *stage, p *plugin) {
	container := p.files.Container
	if command := container.Get("command").Item(0); command.Exists() && !inImage(command.Text()) {
		j.faultf("the plugin of %s starts with %s, and this project's image has only %s", s, command.Text(), imagePrograms[0])
	} else if first := container.Get("args").Item(0).Text(); !command.Exists() && path.IsAbs(first) && !inImage(path.Base(first)) {
		j.faultf("the plugin of %s would get %s as an argument, since this project's image starts the daemon itself", s, first)
	}
	for _, hook := range [][]string{{"startupProbe"}, {"livenessProbe"}, {"readinessProbe"}, {"lifecycle", "postStart"}} {
		if command := container.Get(hook...).Get("exec", "command").Item(0); command.Exists() && !inImage(command.Text()) {
			j.faultf("the plugin's %s in %s runs %s, which this project's image lacks", strings.Join(hook, "."), s, command.Text())
		}
	}
}

func (j *judge) checkUpstream(s *stage, p *plugin) {
	const upstream = "kubernetes-sigs/aws-encryption-provider"
	for _, flag := range config.Names(config.Every) {
		if _, given := p.files.Flag(flag); given && !config.KnownUpstream(flag) {
			j.faultf("%s gives --%s to %s, which does not start with it", s, flag, upstream)
		}
	}
	for _, kind := range probeKinds {
		route, _, _ := strings.Cut(p.files.Container.Get(kind, "httpGet", "path").Text(), "?")
		if route == "/readyz" && p.config.HealthzPath != route && p.config.LivezPath != route {
			j.faultf("the plugin's %s in %s asks for /readyz, which %s does not serve", kind, s, upstream)
		}
	}
	if p.files.Unit != nil && p.files.Unit.Notifies() {
		j.faultf("the unit of %s has Type=notify, and %s never says that it is ready", s, upstream)
	}
}

// checkGroupIsKnown finds a socket that kube-apiserver opens only if its image gives it the group that the plan guesses.
func (j *judge) checkGroupIsKnown(s *stage, p *plugin) {
	if s.server == nil {
		return
	}
	user, group := s.server.User, cmp.Or(p.config.SocketGroup, p.files.User.Group)
	const otherWrite = 0o002
	needsGroup := user.Name != p.files.User.Name && p.config.SocketMode&otherWrite == 0
	if user.GroupAssumed && needsGroup && !slices.Contains(user.Groups, group) {
		j.faultf("kube-apiserver runs as user %s with no runAsGroup, so nothing shows that it is in group %s of the socket in %s; give it a runAsGroup", user.Name, group, s)
	}
}
