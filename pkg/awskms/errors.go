package awskms

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

const (
	codeAccessDenied     = "AccessDeniedException"
	codeDisabled         = "DisabledException"
	codeInvalidState     = "KMSInvalidStateException"
	codeNotFound         = "NotFoundException"
	codeInvalidSignature = "InvalidSignatureException"

	fixNetwork     = "check this node's route to KMS, and AWS's health"
	fixCredentials = "check the credentials' source; they are loaded again without a restart"
)

// meaning is what one of AWS's error codes says.
type meaning struct {
	class      fault.Class
	cause, fix string
	// final marks an outage that another attempt cannot cure.
	final bool
	// stale marks credentials that will never work again.
	stale bool
	// oneKey marks an outage that spares the region's other keys.
	oneKey bool
}

var (
	throttled = meaning{class: fault.Throttled, cause: "KMS is throttling this account", fix: "raise the KMS quota, or use --format=envelope"}
	rejected  = meaning{class: fault.Outage, cause: "AWS rejected the credentials", fix: fixCredentials, stale: true}

	meanings = map[string]meaning{
		"ThrottlingException":    throttled,
		"Throttling":             throttled,
		"LimitExceededException": throttled,

		codeDisabled: {class: fault.Revoked, cause: "the key is disabled", fix: "enable it with 'aws kms enable-key'"},
		codeInvalidState: {class: fault.Revoked, cause: "the key cannot be used in its present state",
			fix: "see 'aws kms describe-key'; for a key in a custom key store, check the store's connection and its backing key"},
		codeNotFound: {class: fault.Revoked, cause: "the key or alias was not found",
			fix: "check --key and its region; a key in another account must be given as an ARN"},

		"InvalidCiphertextException": {class: fault.BadData, cause: "KMS does not accept the ciphertext",
			fix: "check that --encryption-context is exactly what it was when this was written"},
		"IncorrectKeyException": {class: fault.BadData, cause: "the ciphertext was made by another key", fix: "check --key"},

		"InvalidKeyUsageException": {class: fault.Outage, final: true, cause: "the key is asymmetric or not for encryption",
			fix: "use a symmetric encryption key"},
		"ValidationException": {class: fault.Outage, final: true, cause: "KMS found the request invalid",
			fix: "check --key and --encryption-context"},
		"KeyUnavailableException": {class: fault.Outage, oneKey: true, cause: "KMS says that the key is unavailable for now", fix: "check AWS's health"},

		"ExpiredTokenException":       rejected,
		"ExpiredToken":                rejected,
		"UnrecognizedClientException": rejected,
		"InvalidClientTokenId":        rejected,
		codeInvalidSignature: {class: fault.Outage, cause: "AWS rejected the request's signature",
			fix: "check this node's clock, the secret access key, and that --kms-endpoint is in this region"},
	}
)

// classify reads an error of the SDK. The code alone decides the class. AWS's
// message is repeated only for a denial or a key's state, where it holds the
// reason: others can quote the signed request, with its session token.
func classify(op string, err error) *fault.Error {
	f := &fault.Error{Class: fault.Outage, Fix: fixNetwork}
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		f.RequestID = response.RequestID
	}
	api, answered := errors.AsType[smithy.APIError](err)
	if !answered {
		f.Cause = networkCause(err)
		return f
	}
	f.Code = api.ErrorCode()
	switch m, known := meanings[f.Code]; {
	case f.Code == codeDisabled || f.Code == codeInvalidState:
		m = keyState(m, api.ErrorMessage())
		f.Class, f.Cause, f.Fix = m.class, m.cause+" ("+f.Code+")"+awsSays(api), m.fix
	case known:
		f.Class, f.Cause, f.Fix, f.OneKey = m.class, m.cause+" ("+f.Code+")", m.fix, m.oneKey
	case f.Code == codeAccessDenied || f.Code == "AccessDenied":
		action, fix := denial(op)
		f.Class, f.Cause, f.Fix = fault.Denied, "access denied for "+action+awsSays(api), fix
	default:
		f.Cause = fmt.Sprintf("KMS answered %.80s", f.Code)
	}
	return f
}

// denial returns the action that op needs, and the remedy when it is denied.
func denial(op string) (action, fix string) {
	action, role, missing := "kms:Encrypt", "this node's role", "the key may have been deleted"
	switch op {
	case fault.Decrypt:
		action, missing = "kms:Decrypt", "the key that wrote the data may have been deleted or be in another region"
	case opGenerate:
		action, role = "kms:GenerateDataKeyWithoutPlaintext", "the role that runs kmsctl"
	}
	return action, "grant it to " + role + ", and also in the key's policy if the key is in another account; if it is granted, " + missing
}

// keyState makes m's advice fit the state that AWS's message names, since
// several states share each code.
func keyState(m meaning, message string) meaning {
	switch {
	case strings.Contains(message, "pending deletion"), strings.Contains(message, "pending replica deletion"):
		m.cause, m.fix = "the key is pending deletion", "run 'aws kms cancel-key-deletion', then 'aws kms enable-key'"
	case strings.Contains(message, "pending import"):
		m.cause, m.fix = "the key's imported material is missing or has expired", "import the same material with 'aws kms import-key-material'"
	}
	return m
}

// arnOrSecret matches an ARN, or a word as long as a session token, a
// signature or a key in base64.
var arnOrSecret = regexp.MustCompile(`arn:[\w:/+=@.-]+|[\w+/=%-]{40,}`)

// awsSays quotes AWS's message, if there is one. A proxy can answer in AWS's
// place and echo the request, so whatever could be a secret is left out.
func awsSays(api smithy.APIError) string {
	message := arnOrSecret.ReplaceAllStringFunc(api.ErrorMessage(), func(word string) string {
		if strings.HasPrefix(word, "arn:") {
			return word
		}
		return "[redacted]"
	})
	if message == "" {
		return ""
	}
	return fmt.Sprintf(" (AWS says %.400q)", message)
}

func networkCause(err error) string {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return "KMS did not answer in time"
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return "cannot reach KMS: " + failed.Err.Error()
	}
	if _, ok := errors.AsType[*smithy.DeserializationError](err); ok {
		return "KMS's answer could not be read" // the SDK's text can quote it
	}
	return err.Error()
}

// describe returns a copy of err that names the operation, key and region.
func (c *Client) describe(op *operation, r *region, err error) *fault.Error {
	f := *fault.Of(err)
	f.Op, f.Key = op.name, op.key
	if r != nil {
		f.Region = r.name
	}
	return &f
}

// trouble is a passing failure, and when it was met.
type trouble struct {
	err *fault.Error
	at  time.Time
}

// Trouble explains a timeout to a caller whose own request met no error: it
// returns the latest passing failure of any recent request, as one of op.
func (c *Client) Trouble(op string) error {
	o := &operation{name: op, key: c.opts.Key}
	if t := c.lastTrouble.Load(); t != nil && time.Since(t.at) < 5*time.Second {
		return c.describe(o, nil, t.err)
	}
	if err := c.source.problem(); err != nil {
		return c.describe(o, nil, err)
	}
	return c.describe(o, nil, classify(op, context.DeadlineExceeded))
}
