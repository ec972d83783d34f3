// Package keyname reads the four ways to name a KMS key: key id, key ARN,
// alias and alias ARN.
package keyname

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// maxLength keeps a key's name, with all that may follow it, within the 1,024
// bytes that kube-apiserver allows a key id.
const maxLength = 512

var (
	keyID     = regexp.MustCompile(`^(?i:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|mrk-[0-9a-f]{32})$`)
	aliasName = regexp.MustCompile(`^alias/[a-zA-Z0-9:/_-]+$`)
	account   = regexp.MustCompile(`^[0-9]{12}$`)
	word      = regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)*$`)

	templateMarks = regexp.MustCompile(`[<>{}$%*…]|\.\.\.`)
	templateWords = regexp.MustCompile(`(?i:xxxx|your|change.?me|replace|todo|key.?(id|arn))|^[A-Z_]+$`)
)

// Name is a key as someone named it. Exactly one of ID and Alias is set;
// Partition, Region and Account are set only for an ARN.
type Name struct {
	Partition string
	Region    string
	Account   string
	ID        string
	Alias     string // with its "alias/" prefix
}

// Parse reads a key id, key ARN, alias or alias ARN. String gives s back.
func Parse(s string) (Name, error) {
	switch {
	case s == "":
		return Name{}, errors.New("the key is empty")
	case len(s) > maxLength:
		return Name{}, fmt.Errorf("the key is longer than %d bytes", maxLength)
	case IsPlaceholder(s):
		return Name{}, placeholderError(s)
	case strings.HasPrefix(s, "arn:"):
		return parseARN(s)
	case strings.HasPrefix(s, "alias/"):
		return Name{Alias: s}, checkAlias(s)
	case keyID.MatchString(s):
		return Name{ID: s}, nil
	case templateWords.MatchString(s):
		return Name{}, placeholderError(s)
	}
	return Name{}, fmt.Errorf("%q is not a key id, key ARN or alias (an alias starts with \"alias/\")", s)
}

// IsPlaceholder reports whether s still holds the marks of a template, such
// as <KEY> or ${KEY}.
func IsPlaceholder(s string) bool { return templateMarks.MatchString(s) }

func placeholderError(s string) error { return fmt.Errorf("%q is an unfilled placeholder", s) }

func parseARN(s string) (Name, error) {
	parts := strings.SplitN(s, ":", 6)
	if len(parts) != 6 {
		return Name{}, fmt.Errorf("%q is an incomplete ARN", s)
	}
	if parts[2] != "kms" {
		return Name{}, fmt.Errorf("%q is an ARN of the service %q, not of KMS", s, parts[2])
	}
	n := Name{Partition: parts[1], Region: parts[3], Account: parts[4]}
	id, isKey := strings.CutPrefix(parts[5], "key/")
	switch {
	case templateWords.MatchString(n.Region), templateWords.MatchString(n.Account), isKey && templateWords.MatchString(id):
		return Name{}, placeholderError(s)
	case !word.MatchString(n.Partition) || !IsRegion(n.Region):
		return Name{}, fmt.Errorf("%q has no valid partition and region", s)
	case !account.MatchString(n.Account):
		return Name{}, fmt.Errorf("%q has no 12-digit account", s)
	case strings.HasPrefix(parts[5], "alias/"):
		n.Alias = parts[5]
		return n, checkAlias(n.Alias)
	case !isKey || !word.MatchString(strings.ToLower(id)):
		return Name{}, fmt.Errorf("%q does not end in key/ID or alias/NAME", s)
	}
	n.ID = id
	return n, nil
}

func checkAlias(s string) error {
	if !aliasName.MatchString(s) {
		return fmt.Errorf("%q is not a valid alias, which has only letters, digits and :/_- after \"alias/\"", s)
	}
	return nil
}

// IsRegion reports whether s is spelt like a region.
func IsRegion(s string) bool { return len(s) <= 63 && word.MatchString(s) }

func (n Name) String() string {
	if !n.IsARN() {
		return n.ID + n.Alias
	}
	resource := n.Alias
	if resource == "" {
		resource = "key/" + n.ID
	}
	return "arn:" + n.Partition + ":kms:" + n.Region + ":" + n.Account + ":" + resource
}

// IsARN reports whether the name says where the key is.
func (n Name) IsARN() bool { return n.Partition != "" }

// IsKeyARN reports whether n is the ARN of a key, and not of an alias.
func (n Name) IsKeyARN() bool { return n.IsARN() && !n.IsAlias() }

// IsAlias reports whether the name can move from one key to another.
func (n Name) IsAlias() bool { return n.Alias != "" }

// MultiRegion reports whether the name is known to be a multi-Region key's.
func (n Name) MultiRegion() bool { return strings.HasPrefix(n.ID, "mrk-") }

// In returns the name to use in region.
func (n Name) In(region string) Name {
	if n.IsARN() {
		n.Region = region
	}
	return n
}

// Same reports whether a and b are known to be one key. Replicas are one key.
// An alias is never known to be.
func Same(a, b Name) bool {
	if a.ID == "" || !strings.EqualFold(a.ID, b.ID) {
		return false
	}
	return !a.IsARN() || !b.IsARN() || a.Partition == b.Partition && a.Account == b.Account
}
