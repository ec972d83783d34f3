package version

import "testing"

func TestSame(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"v1.0.0", "v1.0.0", true},
		{"v1.0.0", "v1.0.1", false},
		{"0574cf7", "v0.0.0-20261201101500-0574cf712345", true},
		{"v1.0.0-3-g0574cf7-dirty", "v1.0.1-0.20261201101500-0574cf712345+dirty", true},
		{"v1.0.0-3-g0574cf7", "v1.0.0-4-g99e7a46", false},
		{"devel", "0574cf7", false},
	} {
		if Same(c.a, c.b) != c.same {
			t.Errorf("%s and %s: want %v", c.a, c.b, c.same)
		}
	}
}
