// Package setup turns the daemon's command line into the options of its parts,
// so that kmsctl can open and write data exactly as the daemon would.
package setup

import (
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
)

// AWS returns the options of key's KMS client.
func AWS(c config.Config, key config.Key) awskms.Options {
	return awskms.Options{
		Key: key.Name.String(), Region: c.Region, ReplicaRegions: c.ReplicaRegions, Endpoint: c.Endpoint,
		Profile: c.Profile, RoleARN: c.RoleARN, RoleExternalID: c.RoleExternalID, RoleSessionName: c.RoleSessionName,
		SourceARN: c.SourceARN, RetryTokens: c.RetryTokens,
	}
}

// Files is what the files that a command line names hold.
type Files struct {
	Recovery keyring.Recovery
	KEKs     [][]byte
	KEKLines []int
}

// ReadFiles reads the files that c names.
func ReadFiles(c config.Config) (files Files, problems config.Problems) {
	if c.RecoveryRecipientsFile != "" {
		if recipients, err := recovery.Load(c.RecoveryRecipientsFile); err == nil {
			files.Recovery = recipients
		} else {
			problems = append(problems, config.Problem{
				Flag: "--recovery-recipients-file", Cause: err.Error(), Fix: "give a file of public keys, as kmsctl keygen prints them",
			})
		}
	}
	if c.KEKFile != "" {
		var err error
		if files.KEKs, files.KEKLines, err = kekfile.LoadNumbered(c.KEKFile); err != nil {
			problems = append(problems, config.Problem{Flag: "--kek-file", Cause: err.Error(), Fix: "give a file of lines as kmsctl kek prints them"})
		}
	}
	return files, problems
}

// Keyring returns the options of key's keyring. One that only decrypts needs
// no Files.
func Keyring(c config.Config, key config.Key, files Files) keyring.Options {
	contexts := slices.Clone(c.PreviousContexts)
	if key.FormerContext != nil {
		contexts = append(contexts, key.FormerContext)
	}
	return keyring.Options{
		Key: key.Name.String(), Context: key.Context, Format: c.Format, CacheSize: c.CacheSize,
		PreviousKeys: keyStrings(c.PreviousKeys), PreviousContexts: contexts,
		HealthInterval: c.HealthInterval, OutageGrace: c.OutageGrace,
		KeyIDSuffix: c.KeyIDSuffix, TrackKeyMaterial: c.TrackKeyMaterial, AllowedKeys: keyStrings(c.AllowedKeys),
		Recovery: files.Recovery, KEKs: files.KEKs, KEKLines: files.KEKLines,
	}
}

func keyStrings(names []keyname.Name) (all []string) {
	for _, name := range names {
		all = append(all, name.String())
	}
	return all
}
