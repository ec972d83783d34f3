package deployment

import (
	"path"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// Process is a program on the node: a container, or a systemd service.
type Process struct {
	Pos    yamlfile.Pos
	Argv   []Word
	Env    map[string]string // a value that is not Known comes from elsewhere
	Mounts Mounts
	User   User

	Pod       *Pod // nil for a service, and for a kube-apiserver that an installer makes
	Container yamlfile.Node
	Unit      *Unit

	Program string // its path, or the image's name for an entrypoint
	Wrapper string // the shell or launcher that starts it, if any
	// InScript says that its command line is part of a shell script.
	InScript bool
}

// Word is one argument.
type Word struct {
	Text string
	Pos  yamlfile.Pos
}

// unknown stands for text that is only filled in on the node. No real argument holds it.
const unknown = "\x00"

// Known reports whether the files give all of an argument or a variable.
func Known(text string) bool { return !strings.Contains(text, unknown) }

// WithUnknown returns an argument with the word "unknown" for each part that is not Known.
func WithUnknown(text string) string { return strings.ReplaceAll(text, unknown, "unknown") }

// User is who a process runs as. A user or group is a number or a name.
type User struct {
	Name   string
	Group  string
	Groups []string
	// GroupAssumed is set where a pod names a user and no group, which its image then chooses.
	GroupAssumed bool
	// Overrides and Chowns are set while it holds CAP_DAC_OVERRIDE and CAP_CHOWN.
	Overrides, Chowns bool
}

const rootID = "0"

var rootUser = User{Name: rootID, Group: rootID, Overrides: true, Chowns: true}

// IsRoot reports whether the user is uid 0.
func (u User) IsRoot() bool { return u.Name == rootID }

// Place is a path on the host, or in a volume of one pod.
type Place struct {
	Volume string // empty on the host
	Path   string
}

// OnHost reports whether the place is a path on the host.
func (p Place) OnHost() bool { return p.Volume == "" }

func (p Place) String() string {
	if p.OnHost() {
		return "the host's " + p.Path
	}
	return p.Path + " of " + p.Volume
}

// Canonical returns the form in which two places can be compared. On the host
// /var/run is a link to /run.
func (p Place) Canonical() Place {
	if rest, ok := Below("/var/run", p.Path); ok && p.OnHost() {
		p.Path = path.Join("/run", rest)
	}
	return p
}

// Below returns the part of a path below a folder, and whether the path is the
// folder or lies in it.
func Below(dir, file string) (string, bool) {
	dir, file = strings.TrimSuffix(path.Clean(dir), "/"), path.Clean(file)
	rest, ok := strings.CutPrefix(file, dir)
	return rest, ok && (rest == "" || rest[0] == '/')
}

// Mount shows a process a place at a path.
type Mount struct {
	Pos      yamlfile.Pos
	Path     string
	Source   Place
	ReadOnly bool
	Type     string        // of a hostPath
	Volume   yamlfile.Node // in a pod
}

// Mounts is all that a process sees from outside its image.
type Mounts []Mount

var wholeHost = Mounts{{Path: "/", Source: Place{Path: "/"}}}

func sameOnHost(dirs ...string) Mounts {
	var mounts Mounts
	for _, dir := range dirs {
		mounts = append(mounts, Mount{Path: dir, Source: Place{Path: dir}})
	}
	return mounts
}

// Resolve follows a path of the process through its innermost mount.
func (ms Mounts) Resolve(file string) (place Place, through Mount, ok bool) {
	for _, m := range ms {
		if rest, below := Below(m.Path, file); below && len(m.Path) >= len(through.Path) {
			place, through, ok = Place{m.Source.Volume, path.Join(m.Source.Path, rest)}, m, true
		}
	}
	return place, through, ok
}

// Locate returns the path at which the process sees a place.
func (ms Mounts) Locate(place Place) (string, bool) {
	place = place.Canonical()
	for _, m := range ms {
		rest, below := Below(m.Source.Canonical().Path, place.Path)
		if !below || m.Source.Volume != place.Volume {
			continue
		}
		file := path.Join(m.Path, rest)
		if seen, _, _ := ms.Resolve(file); seen.Canonical() == place { // no other mount covers it
			return file, true
		}
	}
	return "", false
}

// Flags returns every value of a flag, written with one dash or two, with = or a
// space, and with underscores in its name, which kube-apiserver reads as dashes.
func (p *Process) Flags(name string) []Word {
	var values []Word
	for i, word := range p.Argv {
		flag, value, joined := splitFlag(word.Text)
		if FlagName(flag) != FlagName(name) {
			continue
		}
		if !joined && i+1 < len(p.Argv) && !strings.HasPrefix(p.Argv[i+1].Text, "-") {
			value = p.Argv[i+1].Text
		}
		values = append(values, Word{value, word.Pos})
	}
	return values
}

// Flag returns the last value of a flag. Without one, the position is the process's.
func (p *Process) Flag(name string) (Word, bool) {
	values := p.Flags(name)
	if len(values) == 0 {
		return Word{Pos: p.Pos}, false
	}
	return values[len(values)-1], true
}

// List returns the elements of a comma-separated flag that may be repeated.
func (p *Process) List(name string) []string {
	var elements []string
	for _, value := range p.Flags(name) {
		for element := range strings.SplitSeq(value.Text, ",") {
			elements = append(elements, strings.TrimSpace(element))
		}
	}
	return elements
}

// FlagPos returns where a flag is given: of several, the one that holds text.
func (p *Process) FlagPos(name, text string) yamlfile.Pos {
	for _, value := range p.Flags(name) {
		if strings.Contains(value.Text, text) {
			return value.Pos
		}
	}
	last, _ := p.Flag(name)
	return last.Pos
}

// FlagName returns a flag's name as kube-apiserver reads it.
func FlagName(spelt string) string { return strings.ReplaceAll(spelt, "_", "-") }

func splitFlag(arg string) (name, value string, joined bool) {
	if !strings.HasPrefix(arg, "-") {
		return "", "", false
	}
	arg = strings.TrimLeft(arg, "-")
	if i := strings.IndexAny(arg, "= "); i >= 0 {
		return arg[:i], arg[i+1:], true
	}
	return arg, "", false
}
