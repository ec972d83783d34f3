package plugin

import (
	"context"
	"time"

	api "k8s.io/kms/apis/v2"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
)

const (
	// v2Version is not "v2": kube-apiserver turns unready if the string
	// changes under it, as it would on a switch from the upstream plugin, and 1.27
	// and 1.28 accept no other.
	v2Version = "v2beta1"

	firstProbeWait = 2 * time.Second
)

type v2 struct {
	api.UnimplementedKeyManagementServiceServer
	*server
	encrypt, decrypt *method
}

func newV2(s *server) *v2 {
	return &v2{server: s, encrypt: s.method("v2", fault.Encrypt), decrypt: s.method("v2", fault.Decrypt)}
}

// Status answers from the prober's state. Each answer with a key id lets
// kube-apiserver write for three more minutes, healthy or not, so only an
// error stops it.
func (v *v2) Status(ctx context.Context, _ *api.StatusRequest) (*api.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, firstProbeWait)
	defer cancel()
	v.keys.AwaitFirstProbe(ctx)

	h := v.keys.Health()
	if h.State == keyring.Starting || h.KeyID == "" || h.State == keyring.Revoked && v.opts.StopWritesWhenRevoked {
		return nil, grpcError(h.Reason)
	}
	resp := &api.StatusResponse{Version: v2Version, Healthz: "ok", KeyId: h.KeyID}
	// All API servers share one KMS. Failing in a short outage would take
	// them all out of service while their caches still work.
	if h.Reason != nil && (h.State != keyring.Outage || h.Stalled) {
		resp.Healthz = text(h.Reason)
	}
	return resp, nil
}

func (v *v2) Encrypt(ctx context.Context, req *api.EncryptRequest) (resp *api.EncryptResponse, err error) {
	err = v.encrypt.handle(ctx, req.GetUid(), func(ctx context.Context) (string, error) {
		sealed, err := v.keys.EncryptSeed(ctx, req.GetPlaintext())
		resp = &api.EncryptResponse{Ciphertext: sealed.Ciphertext, KeyId: sealed.KeyID, Annotations: sealed.Annotations}
		return sealed.RequestID, err
	})
	return resp, err
}

// Decrypt trusts neither the request's key id nor its annotations, which etcd
// holds unauthenticated.
func (v *v2) Decrypt(ctx context.Context, req *api.DecryptRequest) (resp *api.DecryptResponse, err error) {
	err = v.decrypt.handle(ctx, req.GetUid(), func(ctx context.Context) (string, error) {
		opened, err := v.keys.DecryptSeed(ctx, req.GetCiphertext(), req.GetKeyId())
		resp = &api.DecryptResponse{Plaintext: opened.Plaintext}
		return opened.RequestID, err
	})
	return resp, err
}
