package cluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// DescribeKeyIDs gives the key id of each KMS v2 provider of a server.
func (s *Survey) DescribeKeyIDs(server *Server) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(server.KeyIDHashes)) {
		parts = append(parts, terminal.Printable(name+"="+s.describeHash(server.KeyIDHashes[name])))
	}
	if len(parts) == 0 {
		return "no KMS v2 key id"
	}
	return strings.Join(parts, " ")
}

// describeHash gives the key id behind a hash, or else the start of the hash.
func (s *Survey) describeHash(hash string) string {
	if id := s.keyIDs[hash]; id != "" {
		return terminal.Printable(id)
	}
	return terminal.Printable(hash[:min(len(hash), len("sha256:")+12)])
}

// DescribeWriters says what a server writes with, in a line for each provider.
func (s *Survey) DescribeWriters(server *Server) []string {
	var order []string
	resources := map[string][]string{}
	for _, w := range server.Writers {
		how := describeProvider(w.Provider)
		if name, v2 := w.Provider.v2Name(); v2 && w.KeyIDHash != server.KeyIDHashes[name] {
			how += " under the earlier key id " + s.describeHash(w.KeyIDHash)
		}
		switch w.Evidence {
		case NoEvidence:
			how = "an unknown provider (its counters do not tell)"
		case ByEarlierWrite:
			how += " (last seen; unknown now)"
		}
		if resources[how] == nil {
			order = append(order, how)
		}
		resources[how] = append(resources[how], w.Resource)
	}
	for i, how := range order {
		order[i] = FirstFew(resources[how]) + " with " + how
	}
	return order
}

func describeProvider(p ProviderName) string {
	if p == Identity {
		return "identity (plaintext)"
	}
	return terminal.Printable(string(p))
}

// FirstFew joins names, and cuts a long list short.
func FirstFew(names []string) string {
	const few = 4
	if len(names) <= few {
		return terminal.Printable(strings.Join(names, ", "))
	}
	return fmt.Sprintf("%s and %d more", terminal.Printable(strings.Join(names[:few-1], ", ")), len(names)-few+1)
}
