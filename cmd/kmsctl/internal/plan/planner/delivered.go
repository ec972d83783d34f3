package planner

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
)

// readFiles takes the files that were named on this machine, and leaves behind
// whatever in them the daemon would not use.
func (r *reader) readFiles(daemon config.Config) {
	const fix = "name a file on this machine, which is then delivered to the nodes"
	if r.given(RecipientsFlag) {
		if err := r.readRecipients(daemon.RecoveryRecipientsFile); err != nil {
			r.refuse(RecipientsFlag, err.Error(), fix)
		}
		r.flags[RecipientsFlag] = []string{render.RecipientsPath}
	}
	if r.given(KEKFlag) {
		var err error
		if r.keks, err = kekfile.Load(daemon.KEKFile); err != nil {
			r.refuse(KEKFlag, err.Error(), fix)
		}
		r.Deliver(render.KEKFile, render.KEKText(r.keks))
		r.flags[KEKFlag] = []string{render.KEKPath}
	}
	if r.options.CABundle != "" {
		bundle, err := readCABundle(r.options.CABundle)
		if err != nil {
			r.refuse(CABundleFlag, err.Error(), "name a file of PEM certificates on this machine")
		}
		r.Deliver(render.CABundleFile, bundle)
		r.Env[caBundleVariable] = render.CABundlePath
	}
}

// given reports whether a daemon's flag was typed, and is still there.
func (r *reader) given(flag string) bool {
	return len(r.options.Daemon[flag]) > 0 && len(r.flags[flag]) > 0
}

func (r *reader) readRecipients(file string) error {
	text, err := recovery.ReadKeyFile(file)
	if err != nil {
		return err
	}
	recipients, err := recovery.Parse(text)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	var keys strings.Builder
	for _, key := range recovery.Keys(text) {
		keys.WriteString(strings.ToLower(key) + "\n")
	}
	r.recipientsDigest = recipients.Digest()
	r.Deliver(render.RecipientsFile, keys.String())
	return nil
}

func (r *reader) refuseRecipients() {
	fix := "add --kms-api v2"
	if r.Kubernetes.Before(releases.KMSv2Usable) {
		fix = "remove the flag until the cluster is on " + releases.KMSv2Usable.Short()
	}
	r.refuse(RecipientsFlag, "only KMS v2 stores a recovery copy, and this would be v1", fix)
}

// readCABundle returns the certificates in a file, without the text around them.
func readCABundle(file string) (string, error) {
	data, err := deployment.ReadFile(file)
	if err != nil {
		return "", err
	}
	if len(data) > yamlfile.MaxSize {
		return "", yamlfile.TooLarge(yamlfile.Pos{File: file})
	}
	text := yamlfile.Plain(data)
	var bundle strings.Builder
	count := 0
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if strings.Contains(block.Type, "PRIVATE KEY") {
			return "", errors.New(file + " holds a private key, which must not go to the nodes")
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return "", fmt.Errorf("block %d of %s is not a certificate: %w", count+1, file, err)
		}
		bundle.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes}))
		count++
	}
	switch begun := strings.Count(string(text), "-----BEGIN"); {
	case begun == 0:
		return "", errors.New(file + " holds no PEM certificate; convert one in DER with 'openssl x509 -inform der'")
	case begun != count:
		return "", errors.New(file + " has a certificate that is cut short, indented or damaged")
	}
	return bundle.String(), nil
}
