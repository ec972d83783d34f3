package awskms

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/kms/types"
	"github.com/aws/smithy-go/middleware"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// opGenerate names GenerateWrappedKey in errors.
const opGenerate = "generate a KEK"

// GenerateWrappedKey has KMS make a 32-byte key under the Client's key, in the
// home region. The Result has only its Blob: the caller never sees the key.
func (c *Client) GenerateWrappedKey(ctx context.Context, encryptionContext map[string]string) (Result, error) {
	op := &operation{name: opGenerate, key: c.opts.Key}
	op.route = func(h *held) []*region { return h.regions.all[:1] }
	op.try = func(ctx context.Context, r *region) (Result, *fault.Error) {
		return c.send(ctx, op, r, func(signer func(*kms.Options)) (Result, middleware.Metadata, error) {
			out, err := r.kms.GenerateDataKeyWithoutPlaintext(ctx, &kms.GenerateDataKeyWithoutPlaintextInput{
				KeyId: aws.String(c.opts.Key), KeySpec: types.DataKeySpecAes256, EncryptionContext: orNil(encryptionContext),
			}, signer)
			if err != nil {
				return Result{}, middleware.Metadata{}, err
			}
			return Result{Blob: out.CiphertextBlob, KeyARN: aws.ToString(out.KeyId)}, out.ResultMetadata, nil
		})
	}
	return c.request(ctx, op)
}
