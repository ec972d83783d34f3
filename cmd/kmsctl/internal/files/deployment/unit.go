package deployment

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// UnitDirs are the folders of systemd's units; of two with one name the first counts.
var UnitDirs = []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

// Unit is the [Service] section of a systemd unit.
type Unit struct {
	settings map[string][]Word
	// EnvironmentUnknown is set when an EnvironmentFile could not be read.
	EnvironmentUnknown bool
}

func (u *Unit) last(name string) (Word, bool) {
	values := u.settings[name]
	if len(values) == 0 {
		return Word{}, false
	}
	return values[len(values)-1], true
}

// Settings returns the values of each setting as they are written, with drop-ins
// applied. A setting that was emptied has none.
func (u *Unit) Settings() map[string][]string {
	settings := map[string][]string{}
	for name, values := range u.settings {
		settings[name] = nil
		for _, value := range values {
			settings[name] = append(settings[name], value.Text)
		}
	}
	return settings
}

// EnvironmentFiles returns the paths of the files that its variables come from.
func (u *Unit) EnvironmentFiles() []string {
	var files []string
	for _, file := range u.settings["EnvironmentFile"] {
		files = append(files, strings.TrimPrefix(file.Text, "-"))
	}
	return files
}

// BindMount reports whether the unit mounts something at a path, and where it says so.
func (u *Unit) BindMount(file string) (yamlfile.Pos, bool) {
	for _, value := range slices.Concat(u.settings["BindPaths"], u.settings["BindReadOnlyPaths"]) {
		for _, bind := range splitUnitWords(value.Text) {
			// SOURCE, or SOURCE:TARGET with options after it.
			if fields := strings.Split(strings.TrimPrefix(bind, "-"), ":"); fields[min(1, len(fields)-1)] == file {
				return value.Pos, true
			}
		}
	}
	return yamlfile.Pos{}, false
}

// Notifies reports whether systemd waits for the program to say that it is ready.
func (u *Unit) Notifies() bool {
	kind, _ := u.last("Type")
	return kind.Text == "notify"
}

func (u *Unit) words(name string) []string {
	var words []string
	for _, value := range u.settings[name] {
		words = append(words, splitUnitWords(value.Text)...)
	}
	return words
}

// add reads a unit or a drop-in. With a position, the text is embedded there.
func (u *Unit) add(at yamlfile.Pos, data []byte) {
	var section string
	var pending strings.Builder
	start := at
	for i, line := range strings.Split(string(yamlfile.Plain(data)), "\n") {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
			continue
		}
		if pending.Len() == 0 && at.Line == 0 {
			start.Line = i + 1
		}
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			pending.WriteString(line[:len(line)-1] + " ")
			continue
		}
		line = pending.String() + line
		pending.Reset()
		name, value, assigns := strings.Cut(line, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		switch {
		case strings.HasPrefix(line, "["):
			section = line
		case section != "[Service]" || !assigns:
		case value == "": // empties the list
			u.settings[name] = []Word{}
		default:
			u.settings[name] = append(u.settings[name], Word{value, start})
		}
	}
}

func (l *loader) readUnit(at yamlfile.Pos, data []byte, source Source, into *parts) {
	unit := &Unit{settings: map[string][]Word{}}
	unit.add(at, data)
	l.addDropIns(unit, path.Base(source.Path))
	start, _ := unit.last("ExecStart")
	process := &Process{Pos: start.Pos, Env: l.unitEnvironment(unit), Mounts: wholeHost, Unit: unit, User: unit.user()}
	size := 0
	for _, word := range splitUnitWords(strings.TrimLeft(start.Text, "-+!:")) {
		for _, text := range unit.expand(word, process.Env) {
			if size += len(text); size > maxWord {
				return
			}
			process.Argv = append(process.Argv, Word{text, start.Pos})
		}
	}
	switch {
	case process.runs("", isAPIServer):
		into.nodes = append(into.nodes, &Node{APIServer: &APIServer{Process: process}, Source: source})
	case process.runs("", isPlugin):
		into.plugins = append(into.plugins, l.newPlugin(process, source))
	}
}

