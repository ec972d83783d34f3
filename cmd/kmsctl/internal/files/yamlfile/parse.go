package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

// The limits of one file.
const (
	MaxSize     = 4 << 20   // bytes, also after decompression
	MaxExpanded = 16 << 20  // bytes, with aliases expanded
	MaxDepth    = 100       // levels of nesting
	MaxValues   = 1_000_000 // values, with aliases expanded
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
	// Joining files leaves a mark at the start of each.
	return []byte(usertext.UnixLines(strings.ReplaceAll(usertext.Decode(data), "\n\ufeff", "\n")))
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
	budget, size := MaxValues, 0
	for _, root := range roots {
		if err := checkLimits(at, root, 1, &budget); err != nil {
			return nil, err
		}
		doc := (Node{origin: at}).child(root, root.Line)
		if size += doc.ExpandedSize(); size > MaxExpanded {
			return nil, &Error{doc.Pos(), fmt.Sprintf("larger than the limit of %d MiB once aliases are expanded", MaxExpanded>>20), true}
		}
		if doc.Exists() {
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

// checkLimits walks the document with its aliases expanded, so that no later walk
// can be longer or deeper than the limits. An alias of itself is too deep.
func checkLimits(at origin, n *yaml.Node, depth int, budget *int) error {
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
		if err := checkLimits(at, child, depth+1, budget); err != nil {
			return err
		}
	}
	return nil
}
