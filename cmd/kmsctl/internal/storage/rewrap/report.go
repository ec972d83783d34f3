package rewrap

import (
	"cmp"
	"maps"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// Report is the result of a Job. docs/format.md promises its JSON.
type Report struct {
	Written bool   `json:"written"`
	KeyID   string `json:"keyID"`
	// Rekeyed counts the KMS values, old revisions included.
	Rekeyed int     `json:"rekeyed"`
	Groups  []Count `json:"groups"`
	// Failures are the live objects that do not open.
	Failures         opener.UnopenedList `json:"failures"`
	DroppedRevisions []Dropped           `json:"droppedRevisions"`
	Outside          Outside             `json:"outsidePrefix"`
	// NoProof says why the input, and so the output, may lack objects.
	NoProof string `json:"noProof,omitempty"`
}

// Outside is what belongs to other clusters, and is left byte for byte.
type Outside struct {
	// Values counts the KMS values, old revisions included.
	Values int `json:"values"`
	// Prefixes are those of the other clusters that were found.
	Prefixes []stored.Prefix `json:"prefixes,omitempty"`
}

// Group is a kind of encrypted value.
type Group struct {
	Resource     string         `json:"resource"`
	Provider     encconfig.Kind `json:"provider"`
	ProviderName string         `json:"providerName"`
}

// Count is how many values of a group the output has.
type Count struct {
	Group
	Values int `json:"values"`
}

// Dropped is how many old revisions do not open, for one reason.
type Dropped struct {
	Reason string `json:"reason"`
	Count  int    `json:"count"`
}

func newReport(keyID string, counts map[Group]int, omitted etcd.Omitted) *Report {
	r := &Report{KeyID: keyID, Groups: []Count{}, Failures: opener.UnopenedList{}, DroppedRevisions: []Dropped{}}
	for group, n := range counts {
		r.Groups = append(r.Groups, Count{group, n})
		if group.Provider.IsKMS() {
			r.Rekeyed += n
		}
	}
	slices.SortFunc(r.Groups, func(a, b Count) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.ProviderName, b.ProviderName))
	})
	for key, reason := range omitted.Live {
		r.Failures = append(r.Failures, opener.Unopened{Key: key, Reason: reason})
	}
	r.Failures.Sort()
	for _, reason := range slices.Sorted(maps.Keys(omitted.Old)) {
		r.DroppedRevisions = append(r.DroppedRevisions, Dropped{reason, omitted.Old[reason]})
	}
	return r
}
