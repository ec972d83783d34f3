package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	libraryError  = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	looksLikeJSON = regexp.MustCompile(`^\s*\{\s*"`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced$`)
)

// pastes are what copying leaves in a file, and the eye misses.
var pastes = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile("(?m)^```"), "a Markdown code fence"},
	{regexp.MustCompile(`(?m)^ *\t`), "a tab in the indentation"},
	{regexp.MustCompile("\u00a0"), "a no-break space"},
	{regexp.MustCompile(`(?m)^ *//`), "a comment that starts with //"},
}

// NotText returns an error if what Plain returned is not text, and otherwise nil.
func NotText(file string, data []byte) *Error { return notText(origin{file: file}, data) }

func notText(at origin, data []byte) *Error {
	for i := 0; i < len(data); {
		r, size := utf8.DecodeRune(data[i:])
		if r == utf8.RuneError && size == 1 || unicode.IsControl(r) && r != '\n' && r != '\t' {
			cause := "a character that is not UTF-8 text"
			if bytes.ContainsRune(data, 0) {
				cause = "it has NUL bytes, as UTF-32 does, or UTF-16 without a byte order mark"
			}
			return &Error{Pos: at.pos(lineAt(data, i)), Cause: "not valid text: " + cause + "; save the file as UTF-8"}
		}
		i += size
	}
	return nil
}

// syntaxError finds the line and the cause. The YAML library's errors have no
// type or fields, so their text is all there is to go by.
func syntaxError(at origin, data []byte, err error) *Error {
	if broken := notText(at, data); broken != nil {
		return broken
	}
	match := libraryError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1]) // 0 when the library names none
	cause := match[2]
	switch anchor := unknownAnchor.FindStringSubmatch(cause); {
	case strings.Contains(cause, "exceeded max depth"):
		return tooDeep(at.pos(max(line, 1)))
	case anchor != nil:
		cause = "a value starts with * but names no anchor"
		line = lineAt(data, bytes.Index(data, []byte("*"+anchor[1])))
	case looksLikeJSON.Match(data):
		cause = "a comma, quote or bracket is missing, or a comma or comment is too many"
		if bad, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
			line = lineAt(data, int(bad.Offset)-1)
		}
		return &Error{Pos: at.pos(max(line, 1)), Cause: "not valid JSON: " + cause}
	default:
		line = firstBadLine(data, max(line, 1), err)
		for _, paste := range pastes {
			// The parser may stumble a line or two after it.
			if found := paste.pattern.FindIndex(data); found != nil && abs(lineAt(data, found[0])-line) <= 2 {
				line, cause = lineAt(data, found[0]), paste.cause
				break
			}
		}
	}
	return &Error{Pos: at.pos(line), Cause: "not valid YAML: " + cause}
}

func abs(n int) int { return max(n, -n) }

func lineAt(data []byte, offset int) int {
	return 1 + bytes.Count(data[:max(offset, 0)], []byte("\n"))
}

// firstBadLine finds the first line with which the text fails as the whole does.
// The library names the start of the enclosing block, which may be far above it.
func firstBadLine(data []byte, from int, want error) int {
	const worthSearching = 256 << 10
	if len(data) > worthSearching {
		return from
	}
	lines := bytes.SplitAfter(data, []byte("\n"))
	low, high := min(from, len(lines)), len(lines)
	for low < high {
		middle := (low + high) / 2
		if _, err := decodeYAML(bytes.Join(lines[:middle], nil)); err != nil && err.Error() == want.Error() {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low
}
