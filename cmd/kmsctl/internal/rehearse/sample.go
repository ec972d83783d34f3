package rehearse

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	kmsv1 "k8s.io/kms/apis/v1beta1"
	kmsv2 "k8s.io/kms/apis/v2"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

const (
	// sampleSize is that of kube-apiserver's keys and seeds.
	sampleSize = 32
	// keyTime allows for the first credentials, which may take several calls.
	keyTime = 30 * time.Second

	v1Version = "v1beta1"
)

// Sample is some random bytes, and what a plugin makes of them.
type Sample struct {
	Plaintext, Ciphertext []byte
	// KeyID is empty if the plugin serves only KMS v1.
	KeyID string
}

// Try has the rehearsed plugin encrypt and decrypt on the spare for socket. Its
// error has the plugin's words on a key that is missing, disabled or not granted.
func (r *Rehearsal) Try(ctx context.Context, socket string) (Sample, error) {
	spare, ok := r.sockets[canonical(socket)]
	if !ok {
		return Sample{}, fmt.Errorf("no rehearsed plugin listens on %s", socket)
	}
	sample, err := seal(ctx, spare.path)
	if err == nil {
		err = Open(ctx, spare.path, sample)
	}
	if err != nil {
		return Sample{}, fmt.Errorf("the plugin cannot use the key %s: %w", spare.key, err)
	}
	return sample, nil
}

//nolint:staticcheck // KMS v1 is deprecated, and still in use.
func seal(ctx context.Context, socket string) (Sample, error) {
	conn, err := opener.Connect(socket)
	if err != nil {
		return Sample{}, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, keyTime)
	defer cancel()
	plaintext := make([]byte, sampleSize)
	_, _ = rand.Read(plaintext) // it never fails

	client := kmsv2.NewKeyManagementServiceClient(conn)
	// Status waits for the first probe, which fixes the key id. Encrypt fails with whatever that met.
	_, _ = client.Status(ctx, &kmsv2.StatusRequest{})
	sealed, err := client.Encrypt(ctx, &kmsv2.EncryptRequest{Uid: "kmsctl-rehearsal", Plaintext: plaintext})
	if status.Code(err) == codes.Unimplemented { // an old build of the upstream plugin
		sealed, err := kmsv1.NewKeyManagementServiceClient(conn).Encrypt(ctx, &kmsv1.EncryptRequest{Version: v1Version, Plain: plaintext})
		return Sample{Plaintext: plaintext, Ciphertext: sealed.GetCipher()}, inPluginsWords(err)
	}
	return Sample{plaintext, sealed.GetCiphertext(), sealed.GetKeyId()}, inPluginsWords(err)
}

// Open has the plugin on a socket, rehearsed or running, read a sample. It uses KMS v1, which every plugin serves.
//
//nolint:staticcheck // KMS v1 is deprecated, and still in use.
func Open(ctx context.Context, socket string, sample Sample) error {
	conn, err := opener.Connect(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, keyTime)
	defer cancel()
	opened, err := kmsv1.NewKeyManagementServiceClient(conn).Decrypt(ctx, &kmsv1.DecryptRequest{Version: v1Version, Cipher: sample.Ciphertext})
	if err == nil && !bytes.Equal(opened.GetPlain(), sample.Plaintext) {
		return errors.New("it gives back other bytes")
	}
	return inPluginsWords(err)
}

func inPluginsWords(err error) error {
	if err == nil {
		return nil
	}
	return pluginError{opener.Brief(status.Convert(err).Message()), status.Code(err)}
}

// ErrDenied says that the plugin's caller lacks a grant.
var ErrDenied = errors.New("access denied")

type pluginError struct {
	message string
	code    codes.Code
}

func (e pluginError) Error() string { return e.message }

func (e pluginError) Is(target error) bool {
	return target == ErrDenied && e.code == codes.PermissionDenied
}

// serves reports whether a plugin answers on a socket, whatever the state of its key.
//
//nolint:staticcheck // KMS v1 is deprecated, and still in use.
func serves(ctx context.Context, socket string) bool {
	conn, err := opener.Connect(socket)
	if err != nil {
		return false
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err = kmsv1.NewKeyManagementServiceClient(conn).Version(ctx, &kmsv1.VersionRequest{Version: v1Version})
	return err == nil
}

// listens reports whether any process holds a socket, even one that hangs.
func listens(ctx context.Context, socket string) bool {
	conn, err := opener.DialSocket(ctx, socket)
	return err == nil && conn.Close() == nil
}
