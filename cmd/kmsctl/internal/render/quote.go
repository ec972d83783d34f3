package render

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"mvdan.cc/sh/v3/syntax"
)

// Each function here keeps a value literal for one reader. YAML and JSON come
// out as printable ASCII, which can in turn be embedded safely.

var (
	// No boolean, number, date or null has a slash or an equals sign.
	plainYAML = regexp.MustCompile(`^(--|/|[a-z])[\w./:=@+-]*\w$`)
	plainWord = regexp.MustCompile(`^[\w./:=,@+-]+$`)
)

// yamlScalar quotes s unless every YAML version reads it as that string. Go's
// escapes are a subset of YAML's, given valid UTF-8.
func yamlScalar(s string) string {
	if plainYAML.MatchString(s) && strings.ContainsAny(s, "/=") {
		return s
	}
	return strconv.QuoteToASCII(s)
}

// hclString quotes s for Terraform, where $ and % can start a template.
func hclString(s string) string {
	var quoted strings.Builder
	for _, r := range s {
		if r < ' ' || r > '~' || strings.ContainsRune(`"\$%`, r) {
			fmt.Fprintf(&quoted, `\U%08x`, r)
		} else {
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}

// kubeletArg keeps the kubelet from expanding $(VAR), or turning $$ into $.
func kubeletArg(s string) string { return strings.ReplaceAll(s, "$", "$$") }

// systemdWord quotes one word of a unit's setting, where % starts a specifier.
// Only commands understand its backslashes, so a path must not need any.
func systemdWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	var quoted strings.Builder
	for _, r := range s {
		switch {
		case r == '%':
			quoted.WriteString("%%")
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case unicode.IsPrint(r):
			quoted.WriteRune(r)
		default:
			for _, b := range []byte(string(r)) {
				fmt.Fprintf(&quoted, `\x%02x`, b)
			}
		}
	}
	return `"` + quoted.String() + `"`
}

// systemdArg quotes an argument of a command, where $ starts a variable too.
func systemdArg(s string) string { return systemdWord(strings.ReplaceAll(s, "$", "$$")) }

func shellWord(s string) (string, error) { return syntax.Quote(s, syntax.LangPOSIX) }

// iamLiteral keeps IAM from reading ${ as the start of a policy variable.
func iamLiteral(s string) string { return strings.ReplaceAll(s, "${", "${$}{") }

// maxClusterAPIContent is Cluster API's limit on the content of a file.
const maxClusterAPIContent = 10240

// expandable matches what cloud-init's Jinja or clusterctl's variables act on.
var expandable = regexp.MustCompile(`\{[{%#]|\$`)

type cloudInitContent struct {
	Text   string
	Base64 bool
}

// cloudInit returns a file's content in a form that reaches the node unchanged.
func cloudInit(text string) cloudInitContent {
	if expandable.MatchString(text) {
		return cloudInitContent{base64.StdEncoding.EncodeToString([]byte(text)), true}
	}
	return cloudInitContent{Text: text}
}

// PrefixLines prefixes each line, and drops the final line end.
func PrefixLines(prefix, text string) string {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = prefix + line
		if line == "" {
			lines[i] = strings.TrimRight(prefix, " ")
		}
	}
	return strings.Join(lines, "\n")
}
