package plan

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// Digest identifies what a file says, apart from its secrets: it allows no guess at one.
func Digest(data []byte) string { return exactDigest(Redact(data)) }

// HasDigest reports whether a file is the one that a plan's digest names. In
// plans of the first release a digest covers the secrets too.
func HasDigest(data []byte, digest string) bool {
	return exactDigest(data) == digest || Digest(data) == digest
}

// Same reports whether two files say the same, secrets included.
func Same(a, b []byte) bool { return exactDigest(a) == exactDigest(b) }

func plain(data []byte) string { return string(yamlfile.Plain(data)) }

// documents returns those of a YAML or JSON file, and nil for any other text.
func documents(data []byte) []yamlfile.Node {
	docs, err := yamlfile.Parse("", data)
	if err != nil || len(docs) == 0 || !docs[0].IsMap() {
		return nil
	}
	return docs
}

// exactDigest leaves out a text's kind of line end, and for YAML and JSON the
// comments, the layout and the order of keys.
func exactDigest(data []byte) string {
	hash := sha256.New()
	docs := documents(data)
	if docs == nil {
		fmt.Fprint(hash, strings.TrimSpace(plain(data)))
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
