package doctor

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	kmsv1 "k8s.io/kms/apis/v1beta1"
	kmsv2 "k8s.io/kms/apis/v2"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

var errChanged = errors.New("what Decrypt returned is not what was encrypted")

// roundTrips encrypts and decrypts random bytes through the socket, as kube-apiserver does.
func (s socket) roundTrips(ctx context.Context, report *finding.Report) {
	versions := []string{"v1", "v2"}
	results := make([]finding.Report, len(versions))
	var wg sync.WaitGroup
	for i, version := range versions {
		wg.Go(func() { s.roundTrip(ctx, version, &results[i]) })
	}
	wg.Wait()
	for i := range results {
		report.Merge(&results[i])
	}
}

func (s socket) roundTrip(ctx context.Context, version string, report *finding.Report) {
	used := slices.IndexFunc(s.providers, func(p encconfig.Provider) bool { return p.Kind.APIVersion() == version })
	if used < 0 && s.plugin == nil {
		return
	}
	var slowest time.Duration
	timed := func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		ctx, cancel := context.WithTimeout(ctx, opener.CallTime)
		defer cancel()
		began := time.Now()
		err := invoke(ctx, method, req, reply, conn, opts...)
		slowest = max(slowest, time.Since(began))
		return err
	}
	conn, err := opener.Connect(s.real, grpc.WithUnaryInterceptor(timed))
	var detail string
	if err == nil {
		defer conn.Close()
		seed := []byte(rand.Text() + rand.Text())[:32]
		if version == "v1" {
			err = roundTripV1(ctx, kmsv1.NewKeyManagementServiceClient(conn), seed)
		} else {
			detail, err = roundTripV2(ctx, kmsv2.NewKeyManagementServiceClient(conn), seed)
		}
	}

	what := fmt.Sprintf("a KMS %s round trip through %s", version, s.path)
	if err != nil {
		cause, fix := opener.Brief(status.Convert(err).Message()), cmp.Or(cures[status.Code(err)], restartPlugin)
		matters := true
		switch status.Code(err) {
		case codes.Unimplemented:
			matters = used >= 0 || len(s.providers) == 0
			cause, fix = "the plugin does not speak it", "switch to this project's image, which serves both versions"
		case codes.DeadlineExceeded:
			cause = "no answer in time: " + cause
		}
		report.Add(finding.RoundTrip, finding.ErrorIf(matters), s.pos, what+" fails: "+cause, fix)
		return
	}
	report.Passf(finding.RoundTrip, "%s works%s", what, detail)
	if used < 0 {
		return
	}
	timeout := s.providers[used].Settings.Get("timeout")
	if limit, err := time.ParseDuration(cmp.Or(timeout.Text(), "3s")); err == nil && slowest > limit {
		report.Add(finding.RoundTrip, finding.Warning, timeout.Pos(),
			fmt.Sprintf("a call of %s took %s, and kube-apiserver gives up after %s", what, slowest.Round(time.Millisecond), limit),
			"check this node's route to KMS, or raise the provider's timeout")
	}
}

//nolint:staticcheck // KMS v1 is deprecated, and still in use.
func roundTripV1(ctx context.Context, plugin kmsv1.KeyManagementServiceClient, seed []byte) error {
	const version = "v1beta1"
	if answer, err := plugin.Version(ctx, &kmsv1.VersionRequest{Version: version}); err != nil {
		return err
	} else if answer.GetVersion() != version {
		return fmt.Errorf("the plugin's version is %q, not %s", answer.GetVersion(), version)
	}
	sealed, err := plugin.Encrypt(ctx, &kmsv1.EncryptRequest{Version: version, Plain: seed})
	if err != nil {
		return err
	}
	opened, err := plugin.Decrypt(ctx, &kmsv1.DecryptRequest{Version: version, Cipher: sealed.GetCipher()})
	if err == nil && !bytes.Equal(opened.GetPlain(), seed) {
		return errChanged
	}
	return err
}

func roundTripV2(ctx context.Context, plugin kmsv2.KeyManagementServiceClient, seed []byte) (detail string, err error) {
	const uid = "kmsctl-doctor"
	state, err := plugin.Status(ctx, &kmsv2.StatusRequest{})
	switch {
	case err != nil:
		return "", err
	case state.GetHealthz() != "ok":
		return "", errors.New("its Status says: " + state.GetHealthz())
	case state.GetKeyId() == "":
		return "", errors.New("its Status has no key id")
	}
	sealed, err := plugin.Encrypt(ctx, &kmsv2.EncryptRequest{Uid: uid, Plaintext: seed})
	if err != nil {
		return "", err
	}
	if sealed.GetKeyId() != state.GetKeyId() {
		return "", fmt.Errorf("its Status names the key %s, and Encrypt %s", state.GetKeyId(), sealed.GetKeyId())
	}
	opened, err := plugin.Decrypt(ctx, &kmsv2.DecryptRequest{
		Uid: uid, Ciphertext: sealed.GetCiphertext(), KeyId: sealed.GetKeyId(), Annotations: sealed.GetAnnotations(),
	})
	if err == nil && !bytes.Equal(opened.GetPlaintext(), seed) {
		return "", errChanged
	}
	return ", with key id " + opener.Brief(state.GetKeyId()), err
}
