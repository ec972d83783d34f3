package opener

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// Cause says why a value does not open. Scripts depend on these.
type Cause string

// The causes. With all but Damaged, the stored bytes may well be sound.
const (
	Damaged         Cause = "damaged"
	UnknownProvider Cause = "unknown-provider" // the resource's rule lacks the provider that wrote it
	Outage          Cause = "outage"           // the plugin or KMS gave no verdict
	Refused         Cause = "refused"          // the key is disabled or gone, or a policy denies it
	WrongContext    Cause = "wrong-context"    // or another region's key, or damage that nothing proves
	WrongLocalKey   Cause = "wrong-local-key"  // or damage that nothing proves
	PluginError     Cause = "plugin-error"     // a plugin that does not say what kind of failure it met
)

// mayBeDamage reports whether damage to a wrapped key, or under a local key, can
// look like c. AWS denies a blob that names no key of the caller's.
func (c Cause) mayBeDamage() bool {
	return c == WrongContext || c == Refused || c == WrongLocalKey || c == PluginError
}

// Failure explains a value that does not open. It never quotes the value.
type Failure struct {
	Cause  Cause  `json:"cause"`
	Reason string `json:"reason"`
	Answer string `json:"answer,omitempty"` // the plugin's words
	Cure   string `json:"cure"`
}

// Detail returns the reason, with the plugin's words.
func (f Failure) Detail() string {
	if f.Answer == "" {
		return f.Reason
	}
	return f.Reason + ": " + f.Answer
}

// Damage returns the failure of a value that is proven to be damaged.
func Damage(reason string) *Failure {
	return &Failure{Cause: Damaged, Reason: reason,
		Cure: "put it back with 'kmsctl repair --from-snapshot FILE --quarantine DIR', or remove it with 'kmsctl repair --delete ETCD_KEY --quarantine DIR'"}
}

// laterRelease returns the failure of a value that a later Kubernetes may have written.
func laterRelease(reason string) *Failure {
	return &Failure{Cause: UnknownProvider, Reason: reason, Cure: "use a kmsctl that was built for this Kubernetes release"}
}

const thenMigrate = "on every control-plane node, restart kube-apiserver, and run 'kmsctl migrate --context CLUSTER'"

// unknownProvider explains a value that none of its resource's providers takes.
func unknownProvider(v stored.Value, resource string, rule []encconfig.Provider) *Failure {
	f := &Failure{Cause: UnknownProvider,
		Reason: fmt.Sprintf("written by the %s provider %q, which the EncryptionConfiguration does not list for %s", v.Provider, v.Name, resource)}
	entry := fmt.Sprintf("a kms provider with apiVersion %s and the name %q", v.Provider.APIVersion(), v.Name)
	current := slices.IndexFunc(rule, func(p encconfig.Provider) bool { return p.Kind.IsKMS() })
	switch {
	case v.Provider == encconfig.Identity:
		f.Reason = "stored in plaintext, and the EncryptionConfiguration does not list identity for " + resource
		f.Cure = "add 'identity: {}' as the last provider " + thenMigrate
	case !v.Provider.IsKMS():
		f.Reason = fmt.Sprintf("written with the %s key %q, which the EncryptionConfiguration does not list for %s", v.Provider, v.Name, resource)
		f.Cure = "take that key from an earlier EncryptionConfiguration, add it after the present providers " + thenMigrate
	case current < 0:
		f.Cure = fmt.Sprintf("add %s to the rule for %s, after any others, %s", entry, resource, thenMigrate)
	default:
		now := rule[current]
		f.Cure = fmt.Sprintf("list both: keep %q as it is, since newer writes need it, and add after it %s (if it was renamed, with the endpoint %s) %s",
			now.Name, entry, now.Endpoint, thenMigrate)
	}
	return f
}

// classOf reads the error of a socket or of a keyring. It is empty for a
// failure that the plugin has not classified.
func classOf(err error) fault.Class {
	if f, ok := errors.AsType[*fault.Error](err); ok {
		return f.Class
	}
	return map[codes.Code]fault.Class{
		codes.Unavailable:        fault.Outage,
		codes.DeadlineExceeded:   fault.Outage,
		codes.ResourceExhausted:  fault.Throttled,
		codes.PermissionDenied:   fault.Denied,
		codes.FailedPrecondition: fault.Revoked,
		codes.InvalidArgument:    fault.BadData,
	}[status.Code(err)]
}

