package releases

import (
	"strconv"
	"strings"
	"testing"
)

func TestParseVersion(t *testing.T) {
	for text, want := range map[string]Version{
		"1.34":                  {1, 34, 0},
		"1.30":                  {1, 30, 0},
		"v1.34.3":               {1, 34, 3},
		"1.29.x":                {1, 29, 0},
		`"1.22.4 "`:             {1, 22, 4},
		"v1.31.0-rc.1":          {1, 31, 0},
		"v1.28.4+k3s1":          {1, 28, 4},
		"v1.27.9-eks-1-27-23\r": {1, 27, 9},
	} {
		if got, err := ParseVersion(text); err != nil || got != want {
			t.Errorf("ParseVersion(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "1", "134", "latest", "1.3O", "1,34", "0.0", "1.34.3.1", "1.99999999999999999999"} {
		if _, err := ParseVersion(text); err == nil || !strings.Contains(err.Error(), strconv.Quote(text)) {
			t.Errorf("ParseVersion(%q) gave the error %v, want one that quotes it", text, err)
		}
	}
}

func TestVersionsCompareAsNumbers(t *testing.T) {
	ascending := []Version{{}, {1, 9, 11}, {1, 16, 2}, EtcdFailoverFixed, {1, 16, 10}, Release(17), {2, 0, 0}}
	for i, a := range ascending {
		for j, b := range ascending {
			if a.AtLeast(b) != (i >= j) || a.Before(b) != (i < j) {
				t.Errorf("%v and %v are out of order", a, b)
			}
		}
	}
}

func TestKopsSocketIsAlwaysMounted(t *testing.T) {
	for minor := 13; minor <= 37; minor++ {
		if mount := KopsMount(Release(minor)); !strings.HasPrefix(KopsSocket, mount+"/") {
			t.Errorf("kops 1.%d mounts only %s", minor, mount)
		}
	}
}

func FuzzParseVersion(f *testing.F) {
	f.Add("v1.34.3-rc.1")
	f.Add(" 1.17 ")
	f.Fuzz(func(t *testing.T, text string) {
		v, err := ParseVersion(text)
		if err != nil {
			return
		}
		if again, err := ParseVersion(v.String()); err != nil || again != v || v.IsZero() {
			t.Fatalf("%q gave %v, which gave %v, %v", text, v, again, err)
		}
	})
}
