package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// decodeJSON reads a stream of JSON objects, if data is one. The YAML parser
// would refuse some of their escapes, and every object after the first.
func decodeJSON(data []byte) ([]*yaml.Node, bool) {
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		return nil, false
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	open := []*yaml.Node{{}}
	line, offset := 1, int64(0)
	for len(open) <= MaxDepth+1 {
		token, err := decoder.Token()
		if err != nil {
			return open[0].Content, errors.Is(err, io.EOF) && len(open) == 1
		}
		line += bytes.Count(data[offset:decoder.InputOffset()], []byte("\n"))
		offset = decoder.InputOffset()

		node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: line}
		switch value := token.(type) {
		case string:
			node.Tag, node.Value, node.Style = "!!str", value, yaml.DoubleQuotedStyle
		case json.Number:
			node.Tag, node.Value = "!!float", value.String()
		case bool:
			node.Tag, node.Value = "!!bool", strconv.FormatBool(value)
		case json.Delim:
			switch value {
			case '{':
				node.Kind, node.Tag = yaml.MappingNode, "!!map"
			case '[':
				node.Kind, node.Tag = yaml.SequenceNode, "!!seq"
			default:
				open = open[:len(open)-1]
				continue
			}
		}
		parent := open[len(open)-1]
		parent.Content = append(parent.Content, node)
		if node.Kind != yaml.ScalarNode {
			open = append(open, node)
		}
	}
	// What was read so far is already too deep, which the caller finds.
	return open[0].Content, true
}
