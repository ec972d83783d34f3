package opener

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// KMSOptions say how to ask KMS.
type KMSOptions struct {
	caller   config.Config
	contexts []string
	qps      int

	previousKeys, previousContexts []string
}

// AddFlags binds o to flags, named as the daemon's are.
func (o *KMSOptions) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.caller.Region, "region", "", "AWS `region` of KMS (default: that of the key's ARN, then the AWS configuration)")
	flags.StringVar(&o.caller.Endpoint, "kms-endpoint", "", "base `URL` of KMS")
	flags.StringVar(&o.caller.Profile, "profile", "", "`name` of the AWS profile")
	flags.StringVar(&o.caller.RoleARN, "role-arn", "", "`ARN` of a role to assume")
	flags.StringVar(&o.caller.RoleExternalID, "role-external-id", "", "external `id` for --role-arn")
	flags.StringVar(&o.caller.SourceARN, "source-arn", "", "`ARN` to send with each KMS call, as the daemon does")
	flags.StringArrayVar(&o.contexts, "encryption-context", nil, "the daemon's encryption context, as `name=value,...`; repeat for several; no context is always tried too")
	flags.StringArrayVar(&o.previousKeys, "previous-key", nil, "`ARN` of an earlier key, which is asked in its own region; repeatable")
	flags.StringArrayVar(&o.previousContexts, "previous-encryption-context", nil, "an earlier context, as `name=value,...`; repeatable")
	flags.IntVar(&o.qps, "kms-qps", callsPerSecond, "most KMS calls a second, since the cluster shares the quota")
}

func (o *KMSOptions) check() error {
	if o.qps < 1 {
		return errors.New("--kms-qps must be at least 1")
	}
	if o.caller.Region != "" && !keyname.IsRegion(o.caller.Region) {
		return fmt.Errorf("--region %q is not a region such as eu-west-1", o.caller.Region)
	}
	if e := o.caller.Endpoint; e != "" && !strings.HasPrefix(e, "https://") && !strings.HasPrefix(e, "http://") {
		return fmt.Errorf("--kms-endpoint %q must start with https:// or http://", e)
	}
	return nil
}

// settings returns the options as those of a daemon with a socket for each
// --encryption-context. No key is named.
func (o *KMSOptions) settings() (config.Config, error) {
	if err := o.check(); err != nil {
		return config.Config{}, err
	}
	var args []string
	for _, key := range o.previousKeys {
		args = append(args, "--previous-key="+key)
	}
	for _, text := range o.previousContexts {
		args = append(args, "--previous-encryption-context="+text)
	}
	parsed, err := config.ParseClient(args)
	if err != nil {
		return config.Config{}, err
	}
	settings := o.caller
	settings.PreviousKeys, settings.PreviousContexts = parsed.PreviousKeys, parsed.PreviousContexts
	for _, text := range o.contexts {
		pairs, err := config.ParseContext(text)
		if err != nil {
			return config.Config{}, fmt.Errorf("--encryption-context: %w", err)
		}
		settings.Keys = append(settings.Keys, config.Key{Context: pairs})
	}
	return settings, nil
}

// Contexts returns the values of --encryption-context and of --previous-encryption-context.
func (o *KMSOptions) Contexts() (current, previous []map[string]string, err error) {
	settings, err := o.settings()
	for _, key := range settings.Keys {
		current = append(current, key.Context)
	}
	return current, settings.PreviousContexts, err
}