func (l *loader) addDropIns(unit *Unit, name string) {
	host := l.options.Host
	if host == nil {
		return
	}
	files := map[string]string{}
	for _, dir := range slices.Backward(UnitDirs) {
		for _, file := range host.Names(path.Join(dir, name+".d")) {
			files[file] = path.Join(dir, name+".d", file)
		}
	}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		if data, err := host.ReadFile(files[file]); err == nil && path.Ext(file) == ".conf" {
			unit.add(yamlfile.Pos{File: host.Name(files[file])}, data)
		}
	}
}

func (l *loader) unitEnvironment(unit *Unit) map[string]string {
	env := map[string]string{}
	for _, word := range unit.words("Environment") {
		name, value, _ := strings.Cut(word, "=")
		env[name] = strings.ReplaceAll(value, "%%", "%")
	}
	for _, file := range unit.EnvironmentFiles() {
		if l.options.Host == nil {
			unit.EnvironmentUnknown = true
			break
		}
		data, err := l.options.Host.ReadFile(file)
		unit.EnvironmentUnknown = unit.EnvironmentUnknown || err != nil && !errors.Is(err, fs.ErrNotExist)
		for line := range strings.SplitSeq(strings.ReplaceAll(string(yamlfile.Plain(data)), "\\\n", ""), "\n") {
			if line = strings.TrimSpace(line); assigning.MatchString(line) {
				name, value, _ := strings.Cut(line, "=")
				if strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'") {
					value = strings.Join(splitUnitWords(value), " ")
				}
				env[name] = value
			}
		}
	}
	return env
}

func (u *Unit) user() User {
	name, _ := u.last("User")
	group, _ := u.last("Group")
	user := User{Name: name.Text, Groups: u.words("SupplementaryGroups")}
	if user.Name == "" || user.Name == "root" {
		user.Name = rootID
	}
	user.Group = cmp.Or(group.Text, user.Name)
	bounding, bounded := u.settings["CapabilityBoundingSet"]
	holds := func(capability string) bool {
		inverted := len(bounding) > 0 && strings.HasPrefix(bounding[0].Text, "~")
		listed := slices.ContainsFunc(bounding, func(w Word) bool { return strings.Contains(w.Text, capability) })
		return slices.Contains(u.words("AmbientCapabilities"), capability) || user.IsRoot() && (!bounded || listed != inverted)
	}
	user.Overrides, user.Chowns = holds("CAP_DAC_OVERRIDE"), holds("CAP_CHOWN")
	return user
}

var (
	unitVariable = regexp.MustCompile(`[$][$]|[$][{]\w+[}]|%.`)
	unitSplat    = regexp.MustCompile(`^[$]\w+$`)
)

// expand fills in a word of ExecStart as systemd does.
func (u *Unit) expand(word string, env map[string]string) []string {
	lookup := func(name string) string {
		if u.EnvironmentUnknown { // a file overrides Environment=
			return unknown
		}
		return env[name]
	}
	if unitSplat.MatchString(word) {
		return splitUnitWords(lookup(word[1:]))
	}
	size := 0
	return []string{unitVariable.ReplaceAllStringFunc(word, func(match string) string {
		switch {
		case match == "$$", match == "%%":
			return match[:1]
		case match == "%t":
			return "/run"
		case match[0] == '%', size > maxWord:
			return unknown
		}
		value := lookup(match[2 : len(match)-1])
		size += len(value)
		return value
	})}
}

// splitUnitWords splits at blanks outside quotes, and reads C escapes.
func splitUnitWords(text string) []string {
	var words []string
	var word []byte
	var quote byte
	for text != "" {
		c, rest := text[0], text[1:]
		switch {
		case c == '\\' && rest != "":
			if r, wide, tail, err := strconv.UnquoteChar(text, 0); err != nil {
				word, rest = append(word, strings.Replace(rest[:1], "s", " ", 1)...), rest[1:]
			} else if rest = tail; wide {
				word = append(word, string(r)...)
			} else {
				word = append(word, byte(r))
			}
		case quote == 0 && (c == '"' || c == '\''):
			if quote = c; word == nil {
				word = []byte{} // quotes make a word, even an empty one
			}
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0 || c != ' ' && c != '\t':
			word = append(word, c)
		case word != nil:
			words, word = append(words, string(word)), nil
		}
		text = rest
	}
	if word != nil {
		words = append(words, string(word))
	}
	return words
}
