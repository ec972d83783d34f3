package node

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rehearse"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/census"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

type retiredJob struct {
	Tree    nodefs.Tree
	Request Request
}

// judgeRetired runs under the plugin's environment, since it may have to ask KMS.
var judgeRetired = rehearse.NewRole("kmsctl-retired-keys", func(ctx context.Context, job retiredJob) ([]RetiredKey, error) {
	return Host{Tree: job.Tree}.verdicts(ctx, job.Request)
})

// retired says of each key that the plan stops using whether anything in etcd needs
// it. That the objects open does not show it, since a plugin reads under any key that it may use.
func (v *view) retired(ctx context.Context, r Request) ([]RetiredKey, error) {
	if len(r.Plan.RetiredKeys) == 0 {
		return nil, nil
	}
	r.tell("looking for anything that still needs the old keys")
	env := v.environment(new(finding.Report))
	if env != nil && v.node.APIServer != nil {
		// The plugin's proxy is not for etcd.
		var direct []string
		env = slices.DeleteFunc(env, func(pair string) bool {
			name, value, _ := strings.Cut(pair, "=")
			if strings.EqualFold(name, "NO_PROXY") {
				direct = append(direct, value)
			}
			return strings.EqualFold(name, "NO_PROXY")
		})
		for _, endpoint := range v.node.APIServer.EtcdEndpoints() {
			direct = append(direct, endpoint.Hostname())
		}
		env = append(env, "NO_PROXY="+strings.Join(direct, ","))
	}
	return judgeRetired.Run(ctx, env, retiredJob{v.Tree, r})
}

func (h Host) verdicts(ctx context.Context, r Request) ([]RetiredKey, error) {
	store, err := h.etcdFlags(r).Open(ctx)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	counted, err := census.Take(ctx, store, true)
	if err != nil {
		return nil, err
	}
	// KMS is asked as the last plugin would ask it, which may have been removed since.
	for _, stage := range slices.Backward(r.Plan.Stages) {
		if len(stage.Plugin.Args) == 0 {
			continue
		}
		settings, err := config.Parse(stage.Plugin.Args)
		if err != nil {
			return nil, fmt.Errorf("the plugin's flags: %w", err)
		}
		kms := opener.KMSLike(settings)
		defer kms.Close()
		if err := counted.AskKMS(ctx, kms, census.Inquiry{Keys: []keyname.Name{settings.Keys[0].Name}, Outside: true}, io.Discard); err != nil {
			return nil, err
		}
		break
	}
	var verdicts []RetiredKey
	for _, arn := range r.Plan.RetiredKeys {
		key, err := census.ParseKey(arn)
		if err != nil {
			return nil, err
		}
		proof := counted.ProveUnused(key)
		verdict := RetiredKey{Key: arn, Unused: proof.Proven}
		if !proof.Proven {
			verdict.Reason = fmt.Sprintf("%s: %.700s", terminal.Plural(proof.Obstacles[0].Count, "object"), proof.Obstacles[0].Reason)
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts, nil
}
