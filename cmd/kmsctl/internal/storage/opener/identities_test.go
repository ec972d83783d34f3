package opener

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// The vector of docs/format.md. Backups depend on it: never change it.
const (
	vectorIdentity = "AGE-SECRET-KEY-12M2RQ2T9VJGE8G5T2P8P766SNCCR3DCDRRPTQEEDN856DZHN8ZKQ9WYLQW"
	vectorCopy     = "YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBnOWcxZEdLQmpWd2Y3M2FQS0NRUVNjWHJaN1QxY0VNZU1BcmtYSXBJajFRCmlseDRQSGxtdEpjTGZaMmt0VGhhTUR4M0tkQ1BLUWhKZHhBd0lVaDlUbmsKLS0tIGllNUhnOUMyOFVaVytJTHFaWmYyUDRNVVZVYUdDVkNmcTFuMDZLUmpUNXMKymMjgyhOv1tOPUKR2Voa2SC3uqRlVMOV+23vd7GmJNO0OYRQO0ZJA0Q+XQyrvTqCxpiYE5bhtwkGDJJ2AiyI9w=="
	vectorSeed     = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
)

func load(t *testing.T, text string) (*Identities, error) {
	return LoadIdentities([]string{must.TempFile(t, text)})
}

func TestFrozenVector(t *testing.T) {
	sealed, err := base64.StdEncoding.DecodeString(vectorCopy)
	must.Do(t, err)
	for _, text := range []string{
		vectorIdentity,
		"\ufeff# created: today\r\n  " + strings.ToLower(vectorIdentity) + " \r\n",
		"Public key: age1qwuupv0s3z6p0tpa0jdea8q8cftc8e5p5sdpg84ljl06sj3wt9esfhm952\n'" + vectorIdentity + "'",
	} {
		identities, err := load(t, text)
		must.Do(t, err)
		if seed, err := identities.DataKey(sealed); hex.EncodeToString(seed) != vectorSeed {
			t.Errorf("opened %x: %v", seed, err)
		}
		if _, err := identities.DataKey(sealed[:len(sealed)-1]); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("a short copy: got %v", err)
		}
	}

	page, err := os.ReadFile("../../../../../docs/format.md")
	must.Do(t, err)
	for _, part := range []string{vectorIdentity, vectorCopy, vectorSeed} {
		if !strings.Contains(strings.Join(strings.Fields(string(page)), ""), part) {
			t.Errorf("docs/format.md lacks %s", part)
		}
	}
}

func TestBadIdentities(t *testing.T) {
	for text, want := range map[string]string{
		"": "no private key",
		"age1qwuupv0s3z6p0tpa0jdea8q8cftc8e5p5sdpg84ljl06sj3wt9esfhm952": "not the recipients file",
		"#\n" + vectorIdentity[:60]:                                      "line 2 is not a whole",
		"age-encryption.org/v1\n-> scrypt":                               "itself encrypted",
		"-----BEGIN AGE ENCRYPTED FILE-----":                             "itself encrypted",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), vectorIdentity[16:26]) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnOpenedValuePrintsAsRedacted(t *testing.T) {
	opened := Opened{Object: []byte("object"), DataKey: []byte("key")}
	must.Equal(t, "printed", fmt.Sprintf("%v %s %#v", opened, &opened, opened), "[redacted] [redacted] [redacted]")
}
