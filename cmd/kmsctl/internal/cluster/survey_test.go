package cluster

import (
	"strings"
	"testing"
)

func TestAgreementIsClaimedOnlyWhereItShows(t *testing.T) {
	v2 := Writer{Provider: "kms:v2:aws", KeyIDHash: Hash("key"), Evidence: ByCounters}
	for _, c := range []struct {
		writer       Writer
		secondConfig string
		want         string
	}{
		{v2, "a", ""},
		{Writer{Provider: Identity, Evidence: ByCounters}, "a", ""},
		{v2, "b", "different encryption configurations"},
		{Writer{Provider: "kms:v1:aws", Evidence: ByCounters}, "a", "only KMS v2 shows under which key"},
		{Writer{Evidence: NoEvidence}, "a", "not every server has shown"},
	} {
		writers := []Writer{c.writer}
		s := Survey{counted: true, Servers: []*Server{{ConfigHash: "a", Writers: writers}, {ConfigHash: c.secondConfig, Writers: writers}}}
		if got := s.AgreementUnknown(); (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %q, want %q", c.writer, got, c.want)
		}
	}
}
