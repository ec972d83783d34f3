package opener

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	kmsv1 "k8s.io/kms/apis/v1beta1"
	kmsv2 "k8s.io/kms/apis/v2"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// DialSocket connects to a unix socket, however long its path is below --root.
func DialSocket(ctx context.Context, path string) (net.Conn, error) {
	const longestAddress = 103
	if len(path) > longestAddress {
		dir, err := os.Open(filepath.Dir(path))
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		path = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	}
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// Connect prepares a gRPC connection to a plugin's socket, which the first call opens.
func Connect(path string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///localhost", append(options, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return DialSocket(ctx, path) }))...)
}

// Socket returns the Decrypter that listens at path.
func Socket(path string) (Decrypter, error) {
	conn, err := Connect(path)
	return &socket{ClientConn: conn}, err
}

type socket struct {
	*grpc.ClientConn
	greeting  sync.Once
	statusErr error
}

//nolint:staticcheck // KMS v1 is deprecated, and still in use.
func (s *socket) Decrypt(ctx context.Context, v stored.Value) ([]byte, error) {
	if v.Provider == encconfig.KMSv1 {
		answer, err := kmsv1.NewKeyManagementServiceClient(s).Decrypt(ctx, &kmsv1.DecryptRequest{Version: "v1beta1", Cipher: v.Ciphertext})
		return answer.GetPlain(), err
	}
	client := kmsv2.NewKeyManagementServiceClient(s)
	// A kube-apiserver that has just started reads nothing until Status succeeds.
	s.greeting.Do(func() { _, s.statusErr = client.Status(ctx, &kmsv2.StatusRequest{}) })
	if s.statusErr != nil {
		return nil, s.statusErr
	}
	answer, err := client.Decrypt(ctx, &kmsv2.DecryptRequest{Uid: "kmsctl", Ciphertext: v.Ciphertext, KeyId: v.KeyID, Annotations: v.Annotations})
	return answer.GetPlaintext(), err
}
