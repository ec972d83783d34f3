package opener

import (
	"context"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/setup"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
)

// daemon returns a Decrypter that answers as a daemon would that has just started with these flags.
func daemon(flags ...string) Decrypter {
	settings := must.Get(config.Parse(flags))
	client := must.Get(awskms.New(setup.AWS(settings, settings.Keys[0])))
	return cold{client, must.Get(keyring.New(client, setup.Keyring(settings, settings.Keys[0], setup.Files{})))}
}

type cold struct {
	client *awskms.Client
	ring   *keyring.Keyring
}

func (c cold) Decrypt(ctx context.Context, v stored.Value) ([]byte, error) {
	data := v.Ciphertext
	if v.Provider == encconfig.KMSv1 {
		data = ciphertext.FromV1(data)
	}
	opened, err := c.ring.DecryptSeed(ctx, data, v.KeyID)
	return opened.Plaintext, err
}

func (c cold) Close() error {
	c.client.Close()
	return nil
}
