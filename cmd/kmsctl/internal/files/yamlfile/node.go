// Package yamlfile reads YAML and JSON as Kubernetes does, and remembers the
// line of every value, also in a file that is embedded in another.
package yamlfile

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Pos is a line of a file. Line 0 means the whole file.
type Pos struct {
	File string
	Line int
}

func (p Pos) String() string {
	if p.Line == 0 {
		return p.File
	}
	return p.File + ":" + strconv.Itoa(p.Line)
}

// origin maps the lines of a text to those of the file that holds it.
type origin struct {
	file   string
	offset int
	pinned bool // the text was encoded or folded, so all of it is at offset
}

func (o origin) pos(line int) Pos {
	if o.pinned {
		return Pos{o.file, o.offset}
	}
	return Pos{o.file, o.offset + line}
}

// Node is a value in a document, with aliases and merge keys resolved. Every
// method works on an absent Node, whose position is that of its nearest parent.
type Node struct {
	raw    *yaml.Node
	origin origin
	line   int
}

// Field is one entry of a mapping.
type Field struct {
	Name  string
	Value Node
}

func (n Node) child(raw *yaml.Node, line int) Node {
	if raw.Kind == yaml.AliasNode {
		raw = raw.Alias
	}
	return Node{raw, n.origin, line}
}

// Pos returns where the value, or the key that names it, stands.
func (n Node) Pos() Pos { return n.origin.pos(n.line) }

// Exists reports whether the value is there and not null.
func (n Node) Exists() bool { return n.raw != nil && n.raw.Tag != "!!null" }

// IsMap reports whether the value is a mapping.
func (n Node) IsMap() bool { return n.raw != nil && n.raw.Kind == yaml.MappingNode }

// IsList reports whether the value is a sequence.
func (n Node) IsList() bool { return n.raw != nil && n.raw.Kind == yaml.SequenceNode }

func (n Node) isScalar() bool { return n.Exists() && n.raw.Kind == yaml.ScalarNode }

// IsText reports whether Kubernetes reads the value as a string.
func (n Node) IsText() bool {
	_, isBool := n.boolean()
	return n.isScalar() && !isBool && n.raw.Tag != "!!int" && n.raw.Tag != "!!float"
}

// Get follows a path of keys. Of two equal keys the later counts.
func (n Node) Get(path ...string) Node {
	for _, name := range path {
		next := Node{origin: n.origin, line: n.line}
		n.eachField(func(f Field) {
			if f.Name == name {
				next = f.Value
			}
		})
		n = next
	}
	return n
}

// Has reports whether a mapping has the key, even with a null value.
func (n Node) Has(name string) bool { return n.Get(name).raw != nil }

// eachField visits merged entries before the mapping's own, so that the last
// visit of a name is the one that counts.
func (n Node) eachField(visit func(Field)) {
	if !n.IsMap() {
		return
	}
	for _, merging := range []bool{true, false} {
		for i := 0; i+1 < len(n.raw.Content); i += 2 {
			key := n.raw.Content[i]
			if (key.Tag == "!!merge") != merging {
				continue
			}
			value := n.child(n.raw.Content[i+1], key.Line)
			if !merging {
				visit(Field{n.child(key, 0).raw.Value, value})
				continue
			}
			value.eachField(visit)
			sources := value.Items()
			for j := len(sources) - 1; j >= 0; j-- {
				sources[j].eachField(visit)
			}
		}
	}
}

// Fields returns the entries of a mapping, each name once.
func (n Node) Fields() []Field {
	var fields []Field
	index := map[string]int{}
	n.eachField(func(f Field) {
		if i, seen := index[f.Name]; seen {
			fields[i] = f
			return
		}
		index[f.Name] = len(fields)
		fields = append(fields, f)
	})
	return fields
}

// Items returns the elements of a sequence.
func (n Node) Items() []Node {
	if !n.IsList() {
		return nil
	}
	items := make([]Node, len(n.raw.Content))
	for i, raw := range n.raw.Content {
		items[i] = n.child(raw, raw.Line)
	}
	return items
}

// Item returns one element of a sequence.
func (n Node) Item(i int) Node {
	if !n.IsList() || i >= len(n.raw.Content) {
		return Node{origin: n.origin, line: n.line}
	}
	return n.child(n.raw.Content[i], n.raw.Content[i].Line)
}

// ExpandedSize returns about how many bytes the value would take without aliases.
func (n Node) ExpandedSize() int {
	size := 1 + len(n.raw.Value)
	for _, raw := range n.raw.Content {
		size += n.child(raw, 0).ExpandedSize()
	}
	return size
}

// Find returns the first element of a sequence whose key has that value.
func (n Node) Find(key, value string) Node {
	for _, item := range n.Items() {
		if item.Get(key).Text() == value {
			return item
		}
	}
	return Node{origin: n.origin, line: n.line}
}

// Or returns n if it exists, and other if not.
func (n Node) Or(other Node) Node {
	if n.Exists() {
		return n
	}
	return other
}

// Text returns a scalar as it was written, and "" for anything else.
func (n Node) Text() string {
	if !n.isScalar() {
		return ""
	}
	return n.raw.Value
}

// Texts returns the Text of each element of a sequence.
func (n Node) Texts() []string {
	var texts []string
	for _, item := range n.Items() {
		texts = append(texts, item.Text())
	}
	return texts
}

// Int returns a scalar as a decimal number, and whether it is one.
func (n Node) Int() (int, bool) {
	i, err := strconv.Atoi(n.Text())
	return i, err == nil
}

// True reports whether the value is the boolean true.
func (n Node) True() bool {
	value, _ := n.boolean()
	return value
}

// boolean follows YAML 1.1, as Kubernetes does: a bare yes or on is true.
func (n Node) boolean() (value, ok bool) {
	if !n.isScalar() || n.raw.Style != 0 && n.raw.Tag != "!!bool" {
		return false, false
	}
	switch text := n.raw.Value; text {
	case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
		return true, true
	case "n", "N", "no", "No", "NO", "off", "Off", "OFF":
		return false, true
	default:
		return n.raw.Tag == "!!bool" && strings.EqualFold(text, "true"), n.raw.Tag == "!!bool"
	}
}
