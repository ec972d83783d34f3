package doctor

import (
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
)

const (
	startPlugin = "start the plugin: 'systemctl restart' its unit, or move its manifest out of the folder and back; " +
		"if it ends again, correct what its last log line names ('crictl logs' or 'journalctl -u')"
	restartPlugin = "give the running plugin a key that is enabled, credentials that may use it and a route to KMS, then restart it"
)

// cures are by the status with which this project's daemon fails a call.
var cures = map[codes.Code]string{
	codes.Unavailable:        "give the plugin valid credentials, and open this node's route to KMS",
	codes.DeadlineExceeded:   "open this node's route to KMS; if it is open, the plugin hangs, so restart it",
	codes.ResourceExhausted:  "raise the account's KMS quota, or give the plugin --format=envelope",
	codes.PermissionDenied:   "allow the plugin's role kms:Encrypt and kms:Decrypt on its key, in the role's policy and in the key's",
	codes.FailedPrecondition: "run 'aws kms cancel-key-deletion' if need be, then 'aws kms enable-key'; if the key does not exist, correct --key",
}

// sharpenCures gives a plugin's failure of no known kind the cure of the
// failure that doctor met at KMS itself, if it met one.
func sharpenCures(report *finding.Report) {
	var known []string
	for _, f := range report.Findings {
		if f.ID == finding.KeyAccess && f.Severity == finding.Error && !slices.Contains(known, f.Fix) {
			known = append(known, f.Fix)
		}
	}
	for i, f := range report.Findings {
		if f.Fix == restartPlugin && len(known) > 0 {
			report.Findings[i].Fix = "for the plugin's key: " + strings.Join(known, "; ")
		}
	}
}
