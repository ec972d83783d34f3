package yamlfile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
)

// Flaw is a field that the reader of a document does not expect. It never
// quotes a value.
type Flaw struct {
	Pos        Pos
	Cause, Fix string
	WrongType  bool // every reader refuses it; the others a lenient one drops
}

// Flaws compares n with a Go type that has JSON tags. The path names n in messages.
func (n Node) Flaws(t reflect.Type, path string) []Flaw {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if !n.Exists() || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return nil
	}
	if want, fix := n.wants(t); want != "" {
		return []Flaw{{n.Pos(), path + " must be " + want, fix, true}}
	}
	var flaws []Flaw
	switch t.Kind() {
	case reflect.Struct:
		s := structOf(t)
		flaws = n.Unknown(path, s.names...)
		for _, f := range n.Fields() {
			if fieldType, known := s.types[f.Name]; known {
				flaws = append(flaws, f.Value.Flaws(fieldType, strings.TrimPrefix(path+"."+f.Name, "."))...)
			}
		}
	case reflect.Map:
		for _, f := range n.Fields() {
			flaws = append(flaws, f.Value.Flaws(t.Elem(), "each value of "+path)...)
		}
	case reflect.Slice:
		for i, item := range n.Items() {
			flaws = append(flaws, item.Flaws(t.Elem(), fmt.Sprintf("%s[%d]", path, i))...)
		}
	}
	return flaws
}

// wants says what n would have to be to fit t, or nothing if it fits.
func (n Node) wants(t reflect.Type) (want, fix string) {
	_, isBool := n.boolean()
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		if !n.IsMap() {
			return "a mapping", "write it as name: value lines, with a space after each colon and no leading dash"
		}
	case reflect.Slice:
		if !n.IsList() && t.Elem().Kind() != reflect.Uint8 {
			return "a list", `start each element with "- "`
		}
	case reflect.String:
		if !n.IsText() {
			return "a string", "put the value in quotes"
		}
	case reflect.Bool:
		if !isBool {
			return "true or false", "write true or false, without quotes"
		}
	case reflect.Int, reflect.Int32, reflect.Int64:
		if !n.isScalar() || n.IsText() || isBool {
			return "a number", "write the number without quotes"
		}
	}
	return "", ""
}

// fieldName matches what can only be a field's name. A missing space can turn
// "secret:KEY" into a name too.
var fieldName = regexp.MustCompile(`^[A-Za-z][A-Za-z_-]{0,29}$`)

// Unknown returns the keys of a mapping that are repeated, or not among known.
func (n Node) Unknown(path string, known ...string) []Flaw {
	return n.unknownFields(path, known, true)
}

// Misspelt is Unknown for a mapping with more fields than the caller knows: it
// returns only the keys that resemble a known one.
func (n Node) Misspelt(path string, known ...string) []Flaw {
	return n.unknownFields(path, known, false)
}

func (n Node) unknownFields(path string, known []string, closed bool) []Flaw {
	if !n.IsMap() {
		return nil
	}
	path = cmp.Or(path, "the document")
	var flaws []Flaw
	for _, f := range n.Fields() {
		if slices.Contains(known, f.Name) {
			continue
		}
		name := "a field"
		if fieldName.MatchString(f.Name) {
			name = fmt.Sprintf("the field %q", f.Name)
		}
		flaw := Flaw{Pos: f.Value.Pos(), Cause: fmt.Sprintf("%s has %s that is not known there", path, name)}
		if meant := Nearest(f.Name, known); meant != "" {
			flaw.Fix = "rename it to " + meant
		} else if closed {
			flaw.Fix = "correct its indentation, or remove it"
		} else {
			continue
		}
		flaws = append(flaws, flaw)
	}
	seen := map[string]bool{}
	for i := 0; i < len(n.raw.Content); i += 2 {
		key := n.raw.Content[i]
		if seen[key.Value] && slices.Contains(known, key.Value) {
			flaws = append(flaws, Flaw{
				Pos:   n.origin.pos(key.Line),
				Cause: fmt.Sprintf("%s has the field %q twice, and the second replaces the first", path, key.Value),
				Fix:   "merge the two into one",
			})
		}
		seen[key.Value] = true
	}
	return flaws
}

// Nearest returns the known name that name is a slip for, if any.
func Nearest(name string, known []string) string {
	const longestName = 64
	best, bestDistance := "", min(3, 1+len(name)/3)
	if len(name) > longestName {
		return ""
	}
	for _, candidate := range known {
		if d := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}

type structFields struct {
	names []string
	types map[string]reflect.Type
}

var structs sync.Map // reflect.Type to structFields

func structOf(t reflect.Type) structFields {
	if cached, ok := structs.Load(t); ok {
		return cached.(structFields)
	}
	s := structFields{types: map[string]reflect.Type{}}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous {
			maps.Copy(s.types, structOf(field.Type).types)
		} else if name != "" && name != "-" {
			s.types[name] = field.Type
		}
	}
	s.names = slices.Sorted(maps.Keys(s.types))
	structs.Store(t, s)
	return s
}
