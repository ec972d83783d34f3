package plan

import (
	"regexp"
	"slices"
)

// This file finds the secrets that people leave in comments.

var (
	commentedLine = regexp.MustCompile(`^(\s*[#;]\s*)(.*)$`)
	comment       = regexp.MustCompile(`(?m)(^|[ \t])#.*`)

	// namedSecret is a value after a telling name, or a login. Its groups are what stays.
	namedSecret = regexp.MustCompile(`(?i)((?:secret|token|passw)\w*"?\s*[:=]\s*)\S+|(://|_proxy=)[^\s/:@]*:[^\s/]\S*(@)`)
	// bareKey is a whole word in base64: a local key of 16, 24 or 32 bytes, or AWS's secret key of 30.
	bareKey     = regexp.MustCompile(`(?i)^([a-z0-9/+]{22}==|[a-z0-9/+]{32}|[a-z0-9/+]{40}|[a-z0-9/+]{43}=)$`)
	commentWord = regexp.MustCompile(`[\w/+-]+=*`)
)

func mayHoldSecret(comment string) bool {
	return namedSecret.MatchString(comment) || slices.ContainsFunc(commentWord.FindAllString(comment, -1), bareKey.MatchString)
}

// withoutCommentedSecrets drops the secrets in the comments of YAML, which no node needs.
func withoutCommentedSecrets(text string) string {
	return comment.ReplaceAllStringFunc(text, func(line string) string {
		line = namedSecret.ReplaceAllString(line, "${1}${2}"+Placeholder+"${3}")
		return commentWord.ReplaceAllStringFunc(line, func(word string) string { return bareKey.ReplaceAllString(word, Placeholder) })
	})
}
