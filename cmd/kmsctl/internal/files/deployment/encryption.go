package deployment

import (
	"regexp"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
)

// EncryptionConfig is an EncryptionConfiguration.
type EncryptionConfig struct {
	Object
	Rules encconfig.Rules

	template *regexp.Regexp
}

// FilledLater reports whether the installer replaces some of a value.
func (c *EncryptionConfig) FilledLater(text string) bool {
	return c.template != nil && c.template.MatchString(text)
}
