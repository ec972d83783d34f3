package etcd

import (
	"crypto/sha256"
	"errors"
	"strconv"
	"testing"
)

func TestTheOddMemberIsTheOneOutsideTheMajority(t *testing.T) {
	// Each letter is a member's version of one key; - has lost it, and ? was not read.
	for versions, want := range map[string]string{"aaa": "", "aab": "2", "a-a": "1", "-b-": "1", "abc": "012", "a?b": "02", "a??": "", "aabb": "0123"} {
		members := make(Members, len(versions))
		for i, version := range []byte(versions) {
			if version != '?' {
				members[i].digests = map[string][sha256.Size]byte{"same": {1}}
			}
			if version >= 'a' {
				members[i].digests["key"] = [sha256.Size]byte{version}
			}
		}
		members.findOdd()
		got := ""
		for i, m := range members {
			if len(m.Odd) > 0 {
				got += strconv.Itoa(i)
			}
		}
		if got != want || errors.Is(members.Difference(), ErrMembersDiffer) != (want != "") {
			t.Errorf("%s: the odd ones are %q, want %q: %v", versions, got, want, members.Difference())
		}
	}
}
