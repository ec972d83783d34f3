package render

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
)

// A delivery is a file that the plugin reads on each node. None holds a secret.
type delivery struct{ name, path, content string }

func (p *Plan) deliver(name, content string) {
	p.delivered[name] = delivery{name, configDir + "/" + name, content}
}

func (p *Plan) deliveries() []delivery {
	return slices.SortedFunc(maps.Values(p.delivered), func(a, b delivery) int { return strings.Compare(a.name, b.name) })
}

func (d delivery) stem() string { return strings.TrimSuffix(d.name, path.Ext(d.name)) }

// mount shows the file alone, since the EncryptionConfiguration beside it may hold keys.
func (d delivery) mount() Mount { return Mount{d.stem(), d.path, "File", true} }

func (d delivery) nodeFile() NodeFile {
	return NodeFile{d.name, d.path, "0644", "root", "aws-encryption-provider-" + strings.TrimPrefix(d.stem(), "recovery-")}
}

// readFiles takes the files that were named on this machine, and leaves behind
// whatever in them the daemon would not use.
func (p *planner) readFiles(daemon config.Config) {
	const fix = "name a file on this machine, which is then delivered to the nodes"
	if p.given(RecipientsFlag) {
		if err := p.readRecipients(daemon.RecoveryRecipientsFile); err != nil {
			p.refuse(RecipientsFlag, err.Error(), fix)
		}
		p.flags[RecipientsFlag] = []string{RecipientsPath}
	}
	if p.given(KEKFlag) {
		var err error
		if p.keks, err = kekfile.Load(daemon.KEKFile); err != nil {
			p.refuse(KEKFlag, err.Error(), fix)
		}
		p.deliver(KEKFile, kekText(p.keks))
		p.flags[KEKFlag] = []string{KEKPath}
	}
	if p.options.CABundle != "" {
		bundle, err := readCABundle(p.options.CABundle)
		if err != nil {
			p.refuse(CABundleFlag, err.Error(), "name a file of PEM certificates on this machine")
		}
		p.deliver(CABundleFile, bundle)
		p.Env[caBundleVariable] = CABundlePath
	}
}

// given reports whether a daemon's flag was typed, and is still there.
func (p *planner) given(flag string) bool {
	return len(p.options.Daemon[flag]) > 0 && len(p.flags[flag]) > 0
}

func (p *planner) readRecipients(file string) error {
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
	p.recipientsDigest = recipients.Digest()
	p.deliver(RecipientsFile, keys.String())
	return nil
}

func (p *planner) refuseRecipients() {
	fix := "add --kms-api v2"
	if p.Kubernetes.Before(releases.KMSv2Usable) {
		fix = "remove the flag until the cluster is on " + releases.KMSv2Usable.Short()
	}
	p.refuse(RecipientsFlag, "only KMS v2 stores a recovery copy, and this would be v1", fix)
}

func kekText(keks [][]byte) string {
	var text strings.Builder
	for _, kek := range keks {
		text.WriteString(kekfile.Line(kek) + "\n")
	}
	return text.String()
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
