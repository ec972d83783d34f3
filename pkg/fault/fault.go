// Package fault classifies the errors of awskms and keyring. Each is
// classified once, where it arises, and carries its cause and its remedy.
//
// Use [ClassOf] to tell them apart. An implementation of keyring.KMS returns an
// [*Error], wrapped or not, to report a refusal; its other errors are outages.
package fault

import (
	"errors"
	"strings"
)

// Class says what a failure means. The values appear as metric labels.
type Class string

// The classes.
const (
	Outage    Class = "outage"    // KMS gave no verdict
	Throttled Class = "throttled" // an outage, as far as health goes
	Denied    Class = "denied"    // a policy refuses the caller
	Revoked   Class = "revoked"   // the key is disabled or gone
	BadData   Class = "bad_data"  // the input is at fault
	// Overloaded is the plugin's own refusal of more work, and says nothing of KMS.
	Overloaded Class = "overloaded"
)

// IsRefusal reports whether the key's owner said no.
func (c Class) IsRefusal() bool { return c == Denied || c == Revoked }

// IsTransient reports whether another attempt may succeed.
func (c Class) IsTransient() bool { return c == Outage || c == Throttled || c == Overloaded }

// The operations that an Error names.
const (
	Encrypt = "encrypt"
	Decrypt = "decrypt"
)

// Error is a classified failure. No field ever holds key material. An Error
// may be shared between callers, so it is not changed once returned.
type Error struct {
	Class     Class
	Op        string
	Key       string
	Region    string
	Code      string // AWS's error code, if AWS answered
	Cause     string
	Fix       string
	RequestID string // AWS's, if AWS answered
	OneKey    bool   // an outage of this key alone, not of its region
	Local     bool   // found on this machine, so that trying again costs AWS nothing
}

func (e *Error) Error() string {
	var b strings.Builder
	b.WriteString(e.Op)
	if e.Key != "" {
		b.WriteString(" with " + e.Key)
	}
	if e.Region != "" {
		b.WriteString(" in " + e.Region)
	}
	b.WriteString(": " + e.Cause)
	if e.Fix != "" {
		b.WriteString("; " + e.Fix)
	}
	// kube-apiserver reports any failure to decrypt as a corrupt object, and
	// offers to delete it.
	if e.Class != BadData {
		b.WriteString(" (the stored data is intact)")
	}
	return b.String()
}

// Of returns the Error in err, which must not be nil. Anything unclassified
// is an outage.
func Of(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Class: Outage, Op: "request", Cause: err.Error()}
}

// ClassOf returns the class of err, or "" for nil.
func ClassOf(err error) Class {
	if err == nil {
		return ""
	}
	return Of(err).Class
}
