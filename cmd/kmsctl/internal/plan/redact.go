package plan

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Placeholder stands for a secret that stays on the node. Where it stands says
// which one. It is no valid local key, so kube-apiserver refuses a file that still has it.
const Placeholder = "kept-on-the-node"

// Redact returns a file with a Placeholder for each local key, credential and
// proxy's login. The result may leave the node, and a plan can be made from it.
func Redact(data []byte) []byte {
	return []byte(withoutCommentedSecrets(replaceSecrets(data, func(secret) string { return Placeholder })))
}

// HoldsSecret reports whether a file has a secret, or a Placeholder for one.
func HoldsSecret(data []byte) bool {
	return len(secretsOf(data)) > 0 || withoutCommentedSecrets(plain(data)) != plain(data)
}

// Conceal returns content with a Placeholder for each secret that the node's
// file, onNode, can supply. It also reports whether a secret is left that it cannot.
func Conceal(content string, onNode []byte) (concealed string, carriesSecret bool) {
	held := secretsOf(onNode)
	concealed = replaceSecrets([]byte(content), func(s secret) string {
		if valueAt(s, held) == s.value {
			return Placeholder
		}
		carriesSecret = true
		return s.value
	})
	return withoutCommentedSecrets(concealed), carriesSecret
}

// valueAt returns the secret that stands at the same position among those held,
// or "". Of local keys with one name it takes the one that serves the same resource.
func valueAt(wanted secret, held []secret) string {
	entries := []string{""}
	if len(wanted.resources) > 0 {
		_, group, _ := strings.Cut(wanted.resources[0], ".")
		entries = []string{wanted.resources[0], "*." + group, "*.*"}
	}
	for _, entry := range entries {
		for _, s := range held {
			sameEntry := func(own string) bool { return strings.TrimSuffix(own, ".") == strings.TrimSuffix(entry, ".") }
			if s.position == wanted.position && (entry == "" || slices.ContainsFunc(s.resources, sameEntry)) {
				return s.value
			}
		}
	}
	return ""
}

var errSecretMissing = errors.New("it lacks a local key or credential that the plan keeps; make every node's file alike, and generate again")

// reveal fills each Placeholder of content from the node's file.
func reveal(content string, onNode []byte) (text string, err error) {
	if hashedPlaceholder.MatchString(content) {
		return revealHashed(content, onNode)
	}
	held := secretsOf(onNode)
	text = replaceSecrets([]byte(content), func(s secret) string {
		if s.value != Placeholder {
			return s.value
		}
		value := valueAt(s, held)
		if value == "" {
			err = errSecretMissing
		}
		return value
	})
	return text, err
}

// Plans of the first release name each word of a secret by its hash.
var (
	hashedPlaceholder = regexp.MustCompile(`<from the node: [0-9a-f]{16}>`)
	hashedWord        = regexp.MustCompile(`[\w+/.-]+=*`)
)

func revealHashed(content string, onNode []byte) (text string, err error) {
	words := map[string]string{}
	for _, word := range hashedWord.FindAllString(plain(onNode), -1) {
		words[fmt.Sprintf("<from the node: %.8x>", sha256.Sum256([]byte(word)))] = word
	}
	text = hashedPlaceholder.ReplaceAllStringFunc(content, func(mark string) string {
		if words[mark] == "" {
			err = errSecretMissing
		}
		return words[mark]
	})
	return text, err
}
