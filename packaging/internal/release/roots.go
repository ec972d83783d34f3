package release

import (
	"encoding/pem"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	rootsModule = "golang.org/x/crypto/x509roots/fallback"
	rootsFile   = "ca-certificates.crt"
)

// roots returns Mozilla's CA roots as PEM, from the module that go.mod pins.
// It leaves out those that Mozilla trusts only up to a date, which PEM cannot say.
func roots() []byte {
	var out []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return out
}

// WriteRoots writes the image's CA roots into dir, for the Dockerfile to copy,
// and returns their path.
func WriteRoots(dir string) (string, error) {
	return write(dir, rootsFile, roots())
}
