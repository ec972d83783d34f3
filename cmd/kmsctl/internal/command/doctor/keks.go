package doctor

import (
	"context"
	"fmt"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/setup"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
)

const newKEK = "run 'kmsctl kek' with the plugin's --key and --encryption-context, and add its line to the file on every node"

// sharedKEKs reads the plugin's --kek-file through its mounts.
func (t tree) sharedKEKs(p *deployment.Plugin, report *finding.Report) [][]byte {
	if p.Config.KEKFile == "" {
		return nil
	}
	at := p.FlagPos("kek-file", "")
	file, onHost := nodefs.OnHost(p.Process, p.Config.KEKFile)
	if !onHost {
		report.Add(finding.SharedKEK, finding.Error, at, "--kek-file "+p.Config.KEKFile+" is not a file of the host, so it cannot be tested",
			"keep the file on the host, mount its folder, and give its whole path")
		return nil
	}
	keks, err := kekfile.Load(t.Real(file))
	if err != nil {
		report.Add(finding.SharedKEK, finding.Error, at, "the plugin will not start with this --kek-file: "+err.Error(),
			"copy "+file+" from another control-plane node; if none has it, "+newKEK)
	}
	return keks
}

// testKEKs opens each shared KEK for one key, and finds the one that writes.
// current is the key that answers for it.
func testKEKs(ctx context.Context, settings config.Config, key config.Key, current keyname.Name, job awsJob, report *finding.Report) {
	client, err := awskms.New(setup.AWS(settings, key))
	if err != nil {
		return // the key's own test has met the same error
	}
	defer client.Close()
	ring, err := keyring.New(client, setup.Keyring(settings, key, setup.Files{KEKs: job.KEKs}))
	if err != nil {
		report.Add(finding.SharedKEK, finding.Error, job.Pos, "the plugin will not start: "+err.Error(), "correct that flag")
		return
	}
	writer, errs := ring.CheckKEKs(ctx, current.String())
	for i, kek := range job.KEKs {
		// With several keys, a KEK may be another socket's.
		if errs[i] == nil || len(settings.Keys) > 1 {
			continue
		}
		report.Add(finding.SharedKEK, finding.Warning, job.Pos, fmt.Sprintf("KEK %d of --kek-file (%s) does not open: %s", i+1, kekfile.Digest(kek), fault.Of(errs[i]).Cause),
			"add the --previous-key or --previous-encryption-context that it was made with, or remove its line if nothing is stored under it")
	}
	switch {
	case settings.Format != ciphertext.Envelope:
	case writer < 0:
		report.Add(finding.SharedKEK, finding.Warning, job.Pos, fmt.Sprintf("no KEK of --kek-file is under %s and the present context, "+
			"so the plugin makes its own, which other nodes cannot read in an outage of KMS", current), newKEK)
	default:
		report.Passf(finding.SharedKEK, "%s writes with KEK %d of --kek-file (%s)", key.Name, writer+1, kekfile.Digest(job.KEKs[writer]))
	}
}
