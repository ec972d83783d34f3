//go:build e2e

package kms_test

import "testing"

// TestAWS runs the suite against the key that KMS_KEY names, with the SDK's
// usual credentials. It needs kms:Encrypt and kms:Decrypt on that key, under any
// encryption context, and makes about fifty calls.
func TestAWS(t *testing.T) { runSuite(t) }