// ExplainPlugin classifies the error of a Decrypter that was asked for v's data key.
func ExplainPlugin(v stored.Value, err error) *Failure {
	key, under, previous := "the key that wrote it", "", "--previous-key=OLD_KEY_ARN"
	if name, err := keyid.Key(v.KeyID); err == nil {
		if key, under = name.String(), " of "+name.String(); name.IsKeyARN() {
			previous = "--previous-key=" + key
		}
	}
	moved := cureForAMove(v, previous)
	provider := fmt.Sprintf("the %s provider %q", v.Provider, v.Name)
	f := &Failure{Answer: Brief(status.Convert(err).Message())}
	switch classOf(err) {
	case fault.Outage:
		f.Cause, f.Reason = Outage, provider+" gives no verdict"
		f.Cure = "start the plugin if it is down, or restore its credentials and its route to KMS; the stored data needs nothing"
	case fault.Throttled:
		f.Cause, f.Reason = Outage, provider+" is throttled"
		f.Cure = "run this again when the account makes fewer KMS calls, or raise its quota; the stored data needs nothing"
	case fault.Revoked:
		f.Cause, f.Reason = Refused, provider+" cannot use "+key
		f.Cure = "cancel any deletion of " + key + " and enable it; if it is gone for good, run 'kmsctl rekey' on a snapshot with the recovery identity"
	case fault.Denied:
		f.Cause, f.Reason = Refused, provider+" is denied "+key
		f.Cure = "allow this node's role kms:Decrypt on " + key + ", and list it in any --allowed-keys; " + moved
	case fault.BadData:
		f.Cause, f.Reason, f.Cure = WrongContext, provider+" does not accept the wrapped data key"+under, moved
	default:
		f.Cause, f.Reason = PluginError, provider+" fails"
		f.Cure = "give the plugin the region and --encryption-context that wrote the data, and let its role decrypt with " + key +
			"; this project's image tells such causes apart"
	}
	return f
}

// cureForAMove ends with the old context or key out of use. A new context alone
// leaves the key id as it is, and then no object is stale and none is rewritten.
func cureForAMove(v stored.Value, previousKey string) string {
	makeStale := "give the plugin a new --key-id-suffix, restart it, and run 'kmsctl migrate --context CLUSTER --require-key-id NEW_KEY_ID --wait 3m'"
	if v.Provider == encconfig.KMSv1 {
		makeStale = "restart the plugin, list it under a new provider name as well, last on every node and then first, and run 'kmsctl migrate --context CLUSTER'"
	}
	return "on every node, add --previous-encryption-context=OLD_PAIRS if the plugin's --encryption-context has changed, or " + previousKey +
		" if its --key has moved to another region or account; " + makeStale +
		"; remove the --previous- flag only after 'kmsctl inspect --encryption-context NEW_PAIRS --require-key KEY_ARN' passes"
}

// Brief shortens what a plugin said. kubernetes-sigs/aws-encryption-provider
// passes on AWS's words, which after a bad signature go on to quote the request
// with its session token.
func Brief(message string) string {
	message, _, _ = strings.Cut(message, "The Canonical String")
	return fmt.Sprintf("%.700s", strings.Join(strings.Fields(message), " "))
}

// Unreadable is an object that does not open.
type Unreadable struct {
	Key         string `json:"key"`
	ModRevision int64  `json:"modRevision"`
	Failure
}

// Group is the objects that fail in one way.
type Group struct {
	Failure
	Keys []string
}

// Groups gathers objects by cause, reason and cure.
func Groups(objects []Unreadable) []Group {
	var groups []Group
	index := map[Failure]int{}
	for _, o := range objects {
		kind := o.Failure
		kind.Answer = "" // it may differ by a request's id
		i, seen := index[kind]
		if !seen {
			i, index[kind] = len(groups), len(groups)
			groups = append(groups, Group{Failure: o.Failure})
		}
		groups[i].Keys = append(groups[i].Keys, o.Key)
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(len(b.Keys), len(a.Keys)) })
	return groups
}
