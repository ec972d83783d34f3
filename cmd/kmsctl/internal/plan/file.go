package plan

import (
	"errors"
	"fmt"
)

// File is a file on every node. What a stage does not list may be anything.
type File struct {
	Path string `json:"path"`
	// Name is its name in the stage's folder, if it is there.
	Name string `json:"name,omitempty"`
	// Mode, in octal, and Group are for a file that is new. One that is replaced
	// keeps its owner, group and mode.
	Mode  string `json:"mode,omitempty"`
	Group string `json:"group,omitempty"`

	// Absent says that there must be no such file. A Remove stage deletes it.
	Absent bool `json:"absent,omitempty"`
	// Digest is that of the whole file, and Content is the file with a
	// Placeholder for each local key and credential. Today has no Content: a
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
		return err == nil && Same(edited, current)
	}
	return HasDigest(current, f.Digest)
}

// Render returns what to put in place of a node's file, nil if there is none.
// That file supplies the local keys, and all that an Edit leaves alone.
func (f File) Render(current []byte) ([]byte, error) {
	var text string
	var err error
	switch {
	case f.Edit == nil:
		text, err = reveal(f.Content, current)
		if err == nil && !HasDigest([]byte(text), f.Digest) {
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
