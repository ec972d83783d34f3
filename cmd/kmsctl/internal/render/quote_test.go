package render

import (
	"slices"
	"testing"
	"unicode/utf8"

	"sigs.k8s.io/yaml"
)

func FuzzYAMLScalar(f *testing.F) {
	for _, s := range []string{"", "no", "1.30", "0755", "null", "a/b: c", "--a=b:", "2024-01-01", "y/n", "\u2028"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		var got []string
		if err := yaml.UnmarshalStrict([]byte("- "+yamlScalar(s)), &got); utf8.ValidString(s) && !slices.Equal(got, []string{s}) {
			t.Errorf("%q is read as %q: %v", s, got, err)
		}
	})
}
