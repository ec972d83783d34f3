package keyring

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	fixRegion  = "if it was written under a key in another region, add that key as --previous-key"
	fixContext = "if it was written under another encryption context, add that as --previous-encryption-context"
)

// advise adds the flags that could cure KMS's failure to open stored data.
// KMS answers AccessDenied for a blob of another region, and for a wrong
// context under a policy on it, so a grant is often not the cure.
func (k *Keyring) advise(err error, storedKeyID string) error {
	f := *fault.Of(err)
	stored, _ := keyid.Key(storedKeyID)
	var fixes []string
	switch {
	case k.isOutOfReach(stored):
		fixes = []string{"that key is in another region: if it is yours, add --previous-key=" + stored.String()}
	case f.Class == fault.Denied && !stored.IsARN():
		fixes = []string{fixRegion, fixContext, "otherwise " + f.Fix}
	case f.Class == fault.Denied, f.Class == fault.BadData:
		fixes = []string{f.Fix, fixContext}
	default:
		fixes = []string{f.Fix}
	}
	f.Fix = strings.Join(slices.DeleteFunc(fixes, func(fix string) bool { return fix == "" }), "; ")
	if f.Key == k.opts.Key && (!f.Class.IsTransient() || f.Class == fault.Outage && f.Code != "") {
		f.Key = "" // KMS speaks of whichever key wrote the data
	}
	return &f
}

// isOutOfReach reports whether key is in a region that no candidate asks.
func (k *Keyring) isOutOfReach(key keyname.Name) bool {
	current := k.currentKeys()[0]
	return key.IsKeyARN() && current.IsARN() && key.Region != current.Region &&
		!keyname.Same(key, current) && k.previousKey(key) < 0
}

// nameStoredKey makes err name the key id that is stored with the data.
func nameStoredKey(err error, storedKeyID string) error {
	if err == nil || storedKeyID == "" {
		return err
	}
	f := *fault.Of(err)
	f.Op, f.Key = fault.Decrypt, strings.Trim(fmt.Sprintf("%+.300q", storedKeyID), `"`)
	return &f
}
