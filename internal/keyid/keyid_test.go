package keyid_test

import (
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
)

const arn = "arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab"

func TestIDsAreThoseOfEveryRelease(t *testing.T) {
	for want, parts := range map[string]keyid.Parts{
		arn:               {},
		arn + "#envelope": {Envelope: true},
		arn + "#suffix=a": {Suffix: "a"},
		arn + "#envelope,kek=k,recovery=r,material=m,suffix=s": {Envelope: true, KEK: "k", Recovery: "r", Material: "m", Suffix: "s"},
	} {
		parts.Key = arn
		id := parts.String()
		if id != want {
			t.Errorf("%+v gives %s, want %s", parts, id, want)
		}
		if name, err := keyid.Key(id); err != nil || name.String() != arn {
			t.Errorf("%s names %v, %v", id, name, err)
		}
		parts.Material = ""
		if got := keyid.WithoutMaterial(id); got != parts.String() {
			t.Errorf("%s without its material is %s", id, got)
		}
	}
}

func TestAMarkGoesLast(t *testing.T) {
	for id, want := range map[string]string{arn: arn + "#rekeyed", arn + "#envelope": arn + "#envelope,rekeyed"} {
		if got := keyid.With(id, keyid.Rekeyed); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
