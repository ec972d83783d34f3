package extract

import (
	"cmp"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

// A Report is the result of a Job. docs/format.md promises its JSON.
type Report struct {
	Total     int                 `json:"total"`
	Recovered int                 `json:"recovered"`
	Resources []coverage          `json:"resources"`
	Failures  opener.UnopenedList `json:"failures"`
	// NoProof says why the report proves nothing, though no object may have failed.
	NoProof string `json:"noProof,omitempty"`
}

type coverage struct {
	Resource     string `json:"resource"`
	RecoveryCopy int    `json:"recoveryCopy"`
	KMS          int    `json:"kms"`
	LocalKey     int    `json:"localKey,omitempty"`
	Plaintext    int    `json:"plaintext"`
	Failed       int    `json:"failed"`
}

func newReport() *Report { return &Report{Failures: opener.UnopenedList{}} }

func (r *Report) add(etcdKey, resource string, via opener.Route, err error) {
	i, found := slices.BinarySearchFunc(r.Resources, resource, func(c coverage, name string) int { return cmp.Compare(c.Resource, name) })
	if !found {
		r.Resources = slices.Insert(r.Resources, i, coverage{Resource: resource})
	}
	switch c := &r.Resources[i]; {
	case err != nil:
		c.Failed++
		r.Failures = append(r.Failures, opener.Unopened{Key: etcdKey, Reason: err.Error()})
	case via == opener.ViaRecoveryCopy:
		c.RecoveryCopy++
	case via == opener.ViaKMS:
		c.KMS++
	case via == opener.ViaLocalKey:
		c.LocalKey++
	default:
		c.Plaintext++
	}
	r.Total++
	r.Recovered = r.Total - len(r.Failures)
}

// Decrypted returns how many of the recovered objects were encrypted.
func (r *Report) Decrypted() (n int) {
	for _, c := range r.Resources {
		n += c.RecoveryCopy + c.KMS + c.LocalKey
	}
	return n
}
