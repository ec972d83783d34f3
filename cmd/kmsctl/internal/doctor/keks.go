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

// sharedKEKs is what a --kek-file holds.
type sharedKEKs struct {
	Wrapped [][]byte
	Lines   []int
}

func loadKEKs(file string) (keks sharedKEKs, err error) {
	keks.Wrapped, keks.Lines, err = kekfile.LoadNumbered(file)
	return keks, err
}

func (k sharedKEKs) name(i int) string {
	return fmt.Sprintf("the KEK on line %d of --kek-file (%s)", k.Lines[i], kekfile.Digest(k.Wrapped[i]))
}

// sharedKEKs reads the plugin's --kek-file through its mounts.
func (t tree) sharedKEKs(p *deployment.Plugin, report *finding.Report) sharedKEKs {
	if p.Config.KEKFile == "" {
		return sharedKEKs{}
	}
	at := p.FlagPos("kek-file", "")
	file, onHost := nodefs.OnHost(p.Process, p.Config.KEKFile)
	if !onHost {
		report.Add(finding.SharedKEK, finding.Error, at, "--kek-file "+p.Config.KEKFile+" is not a file of the host, so it cannot be tested",
			"keep the file on the host, mount its folder, and give its whole path")
		return sharedKEKs{}
	}
	keks, err := loadKEKs(t.Real(file))
	if err != nil {
		report.Add(finding.SharedKEK, finding.Error, at, "the plugin will not start with this --kek-file: "+err.Error(),
			"copy "+file+" from another control-plane node; if none has it, "+newKEK)
	}
	return keks
}

// testKEKs opens each shared KEK for one key, and finds the one that writes.
// current is the key that answers for it.
func testKEKs(ctx context.Context, settings config.Config, key config.Key, current keyname.Name, c candidate, report *finding.Report) {
	client, err := awskms.New(setup.AWS(settings, key))
	if err != nil {
		return // the key's own test has met the same error
	}
	defer client.Close()
	ring, err := keyring.New(client, setup.Keyring(settings, key, setup.Files{KEKs: c.KEKs.Wrapped}))
	if err != nil {
		report.Add(finding.SharedKEK, finding.Error, c.Pos, "the plugin will not start: "+err.Error(), "correct that flag")
		return
	}
	writer, errs := ring.CheckKEKs(ctx, current.String())
	for i := range errs {
		// With several keys, a KEK may be another socket's.
		if errs[i] == nil || len(settings.Keys) > 1 {
			continue
		}
		report.Add(finding.SharedKEK, finding.Warning, c.Pos, c.KEKs.name(i)+" does not open: "+fault.Of(errs[i]).Cause,
			"add the --previous-key or --previous-encryption-context that it was made with, or remove its line if nothing is stored under it")
	}
	switch {
	case settings.Format != ciphertext.Envelope:
	case writer < 0:
		report.Add(finding.SharedKEK, finding.Warning, c.Pos, fmt.Sprintf("no KEK of --kek-file is under %s and the present context, "+
			"so the plugin makes its own, which other nodes cannot read in an outage of KMS", current), newKEK)
	case writer > 0 && len(settings.Keys) == 1:
		report.Add(finding.SharedKEK, finding.Warning, c.Pos, fmt.Sprintf("%s writes with %s, but a plugin that restarts in an outage of KMS offers the first line's key id, "+
			"so on KMS v2 writes would stop after three minutes", key.Name, c.KEKs.name(writer)), "move that line to the top of the file on every node")
	default:
		report.Passf(finding.SharedKEK, "%s writes with %s", key.Name, c.KEKs.name(writer))
	}
}
