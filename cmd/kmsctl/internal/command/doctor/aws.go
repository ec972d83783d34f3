package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
)

// childFlag makes doctor a child that tests AWS for its parent. The SDK and
// net/http read the environment of the whole process, and each plugin has its own.
const childFlag = "aws-tests-from-stdin"

// awsJob is what the parent asks of the child.
type awsJob struct {
	Args     []string // the daemon's
	IsPlugin bool     // Args are a whole command line
	Pos      yamlfile.Pos
	Deadline time.Time
	KEKs     [][]byte // of --kek-file

	// With Wrapped, the child only opens these, as the plugin would on Socket.
	Wrapped []wrappedKey
	Socket  string
}

// newKeyJob returns the test of the key that doctor's own flags name.
func newKeyJob(args []string) (job awsJob, err error) {
	job.Args = args
	if settings, _ := parseKeyArgs(args); settings.KEKFile != "" {
		if job.KEKs, err = kekfile.Load(settings.KEKFile); err != nil {
			return job, fmt.Errorf("--kek-file: %w", err)
		}
	}
	return job, nil
}

// pluginJob returns the test of a plugin's keys, if its flags say which they are.
func (t tree) pluginJob(p *deployment.Plugin, report *finding.Report) (awsJob, bool) {
	unsure := func(flag string) bool {
		return p.FilledLater(flag) || slices.ContainsFunc(p.Problems, func(problem config.Problem) bool { return problem.Flag == "--"+flag })
	}
	if p.Open || slices.ContainsFunc(keyFlags, unsure) {
		report.Notef("not checked: AWS and the keys of %s, since its flags are wrong or only filled in when it starts; give them to doctor, from --key on", p.Name())
		return awsJob{}, false
	}
	job := awsJob{IsPlugin: true, Pos: p.FlagPos("key", ""), KEKs: t.sharedKEKs(p, report)}
	for _, word := range p.Argv {
		job.Args = append(job.Args, word.Text)
	}
	return job, true
}

// withPluginDefaults lets the running plugin's way to AWS apply to the user's key.
func withPluginDefaults(args []string, plugin config.Config) []string {
	var defaults []string
	for _, flag := range [][2]string{
		{"region", plugin.Region}, {"kms-endpoint", plugin.Endpoint}, {"profile", plugin.Profile}, {"source-arn", plugin.SourceARN},
		{"role-arn", plugin.RoleARN}, {"role-external-id", plugin.RoleExternalID}, {"role-session-name", plugin.RoleSessionName},
	} {
		if flag[1] != "" {
			defaults = append(defaults, "--"+flag[0]+"="+flag[1])
		}
	}
	return append(defaults, args...) // the later flag counts
}

func awsTest(job awsJob, env []string) test {
	return test{finding.KeyAccess, "AWS", func(ctx context.Context, report *finding.Report) {
		for _, pair := range env {
			name, value, _ := strings.Cut(pair, "=")
			if strings.HasPrefix(name, "AWS_") && (strings.Contains(name, "SECRET") || strings.HasSuffix(name, "TOKEN")) {
				report.Hide(value)
			}
		}
		answer, err := runChild(ctx, job, env)
		if err != nil {
			report.Add(finding.KeyAccess, finding.Error, job.Pos, "the tests of AWS did not finish: "+err.Error(), "open this node's route to KMS, STS and instance metadata")
			return
		}
		report.Merge(answer)
	}}
}

func runChild(ctx context.Context, job awsJob, env []string) (*finding.Report, error) {
	// The child keeps the deadline itself, and has a moment more to say what it met.
	job.Deadline, _ = ctx.Deadline()
	late, cancel := context.WithDeadline(context.WithoutCancel(ctx), job.Deadline.Add(2*time.Second))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if time.Now().Before(job.Deadline) { // interrupted
			cancel()
		}
	})()

	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	input, err := json.Marshal(job)
	if err != nil {
		return nil, err
	}
	child := exec.CommandContext(late, self, "doctor", "--"+childFlag)
	child.Env, child.Stdin, child.WaitDelay = env, bytes.NewReader(input), time.Second
	output, err := child.Output()
	answer := new(finding.Report)
	if json.Unmarshal(output, answer) != nil {
		return nil, fmt.Errorf("no answer (%w)", err)
	}
	return answer, nil
}

// serveAWSTests is the child.
func serveAWSTests(ctx context.Context, in io.Reader, out io.Writer) error {
	var job awsJob
	if err := json.NewDecoder(in).Decode(&job); err != nil {
		return fmt.Errorf("--%s is for doctor's own use: %w", childFlag, err)
	}
	ctx, cancel := context.WithDeadline(ctx, job.Deadline)
	defer cancel()
	// The parent has refused or reported any mistake in the flags.
	settings, _ := parseKeyArgs(job.Args)
	if job.IsPlugin {
		settings, _ = config.Parse(job.Args)
	}
	if len(job.Wrapped) > 0 {
		return json.NewEncoder(out).Encode(testRestart(ctx, settings, job))
	}
	return json.NewEncoder(out).Encode(testKeys(ctx, settings, job))
}
