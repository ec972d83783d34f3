package object

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
)

// ResourceOf completes a resource's name, as stored.Key has it, with its API
// group. It reports false for a name that is neither built in nor has a group.
func ResourceOf(name string) (schema.GroupResource, bool) {
	if strings.Contains(name, ".") {
		return schema.ParseGroupResource(name), true
	}
	return encconfig.BuiltIn(name)
}
