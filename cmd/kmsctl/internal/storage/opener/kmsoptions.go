package opener

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/time/rate"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
)

// KMSOptions say how to ask KMS.
type KMSOptions struct {
	aws      awskms.Options
	contexts []string
	qps      int

	previousKeys, previousContexts []string
}

// AddFlags binds o to flags, named as the daemon's are.
func (o *KMSOptions) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.aws.Region, "region", "", "AWS `region` of KMS (default: that of the key's ARN, then the AWS configuration)")
	flags.StringVar(&o.aws.Endpoint, "kms-endpoint", "", "base `URL` of KMS")
	flags.StringVar(&o.aws.Profile, "profile", "", "`name` of the AWS profile")
	flags.StringVar(&o.aws.RoleARN, "role-arn", "", "`ARN` of a role to assume")
	flags.StringVar(&o.aws.RoleExternalID, "role-external-id", "", "external `id` for --role-arn")
	flags.StringVar(&o.aws.SourceARN, "source-arn", "", "`ARN` to send with each KMS call, as the daemon does")
	flags.StringArrayVar(&o.contexts, "encryption-context", nil, "the daemon's encryption context, as `name=value,...`; repeat to try several; no context is always tried too")
	flags.StringArrayVar(&o.previousKeys, "previous-key", nil, "`ARN` of an earlier key, which is asked in its own region; repeatable")
	flags.StringArrayVar(&o.previousContexts, "previous-encryption-context", nil, "an earlier context, as `name=value,...`; repeatable")
	flags.IntVar(&o.qps, "kms-qps", 500, "most KMS calls a second, since the cluster shares the quota")
}

func (o *KMSOptions) check() error {
	if o.qps < 1 {
		return errors.New("--kms-qps must be at least 1")
	}
	if o.aws.Region != "" && !keyname.IsRegion(o.aws.Region) {
		return fmt.Errorf("--region %q is not a region such as eu-west-1", o.aws.Region)
	}
	if e := o.aws.Endpoint; e != "" && !strings.HasPrefix(e, "https://") && !strings.HasPrefix(e, "http://") {
		return fmt.Errorf("--kms-endpoint %q must start with https:// or http://", e)
	}
	return nil
}

func (o *KMSOptions) newLimiter() *rate.Limiter { return rate.NewLimiter(rate.Limit(o.qps), 1+o.qps/50) }

// earlier returns the previous keys, and every context to try: the current,
// the previous, then none, for what was written before the cluster had one.
func (o *KMSOptions) earlier() (keys []keyname.Name, contexts []map[string]string, err error) {
	// The daemon's parser wants a key, which plays no part here.
	args := []string{"--key=alias/unused"}
	for _, key := range o.previousKeys {
		args = append(args, "--previous-key="+key)
	}
	for _, text := range o.previousContexts {
		args = append(args, "--previous-encryption-context="+text)
	}
	daemon, err := config.Parse(args)
	if err != nil {
		return nil, nil, err
	}
	var current []map[string]string
	merged := map[string]string{} // as old builds of the upstream plugin had it
	for _, text := range o.contexts {
		parsed, err := config.ParseContext(text)
		if err != nil {
			return nil, nil, fmt.Errorf("--encryption-context: %w", err)
		}
		current = append(current, parsed)
		maps.Copy(merged, parsed)
	}
	for _, ec := range slices.Concat(current, daemon.PreviousContexts, []map[string]string{merged, nil}) {
		if !slices.ContainsFunc(contexts, func(m map[string]string) bool { return maps.Equal(m, ec) }) {
			contexts = append(contexts, ec)
		}
	}
	return daemon.PreviousKeys, contexts, nil
}
