package keyname

import (
	"strings"
	"testing"
)

const (
	id  = "1234abcd-12ab-34cd-56ef-1234567890ab"
	mrk = "mrk-1234abcd12ab34cd56ef1234567890ab"
	in  = "arn:aws:kms:eu-west-1:111122223333:"
)

var good = []string{
	id, mrk, "alias/k8s", "alias/team/a:b_C-1", "alias/your-key-id", in + "key/" + id, in + "key/" + mrk, in + "alias/k8s",
	"arn:aws-cn:kms:cn-north-1:111122223333:key/" + id, "arn:aws-eusc:kms:eusc-de-east-1:111122223333:key/" + id,
}

func TestGoodNamesComeBackUnchanged(t *testing.T) {
	for _, s := range good {
		if n, err := Parse(s); err != nil || n.String() != s || n.IsAlias() != strings.Contains(s, "alias/") {
			t.Errorf("%s: got %+v, %v", s, n, err)
		}
	}
}

func TestBadNamesAreRefusedByName(t *testing.T) {
	for s, want := range map[string]string{
		"":                                    "empty",
		"<KEY_ARN>":                           "placeholder",
		"${KEY}":                              "placeholder",
		"{{ .Key }}":                          "placeholder",
		"KMS_KEY":                             "placeholder",
		in + "key/xxxxxxxx-xxxx":              "placeholder",
		"arn:aws:kms:REGION:ACCOUNT:key/ID":   "placeholder",
		"arn:aws:iam::111122223333:role/k8s":  `"iam"`,
		"arn:aws:kms:eu-west-1":               "incomplete",
		"arn:aws:kms::111122223333:key/" + id: "region",
		"arn:aws:kms:eu-west-1:11:key/" + id:  "account",
		in + id:                               "key/ID",
		"k8s":                                 "alias/",
		"alias/a b":                           "valid alias",
		"alias/" + strings.Repeat("a", 600):   "longer",
	} {
		if _, err := Parse(s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", s, err, want)
		}
	}
}

func TestSame(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{id, in + "key/" + id, true},
		{in + "key/" + id, id, true},
		{in + "key/" + mrk, "arn:aws:kms:us-east-1:111122223333:key/" + mrk, true},
		{in + "key/" + mrk, "arn:aws:kms:eu-west-1:444455556666:key/" + mrk, false},
		{id, mrk, false},
		{"alias/k8s", "alias/k8s", false},
	} {
		a, errA := Parse(c.a)
		b, errB := Parse(c.b)
		if errA != nil || errB != nil || Same(a, b) != c.same || Same(b, a) != c.same {
			t.Errorf("%s and %s: want %v (%v, %v)", c.a, c.b, c.same, errA, errB)
		}
	}
}
