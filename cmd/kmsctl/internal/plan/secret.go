package plan

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// A secret is a local key, a credential or a proxy's login in a node's file.
type secret struct {
	// position says where it stands, by names that a plan does not change.
	position string
	// resources are those of the rule that a local key is in.
	resources []string
	value     string
}

var (
	secretVariable = regexp.MustCompile(`(?i)secret|token$|passw|access.?key`)
	pathVariable   = regexp.MustCompile(`(?i)(file|dir|path)$`)
	secretField    = regexp.MustCompile(`(?i)(secret|token|passw(or)?d)$`)
	awsSecretKey   = regexp.MustCompile(`^[A-Za-z0-9+][A-Za-z0-9/+]{39}$`)

	// In each of these the second group is the login. A proxy needs no scheme.
	proxyLogin = regexp.MustCompile(`(?s)^(\w+://)?(.+)@`)
	urlLogin   = regexp.MustCompile(`(://)([^\s/:@]*:\S*)@`)

	// assignment is NAME=VALUE in a unit, an environment file or a script, with
	// quotes around all of it, around the value, or around neither. Alone on its
	// line it may have spaces around the sign.
	assignment = regexp.MustCompile(strings.NewReplacer("NAME", `([A-Z_][A-Z0-9_]*|[a-z]+_proxy|aws_[a-z_]+)`, "START", `(?:^|\s|Environment=|--env=)`).Replace(
		`START"NAME=((?:[^"\\\n]|\\.)*)"|START'NAME=([^'\n]*)'|START` + `NAME=(?:"((?:[^"\\\n]|\\.)*)"|'([^'\n]*)'|(\S+))|` +
			`^\s*NAME\s*=\s*["']?([^\s"']+)["']?\s*$`))
	// keyField is a local key in text that does not parse, or that a script writes.
	keyField = regexp.MustCompile(`(\bsecret["']?\s*:\s*["']?)([A-Za-z0-9+/]{22,}=*|` + Placeholder + `)`)
)

// maxEmbedding is how deep files may lie within files, as a pod does within a kops Cluster.
const maxEmbedding = 2

// A scanner passes each secret of a file to replace, and puts the result in its place.
type scanner struct {
	replace func(secret) string
	depth   int
	// seen counts the secrets at each position of each rule.
	seen map[string]int
}

// replaceSecrets returns a file's text with its secrets replaced. It keeps the
// layout unless one of them changes.
func replaceSecrets(data []byte, replace func(secret) string) string {
	return scanner{replace: replace, seen: map[string]int{}}.file(secret{}, plain(data))
}

func secretsOf(data []byte) (found []secret) {
	replaceSecrets(data, func(s secret) string {
		found = append(found, s)
		return s.value
	})
	return found
}

func (s secret) within(name string) secret {
	s.position += "/" + name
	return s
}

func (sc scanner) found(at secret, value string) string {
	if value == "" {
		return value
	}
	key := fmt.Sprint(at.resources, at.position)
	if sc.seen[key]++; sc.seen[key] > 1 {
		at = at.within(fmt.Sprint(sc.seen[key]))
	}
	at.value = value
	return sc.replace(at)
}

func (sc scanner) file(at secret, text string) string {
	docs := documents([]byte(text))
	if docs == nil {
		return sc.text(at, text)
	}
	var drafts []yamlfile.Draft
	changed := false
	for _, doc := range docs {
		draft := doc.Draft()
		changed, drafts = sc.mapping(at, draft) || changed, append(drafts, draft)
	}
	if changed {
		text, _ = yamlfile.Marshal(drafts...) // what was parsed can be written
	}
	return text
}

