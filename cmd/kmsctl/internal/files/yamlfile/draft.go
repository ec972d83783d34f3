package yamlfile

import (
	"bytes"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Draft is a copy of a value that can be changed and written out. It keeps the
// order of keys and the comments.
type Draft struct{ raw *yaml.Node }

// Draft copies the value with its aliases and merge keys resolved, so that a
// change shows in one place only.
func (n Node) Draft() Draft {
	if n.raw == nil {
		return Map()
	}
	raw := *n.raw
	raw.Anchor, raw.Content = "", nil
	for _, item := range n.Items() {
		raw.Content = append(raw.Content, item.Draft().raw)
	}
	keys := map[string]yaml.Node{}
	for i := 0; n.IsMap() && i < len(n.raw.Content); i += 2 {
		if key := n.raw.Content[i]; key.Kind == yaml.ScalarNode && key.Anchor == "" {
			keys[key.Value] = *key
		}
	}
	for _, field := range n.Fields() {
		key, own := keys[field.Name]
		if !own {
			key = *Text(field.Name).raw
		}
		raw.Content = append(raw.Content, &key, field.Value.Draft().raw)
	}
	return Draft{&raw}
}

// Text returns a string, which is quoted where it would read as something else.
func Text(text string) Draft {
	raw := &yaml.Node{}
	raw.SetString(text)
	if _, isBool := (Node{raw: raw}).boolean(); isBool {
		raw.Style = yaml.DoubleQuotedStyle
	}
	return Draft{raw}
}

// True returns the boolean true.
func True() Draft { return Draft{&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!bool", Value: "true"}} }

// Map returns a mapping of strings, from names and values in turn.
func Map(namesAndValues ...string) Draft {
	d := Draft{&yaml.Node{Kind: yaml.MappingNode, Tag: "!!map"}}
	for _, text := range namesAndValues {
		d.raw.Content = append(d.raw.Content, Text(text).raw)
	}
	return d
}

// List returns a sequence.
func List(items ...Draft) Draft {
	d := Draft{&yaml.Node{Kind: yaml.SequenceNode, Tag: "!!seq"}}
	for _, item := range items {
		d.raw.Content = append(d.raw.Content, item.raw)
	}
	return d
}

// Read returns the value as it is now.
func (d Draft) Read() Node { return Node{raw: d.raw} }

// At follows a path of keys, and makes each mapping that is missing.
func (d Draft) At(path ...string) Draft {
	for _, name := range path {
		if !d.Read().Get(name).Exists() {
			d.Set(name, Map())
		}
		d = Draft{d.Read().Get(name).raw}
	}
	return d
}

// Set gives a key of a mapping its value, and returns the mapping.
func (d Draft) Set(name string, value Draft) Draft {
	if old := d.Read().Get(name).raw; old != nil {
		*old = *value.raw
		return d
	}
	d.grow(Text(name).raw, value.raw)
	return d
}

// Delete removes a key of a mapping.
func (d Draft) Delete(name string) {
	for i := 0; d.Read().IsMap() && i < len(d.raw.Content); i += 2 {
		if d.raw.Content[i].Value == name {
			d.raw.Content = slices.Delete(d.raw.Content, i, i+2)
		}
	}
}

// Items returns the elements of the sequence under a key.
func (d Draft) Items(name string) []Draft {
	var items []Draft
	for _, item := range d.Read().Get(name).Items() {
		items = append(items, Draft{item.raw})
	}
	return items
}

// Append adds to the sequence under a key, and makes it if it is missing.
func (d Draft) Append(name string, item Draft) {
	if !d.Read().Get(name).IsList() {
		d.Set(name, List())
	}
	d.At(name).grow(item.raw)
}

// DeleteItems removes the elements of the sequence under a key that match.
func (d Draft) DeleteItems(name string, matches func(Node) bool) {
	if list := d.Read().Get(name); list.IsList() {
		list.raw.Content = slices.DeleteFunc(list.raw.Content, func(raw *yaml.Node) bool { return matches(Node{raw: raw}) })
	}
}

// Comment returns the comment that follows a value on its line.
func (n Node) Comment() string {
	if n.raw == nil {
		return ""
	}
	return strings.TrimSpace(strings.TrimPrefix(n.raw.LineComment, "#"))
}

// WithComment sets the comment that follows the value on its line.
func (d Draft) WithComment(text string) Draft {
	d.raw.LineComment = "# " + text
	return d
}

// Bare removes the comments and the flow style from all of the value.
func (d Draft) Bare() Draft {
	d.raw.HeadComment, d.raw.LineComment, d.raw.FootComment = "", "", ""
	d.raw.Style &^= yaml.FlowStyle
	for _, child := range d.raw.Content {
		Draft{child}.Bare()
	}
	return d
}

// Replace puts another value in this one's place.
func (d Draft) Replace(value Draft) { *d.raw = *value.raw }

func (d Draft) grow(content ...*yaml.Node) {
	if len(d.raw.Content) == 0 {
		d.raw.Style &^= yaml.FlowStyle // of {} or []
	}
	d.raw.Content = append(d.raw.Content, content...)
}

// Marshal writes documents as one YAML stream.
func Marshal(docs ...Draft) (string, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	for _, doc := range docs {
		if err := encoder.Encode(doc.raw); err != nil {
			return "", err
		}
	}
	err := encoder.Close()
	return text.String(), err
}
