package opener

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
)

// Identities open recovery copies. They are safe for concurrent use.
type Identities struct {
	keys  []age.Identity
	seeds Cache[[]byte]
}

// LoadIdentities reads files of age private keys. Its errors never quote them.
func LoadIdentities(paths []string) (*Identities, error) {
	ids := &Identities{seeds: NewCache[[]byte]()}
	for _, path := range paths {
		text, err := recovery.ReadKeyFile(path)
		if err != nil {
			return nil, err
		}
		keys, err := parseIdentities(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		ids.keys = append(ids.keys, keys...)
	}
	return ids, nil
}

func parseIdentities(text string) ([]age.Identity, error) {
	if strings.HasPrefix(text, "age-encryption.org/") || strings.Contains(text, armor.Header) {
		return nil, errors.New("the file is itself encrypted; use --identity <(age --decrypt FILE)")
	}
	var keys []age.Identity
	for line, word := range recovery.Keys(text) {
		word = strings.ToUpper(word)
		if strings.HasPrefix(word, "AGE1") {
			continue // the public key, saved beside it
		}
		parsed, err := age.ParseIdentities(strings.NewReader(word))
		if err != nil {
			return nil, fmt.Errorf("line %d is not a whole age private key (AGE-SECRET-KEY-...); SSH and plugin keys are not supported", line)
		}
		keys = append(keys, parsed...)
	}
	if len(keys) == 0 {
		return nil, errors.New("no private key (AGE-SECRET-KEY-...) found; name the identity file, not the recipients file")
	}
	return keys, nil
}

// takes ignores v.Err, which may be about the plugin's format. The copy does not depend on that.
func (*Identities) takes(v stored.Value) bool { return len(v.RecoveryCopy) > 0 }

func (ids *Identities) open(ctx context.Context, etcdKey string, v stored.Value) (Opened, error) {
	dataKey, err := ids.DataKey(v.RecoveryCopy)
	if err != nil {
		return Opened{}, err
	}
	return openWithDataKey(ctx, ViaRecoveryCopy, etcdKey, v, dataKey)
}

// DataKey opens a recovery copy.
func (ids *Identities) DataKey(recoveryCopy []byte) ([]byte, error) {
	return ids.seeds.Get(string(recoveryCopy), func() (seed []byte, err error) {
		r, err := age.Decrypt(bytes.NewReader(recoveryCopy), ids.keys...)
		if errors.As(err, new(*age.NoIdentityMatchError)) {
			return nil, errors.New("the recovery copy is for other recipients; add their --identity")
		}
		if err == nil {
			seed, err = io.ReadAll(r)
		}
		if err != nil {
			return nil, errors.New("the recovery copy is damaged")
		}
		return seed, nil
	})
}
