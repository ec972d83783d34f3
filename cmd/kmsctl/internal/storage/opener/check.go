package opener

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/object"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

const notAnObject = "the stored value is not a whole Kubernetes object"

// anyProvider matches the start of what a provider of a later Kubernetes might write.
var anyProvider = regexp.MustCompile(`^k8s:enc:[a-z0-9]+:v[0-9]+:`)

// Check opens and decodes an object as kube-apiserver would. It returns nil if
// that works. The Opener must be from New.
func (o *Opener) Check(ctx context.Context, obj scan.Object) *Failure {
	v, resource := obj.Parsed, obj.Place.Resource
	switch {
	case v.Provider == encconfig.Identity:
		return o.checkPlaintext(obj)
	case v.Provider == encconfig.Unknown:
		return checkUnclaimed(obj)
	case errors.Is(v.Err, stored.ErrDamaged):
		return Damage(v.Err.Error())
	case errors.Is(v.Err, stored.ErrUnknownDataKey):
		return laterRelease(v.Err.Error())
	}
	switch opened, failures, ok := o.try(ctx, obj); {
	case ok && decodes(opened.Object):
		return nil
	case ok:
		return explainBadObject(v, notAnObject)
	case len(failures) == 0:
		return unknownProvider(v, resource, o.providersOf(resource))
	default:
		return explainFailures(v, failures)
	}
}

func (o *Opener) checkPlaintext(obj scan.Object) *Failure {
	if !decodes(obj.Value) {
		if _, known := object.ResourceOf(obj.Place.Resource); !known && obj.Value[0] == '{' {
			return nil // another program's JSON
		}
		return Damage(notAnObject)
	}
	providers := o.providersOf(obj.Place.Resource)
	// kube-apiserver's own bookkeeping passes through no provider.
	if obj.Place.Internal() || slices.ContainsFunc(providers, encconfig.Provider.IsIdentity) {
		return nil
	}
	return unknownProvider(obj.Parsed, obj.Place.Resource, providers)
}

// checkUnclaimed judges a value that starts as no provider's does.
func checkUnclaimed(obj scan.Object) *Failure {
	if kind := anyProvider.Find(obj.Value); kind != nil {
		return laterRelease(fmt.Sprintf("written by a kind of provider, %.40q, that this kmsctl does not know", kind))
	}
	if _, known := object.ResourceOf(obj.Place.Resource); !known {
		return nil // another program's key, which kube-apiserver never reads
	}
	return Damage(notAnObject)
}

// decodes lets pass an object of a kind that this build does not know.
func decodes(plain []byte) bool {
	_, err := object.Decode(plain)
	return !errors.Is(err, object.ErrNotAnObject)
}

// explainFailures judges by what each source that took v has answered.
func explainFailures(v stored.Value, failures []error) *Failure {
	if !v.Provider.IsKMS() {
		if bad, ok := errors.AsType[badSecretError](errors.Join(failures...)); ok {
			return &Failure{Cause: WrongLocalKey, Reason: bad.Error(), Cure: "correct the EncryptionConfiguration, from another control-plane node's copy"}
		}
		return &Failure{Cause: WrongLocalKey, Reason: fmt.Sprintf("the %s key %q does not open it", v.Provider, v.Name),
			Cure: "if that key's secret was changed, list the earlier secret too, under the same name and after the present one, " + thenMigrate}
	}
	var last pluginError
	for _, err := range failures {
		if !errors.As(err, &last) {
			return explainBadObject(v, err.Error())
		}
	}
	return ExplainPlugin(v, last.error)
}

// explainBadObject judges a value whose key was found, and gave no object.
func explainBadObject(v stored.Value, reason string) *Failure {
	if v.Err != nil {
		// Only this project's formats are known to give the right data key or none.
		return ExplainPlugin(v, errors.New("its data key does not open the object"))
	}
	return Damage(reason)
}

// IsDamagedCopy reports whether value is sound with a few bytes changed. Two
// encryptions differ in more, by their nonces, tags and wrapped keys alone.
func IsDamagedCopy(value, sound []byte) bool {
	const mostChanged = 24
	if len(value) != len(sound) {
		return false
	}
	changed := 0
	for i := range value {
		if value[i] != sound[i] {
			changed++
		}
	}
	return changed > 0 && changed <= mostChanged
}
