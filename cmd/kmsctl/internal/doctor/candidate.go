package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rehearse"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// A candidate is flags and an environment under which to call AWS: a plugin's, or the user's own.
type candidate struct {
	// Flags are those that bear on data, and have been judged.
	Flags config.Values
	Pos   yamlfile.Pos
	KEKs  sharedKEKs

	env      []string
	fromUser bool
}

// settings gives each key a socket that is only a name.
func (c candidate) settings() (config.Config, error) { return config.ParseClient(c.Flags.Args()) }

// usersKey returns the key that doctor's own flags name, to be tested under env.
func usersKey(flags config.Values, env []string) (candidate, error) {
	c := candidate{Flags: flags, env: env, fromUser: true}
	settings, err := c.settings()
	if err == nil && settings.KEKFile != "" {
		if c.KEKs, err = loadKEKs(settings.KEKFile); err != nil {
			err = fmt.Errorf("--kek-file: %w", err)
		}
	}
	return c, err
}

// pluginsKeys returns a plugin's keys, if its files say which they are.
func (t tree) pluginsKeys(p *deployment.Plugin, env []string, report *finding.Report) (candidate, bool) {
	unsure := func(flag string) bool {
		return p.FilledLater(flag) || slices.ContainsFunc(p.Problems, func(problem config.Problem) bool { return problem.Flag == "--"+flag })
	}
	if p.Open || slices.ContainsFunc(KeyFlags, unsure) {
		report.Notef("not checked: AWS and the keys of %s, since its flags are wrong or only filled in when it starts; give them to doctor, from --key on", p.Name())
		return candidate{}, false
	}
	flags := p.Config.Values(config.Data)
	maps.DeleteFunc(flags, func(name string, _ []string) bool { return !slices.Contains(KeyFlags, name) })
	return candidate{Flags: flags, Pos: p.FlagPos("key", ""), KEKs: t.sharedKEKs(p, report), env: env}, true
}

// awsJob asks a child, which has the candidate's environment, to test its keys.
type awsJob struct {
	Candidate candidate
	Deadline  time.Time
}

var awsTester = rehearse.NewRole("kmsctl-doctor", func(ctx context.Context, job awsJob) (*finding.Report, error) {
	// The deadline must end the calls before the parent's leaving does, which would read as a cancellation.
	ctx, cancel := context.WithDeadline(ctx, job.Deadline.Add(-time.Second/2))
	defer cancel()
	settings, err := job.Candidate.settings()
	if err != nil {
		return nil, err
	}
	return testKeys(ctx, settings, job.Candidate), nil
})

func (c candidate) awsTest() test {
	return test{finding.KeyAccess, "AWS", func(ctx context.Context, report *finding.Report) {
		c.hideSecrets(report)
		deadline, _ := ctx.Deadline()
		answer, err := awsTester.Run(ctx, c.env, awsJob{c, deadline})
		if err != nil {
			report.Add(finding.KeyAccess, finding.Error, c.Pos, "the tests of AWS did not finish: "+err.Error(), "open this node's route to KMS, STS and instance metadata")
			return
		}
		report.Merge(answer)
	}}
}

func (c candidate) hideSecrets(report *finding.Report) {
	for _, pair := range c.env {
		name, value, _ := strings.Cut(pair, "=")
		if strings.HasPrefix(name, "AWS_") && (strings.Contains(name, "SECRET") || strings.HasSuffix(name, "TOKEN")) {
			report.Hide(value)
		}
	}
}
