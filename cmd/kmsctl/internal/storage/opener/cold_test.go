package opener

import (
	"context"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/setup"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
)

// newCold returns a Plugin that answers as a daemon would that has just started
// with these settings, on key's socket. It runs in this process, with this
// process's AWS credentials, so no running daemon's flags or cache can help it.
func newCold(settings config.Config, key config.Key) (Plugin, error) {
	client, err := awskms.New(setup.AWS(settings, key))
	if err != nil {
		return nil, err
	}
	ring, err := keyring.New(client, setup.Keyring(settings, key, setup.Files{}))
	if err != nil {
		client.Close()
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	// A previous key is used only once a probe has shown that it is no replica of the alias's key.
	if key.Name.IsAlias() && len(settings.PreviousKeys) > 0 {
		go ring.Run(ctx)
	}
	return cold{client, ring, stop}, nil
}

type cold struct {
	client *awskms.Client
	ring   *keyring.Keyring
	stop   context.CancelFunc
}

func (c cold) Decrypt(ctx context.Context, v stored.Value) ([]byte, error) {
	data := v.Ciphertext
	if v.Provider == stored.KMSv1 {
		data = ciphertext.FromV1(data)
	}
	opened, err := c.ring.DecryptSeed(ctx, data, v.KeyID)
	return opened.Plaintext, err
}

func (c cold) Close() error {
	c.stop()
	c.client.Close()
	return nil
}
