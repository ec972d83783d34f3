package deployment

import (
	"fmt"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// MaxExpansion is how many bytes aliases, variables and embedded files may add to the files of one run.
const MaxExpansion = 64 << 20

// expand counts n more bytes, and reports whether the run is still within
// MaxExpansion. The place that takes it past gets the finding.
func (l *loader) expand(n int, at yamlfile.Pos) bool {
	if l.expanded > MaxExpansion {
		return false
	}
	if l.expanded += max(n, 0); l.expanded <= MaxExpansion {
		return true
	}
	broken := &yamlfile.Error{Pos: at, Limit: true,
		Cause: fmt.Sprintf("aliases, variables and embedded files add more than the limit of %d MiB to the files of this run", MaxExpansion>>20)}
	l.unread = append(l.unread, broken)
	l.reportBroken(broken)
	return false
}

// expandAliases is expand for documents that were parsed from size bytes.
func (l *loader) expandAliases(docs []yamlfile.Node, size int, at yamlfile.Pos) bool {
	added := -size
	for _, doc := range docs {
		added += doc.ExpandedSize()
	}
	return added <= 0 || l.expand(added, at)
}