// mapping reports whether it has changed anything.
func (sc scanner) mapping(at secret, d yamlfile.Draft) (changed bool) {
	holdsFiles := strings.HasSuffix(at.position, "/data") || strings.HasSuffix(at.position, "/stringData")
	isVariable := strings.Contains(at.position, "/env/")
	name := d.Read().Get("name").Text()
	if d.Read().Has("providers") {
		at.resources = d.Read().Get("resources").Texts()
	}
	set := func(scalar yamlfile.Draft, text string) {
		if text != scalar.Read().Text() {
			scalar.SetText(text)
			changed = true
		}
	}
	for _, field := range d.Read().Fields() {
		here, text := at.within(field.Name), field.Value.Text()
		switch {
		case field.Value.IsMap():
			changed = sc.mapping(here, d.At(field.Name)) || changed
		case field.Value.IsList():
			for _, item := range d.Items(field.Name) {
				if item.Read().IsMap() {
					changed = sc.mapping(here.within(item.Read().Get("name").Text()), item) || changed
				} else {
					set(item, sc.text(here, item.Read().Text()))
				}
			}
		case !field.Value.IsText():
		case field.Name == "value" && isVariable:
			set(d.At(field.Name), sc.variable(at, name, text))
		case secretField.MatchString(field.Name):
			set(d.At(field.Name), sc.found(here, text))
		case (field.Name == "content" || holdsFiles) && sc.depth < maxEmbedding:
			set(d.At(field.Name), sc.embedded(here, text))
		default:
			set(d.At(field.Name), sc.text(here, text))
		}
	}
	return changed
}

// embedded scans a file within an installer's document, which may be in base64.
func (sc scanner) embedded(at secret, text string) string {
	sc.depth++
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(text), "="))
	if err != nil {
		return sc.file(at, text)
	}
	if replaced := sc.file(at, string(decoded)); replaced != string(decoded) {
		return base64.StdEncoding.EncodeToString([]byte(replaced))
	}
	return text
}

// text scans each line of a unit, an environment file or a script. A comment
// that may hold a secret counts as one.
func (sc scanner) text(at secret, text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		switch parts := commentedLine.FindStringSubmatch(line); {
		case parts == nil:
			lines[i] = sc.assignments(at, sc.keyFields(at, line))
		case parts[2] == Placeholder || mayHoldSecret(line):
			lines[i] = parts[1] + sc.found(at.within("#"), parts[2])
		}
	}
	return strings.Join(lines, "\n")
}

// keyFields scans the local keys in a line.
func (sc scanner) keyFields(at secret, line string) string {
	return keyField.ReplaceAllStringFunc(line, func(match string) string {
		groups := keyField.FindStringSubmatch(match)
		return groups[1] + sc.found(at.within("secret"), groups[2])
	})
}

// assignments scans the variables that a line assigns, and the URLs between them.
func (sc scanner) assignments(at secret, text string) string {
	var result strings.Builder
	done := 0
	for _, match := range assignment.FindAllStringSubmatchIndex(text, -1) {
		// Of each alternative's groups, the first is the name and the second the value.
		groups := slices.DeleteFunc(match[2:], func(offset int) bool { return offset < 0 })
		name, from, to := text[groups[0]:groups[1]], groups[2], groups[3]
		result.WriteString(sc.login(at, urlLogin, text[done:from]))
		result.WriteString(sc.variable(at.within(name), name, text[from:to]))
		done = to
	}
	return result.String() + sc.login(at, urlLogin, text[done:])
}

func (sc scanner) variable(at secret, name, value string) string {
	switch {
	case strings.HasSuffix(strings.ToLower(name), "_proxy"):
		return sc.login(at, proxyLogin, value)
	case secretVariable.MatchString(name) && !pathVariable.MatchString(name), awsSecretKey.MatchString(value), value == Placeholder:
		return sc.found(at, value)
	}
	return sc.assignments(at, value) // quotes may hold a whole command
}

// login scans the logins that a pattern finds, and those that are replaced already.
func (sc scanner) login(at secret, pattern *regexp.Regexp, text string) string {
	if strings.Contains(text, Placeholder+"@") {
		pattern = replacedLogin
	}
	return pattern.ReplaceAllStringFunc(text, func(match string) string {
		groups := pattern.FindStringSubmatch(match)
		return groups[1] + sc.found(at, groups[2]) + "@"
	})
}

var replacedLogin = regexp.MustCompile(`()(` + Placeholder + `)@`)
