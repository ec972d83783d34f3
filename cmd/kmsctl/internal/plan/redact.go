package plan

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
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
	var values []string
	var rules encconfig.Rules
	for _, s := range held {
		if s.position == wanted.position {
			values, rules = append(values, s.value), append(rules, encconfig.Rule{Resources: s.resources})
		}
	}
	if len(wanted.resources) == 0 && len(values) > 0 {
		return values[0]
	}
	for _, entry := range wanted.resources {
		if serving := rules.For(encconfig.ParseResource(entry), encconfig.Newest); len(serving) > 0 {
			return values[serving[0]]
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
