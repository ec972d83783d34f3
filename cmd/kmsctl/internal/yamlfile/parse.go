package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits of one file.
const (
	MaxSize   = 4 << 20   // bytes, also after decompression
	MaxDepth  = 100       // levels of nesting
	MaxValues = 1_000_000 // values, with aliases expanded
)

// Error is a file that cannot be read. It never quotes the file, which may hold keys.
type Error struct {
	Pos   Pos
	Cause string
	Limit bool // the file is past a limit, and may be well formed
}

func (e *Error) Error() string { return e.Pos.String() + ": " + e.Cause }

// TooLarge returns the error for a file past MaxSize.
func TooLarge(pos Pos) *Error {
	return &Error{pos, fmt.Sprintf("larger than the limit of %d MiB", MaxSize>>20), true}
}

func tooDeep(pos Pos) *Error {
	return &Error{pos, fmt.Sprintf("nested deeper than the limit of %d levels", MaxDepth), true}
}

// Plain returns text as UTF-8 with Unix line ends and no byte-order mark.
func Plain(data []byte) []byte {
	if text, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data); err == nil {
		data = text
	}
	// Joining files leaves a mark at the start of each.
	data = bytes.ReplaceAll(data, []byte("\n\ufeff"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
}

// Parse returns the documents of a file that are not empty. An error is an *Error.
func Parse(file string, data []byte) ([]Node, error) {
	return parse(origin{file: file}, data)
}

// ParseEmbedded is Parse for a file that n holds: its text, or what that decodes to.
func (n Node) ParseEmbedded(data []byte) ([]Node, error) {
	at := origin{n.origin.file, n.Pos().Line, true}
	if n.isScalar() && n.raw.Style&yaml.LiteralStyle != 0 && !n.origin.pinned && n.raw.Value == string(data) {
		at = origin{n.origin.file, n.origin.offset + n.raw.Line, false}
	}
	return parse(at, data)
}

func parse(at origin, data []byte) ([]Node, error) {
	if len(data) > MaxSize {
		return nil, TooLarge(at.pos(0))
	}
	data = Plain(data)
	roots, ok := decodeJSON(data)
	if !ok {
		var err error
		if roots, err = decodeYAML(data); err != nil {
			return nil, syntaxError(at, data, err)
		}
	}
	var docs []Node
	budget := MaxValues
	for _, root := range roots {
		if err := measure(at, root, 1, &budget); err != nil {
			return nil, err
		}
		if doc := (Node{origin: at}).child(root, root.Line); doc.Exists() {
			docs = append(docs, doc)
		}
	}
	return docs, nil
}

func decodeYAML(data []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, doc.Content...)
	}
}

// measure walks the document with its aliases expanded, so that no later walk
// can be longer or deeper than the limits. An alias of itself is too deep.
func measure(at origin, n *yaml.Node, depth int, budget *int) error {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if depth > MaxDepth {
		return tooDeep(at.pos(n.Line))
	}
	if *budget--; *budget < 0 {
		return &Error{at.pos(n.Line), fmt.Sprintf("more than the limit of %d values once aliases are expanded", MaxValues), true}
	}
	for _, child := range n.Content {
		if err := measure(at, child, depth+1, budget); err != nil {
			return err
		}
	}
	return nil
}

var (
	libraryError  = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	looksLikeJSON = regexp.MustCompile(`^\s*\{\s*"`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced$`)
)

func syntaxError(at origin, data []byte, err error) *Error {
	match := libraryError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1]) // 0 when the library names none
	cause := match[2]
	switch anchor := unknownAnchor.FindStringSubmatch(cause); {
	case strings.Contains(cause, "exceeded max depth"):
		return tooDeep(at.pos(max(line, 1)))
	case anchor != nil:
		cause = "a value starts with * but names no anchor"
		line = lineAt(data, bytes.Index(data, []byte("*"+anchor[1])))
	case strings.Contains(cause, "UTF-8"), strings.Contains(cause, "control characters"), strings.Contains(cause, "Unicode"):
		cause = "a character that is not UTF-8 text"
		line = lineAt(data, bytes.IndexFunc(data, func(r rune) bool {
			return r == utf8.RuneError || r < ' ' && r != '\n' && r != '\t' || 0x7f <= r && r < 0xa0
		}))
	case looksLikeJSON.Match(data):
		cause = "a comma, quote or bracket is missing or out of place"
		if bad, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
			line = lineAt(data, int(bad.Offset)-1)
		}
		return &Error{Pos: at.pos(max(line, 1)), Cause: "not valid JSON: " + cause}
	default:
		line = firstBadLine(data, max(line, 1), err)
	}
	return &Error{Pos: at.pos(line), Cause: "not valid YAML: " + cause}
}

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
