package plan

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// File is a file on every node. What a stage does not list may be anything, and
// no stage removes a file.
type File struct {
	Path string `json:"path"`
	// Name is its name in the stage's folder, if it is there.
	Name string `json:"name,omitempty"`
	// Mode, in octal, and Group are for a file that is new. One that is replaced
	// keeps its owner, group and mode.
	Mode  string `json:"mode,omitempty"`
	Group string `json:"group,omitempty"`

	// Absent says that today there must be no such file.
	Absent bool `json:"absent,omitempty"`
	// Digest is that of the whole file, and Content is the file with a
	// placeholder for each local key and credential. Today has no Content: a
	// node goes back to the copy that it kept.
	Digest  string `json:"digest,omitempty"`
	Content string `json:"content,omitempty"`
	// Secret says that the node's file holds a local key or a credential. It must
	// not leave the node, so Matches and Render must run there.
	Secret bool `json:"secret,omitempty"`
	// Edit stands in for both in kube-apiserver's manifest or unit, which differs
	// from node to node.
	Edit *Edit `json:"edit,omitempty"`
}

// Matches reports whether a node's file, nil if there is none, is this one. A
// file may match in several stages; the node is at the last in which all do.
func (f File) Matches(current []byte) bool {
	switch {
	case f.Absent || current == nil:
		return f.Absent && current == nil
	case f.Edit != nil:
		edited, err := f.Render(current)
		return err == nil && Digest(edited) == Digest(current)
	}
	return Digest(current) == f.Digest
}

// Render returns what to put in place of a node's file, nil if there is none.
// That file supplies the local keys, and all that an Edit leaves alone.
func (f File) Render(current []byte) ([]byte, error) {
	var text string
	var err error
	switch {
	case f.Edit == nil:
		text, err = reveal(f.Content, current)
		if err == nil && Digest([]byte(text)) != f.Digest {
			err = errors.New("the plan's content does not have the plan's digest; generate it again")
		}
	case f.Edit.Unit:
		text, err = f.Edit.unit(current)
	default:
		text, err = f.Edit.pod(current)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Path, err)
	}
	return []byte(text), nil
}

func plain(data []byte) string { return string(yamlfile.Plain(data)) }

// Digest identifies what a file says. For YAML and JSON that leaves out
// comments, layout and the order of keys, and for any text its kind of line end.
func Digest(data []byte) string {
	hash := sha256.New()
	docs, err := yamlfile.Parse("", data)
	if err != nil || len(docs) == 0 || !docs[0].IsMap() {
		fmt.Fprint(hash, strings.TrimSpace(plain(data)))
		docs = nil
	}
	for _, doc := range docs {
		writeCanonical(hash, doc)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func writeCanonical(w io.Writer, n yamlfile.Node) {
	fmt.Fprintf(w, "(%t %t %t %q", n.IsMap(), n.IsList(), n.IsText(), n.Text())
	fields := map[string]yamlfile.Node{}
	for _, field := range n.Fields() {
		fields[field.Name] = field.Value
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		fmt.Fprintf(w, "%q", name)
		writeCanonical(w, fields[name])
	}
	for _, item := range n.Items() {
		writeCanonical(w, item)
	}
	fmt.Fprint(w, ")")
}

var (
	// A key or credential is one such word, in YAML and in a unit.
	secretWord  = regexp.MustCompile(`[\w+/.-]+=*`)
	placeholder = regexp.MustCompile(`<from the node: [0-9a-f]{16}>`)
)

func placeholderFor(word string) string {
	return fmt.Sprintf("<from the node: %.8x>", sha256.Sum256([]byte(word)))
}

// Conceal returns content with a placeholder for each of the secrets.
func Conceal(content string, secrets []string) string {
	words := secretWord.FindAllString(strings.Join(secrets, " "), -1)
	return secretWord.ReplaceAllStringFunc(content, func(word string) string {
		if slices.Contains(words, word) {
			return placeholderFor(word)
		}
		return word
	})
}

func reveal(content string, own []byte) (text string, err error) {
	words := map[string]string{}
	for _, word := range secretWord.FindAllString(plain(own), -1) {
		words[placeholderFor(word)] = word
	}
	text = placeholder.ReplaceAllStringFunc(content, func(mark string) string {
		if words[mark] == "" {
			err = errors.New("it lacks a local key or credential that the plan keeps, or has it broken over lines or escaped; " +
				"write each on one line, alike on every node")
		}
		return words[mark]
	})
	return text, err
}
