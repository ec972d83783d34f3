package yamlfile

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// SetText makes the value a string, and keeps its comments and quotes.
func (d Draft) SetText(text string) {
	value := Text(text).WithCommentsOf(d)
	if quotes := d.raw.Style & (yaml.SingleQuotedStyle | yaml.DoubleQuotedStyle); quotes != 0 {
		value.raw.Style = quotes
	}
	d.Replace(value)
}

// WithCommentsOf adds the comments of other values to this one's.
func (d Draft) WithCommentsOf(others ...Draft) Draft {
	join := func(own *string, separator, other string) {
		*own = strings.Trim(*own+separator+other, separator)
	}
	for _, other := range others {
		join(&d.raw.HeadComment, "\n", other.raw.HeadComment)
		join(&d.raw.LineComment, " ", other.raw.LineComment)
		join(&d.raw.FootComment, "\n", other.raw.FootComment)
	}
	return d
}
