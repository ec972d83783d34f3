package cluster

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// maxMarks is more than the plugin puts after the "#" of a key id.
const maxMarks = 6

// Hash gives a key id as kube-apiserver's metrics label it. They never hold the id itself.
func Hash(id string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(id))) }

// Recognise makes key ids readable wherever a server reports their hash. It also
// tries each with and without "envelope", and without any of its other marks.
func (s *Survey) Recognise(ids ...string) {
	for _, id := range ids {
		if id == "" {
			continue
		}
		s.keyIDs[Hash(id)] = id
		key, marks := keyid.Split(id)
		if !slices.Contains(marks, keyid.Envelope) {
			marks = append([]string{keyid.Envelope}, marks...)
		}
		variants := []string{key}
		for _, mark := range marks[:min(len(marks), maxMarks)] {
			for _, variant := range variants {
				variants = append(variants, keyid.With(variant, mark))
			}
		}
		for _, variant := range variants {
			s.keyIDs[Hash(variant)] = variant
		}
	}
}

// KeyIDOf returns a recognised key id of key that a server reports, or "".
func (s *Survey) KeyIDOf(key keyname.Name) string {
	for _, server := range s.Servers {
		// That which it writes with comes before those of providers that only read.
		var hashes []string
		for _, w := range server.Writers {
			hashes = append(hashes, w.KeyIDHash)
		}
		for _, hash := range append(hashes, slices.Sorted(maps.Values(server.KeyIDHashes))...) {
			if s.isOf(hash, key) {
				return s.keyIDs[hash]
			}
		}
	}
	return ""
}

// isOf reports whether a hash is recognised as that of a key id of key.
func (s *Survey) isOf(hash string, key keyname.Name) bool {
	name, err := keyid.Key(s.keyIDs[hash])
	return err == nil && keyname.Same(name, key)
}

// KeyID returns the key id behind a hash, or "" if it has not been recognised.
func (s *Survey) KeyID(hash string) string { return s.keyIDs[hash] }

// suffixDifference names the marks in which two ids of one key differ, or is empty.
func suffixDifference(has, wanted string) string {
	key, marks := keyid.Split(has)
	wantedKey, wantedMarks := keyid.Split(wanted)
	if key != wantedKey {
		return ""
	}
	var parts []string
	for _, mark := range marks {
		if !slices.Contains(wantedMarks, mark) {
			parts = append(parts, fmt.Sprintf("has %q", mark))
		}
	}
	for _, mark := range wantedMarks {
		if !slices.Contains(marks, mark) {
			parts = append(parts, fmt.Sprintf("lacks %q", mark))
		}
	}
	return strings.Join(parts, " and ")
}
