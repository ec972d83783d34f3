package awskms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/descriptors"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// chain finds the region and credentials, as the SDK does by default. Each
// load builds the SDK's configuration anew, because the SDK reads its files
// only once.
type chain struct {
	opts Options
	key  keyname.Name

	mu      sync.Mutex // held while the two below are set
	regions *regions
	// stsRegions are tried in turn while loads fail, so that credentials
	// outlive the loss of the home region.
	stsRegions []string
}

func (c *chain) load(ctx context.Context, failures int) (*held, error) {
	if err := c.locate(ctx); err != nil {
		return nil, err
	}
	cfg, err := c.configure(ctx, c.stsRegions[failures%len(c.stsRegions)])
	if err != nil {
		return nil, err
	}
	provider := cfg.Credentials
	if c.opts.RoleARN != "" {
		provider = stscreds.NewAssumeRoleProvider(sts.NewFromConfig(cfg), c.opts.RoleARN, func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName = cmp.Or(c.opts.RoleSessionName, "aws-encryption-provider")
			o.Duration = time.Hour // the most that every role allows
			if c.opts.RoleExternalID != "" {
				o.ExternalID = aws.String(c.opts.RoleExternalID)
			}
		})
	}
	credentials, err := provider.Retrieve(ctx)
	if err != nil {
		descriptors.Reclaim(err, c.opts.Logger) // for the next load
		return nil, credentialsError(err)
	}
	return &held{credentials: credentials, config: cfg, regions: c.regions}, nil
}

// locate settles the home region, once.
func (c *chain) locate(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.regions != nil {
		return nil
	}
	cfg, err := c.configure(ctx, c.opts.Region)
	if err != nil {
		return err
	}
	home := cmp.Or(c.key.Region, cfg.Region)
	if home == "" {
		out, err := imds.NewFromConfig(cfg).GetRegion(ctx, &imds.GetRegionInput{})
		if err != nil {
			return &fault.Error{
				Class: fault.Outage, Cause: "no AWS region: none is set, and instance metadata gave none: " + err.Error(),
				Fix: "set --region, or give --key as an ARN",
			}
		}
		home = out.Region
	}
	c.regions = newRegions(cfg, home, c.opts)
	c.stsRegions = []string{cmp.Or(cfg.Region, home)}
	for _, r := range c.regions.all {
		if !slices.Contains(c.stsRegions, r.name) {
			c.stsRegions = append(c.stsRegions, r.name)
		}
	}
	return nil
}

func (c *chain) configure(ctx context.Context, region string) (aws.Config, error) {
	// The SDK's credential cache strips the deadline from ctx, so the client
	// needs one of its own. It serves one load, and keeps no connection.
	client := awshttp.NewBuildableClient().WithTimeout(loadLimit).
		WithTransportOptions(func(t *http.Transport) { t.DisableKeepAlives = true })
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(region),
		config.WithSharedConfigProfile(c.opts.Profile),
		config.WithHTTPClient(client),
		config.WithLogger(logging.Nop{}),
		config.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) {
			o.TokenRetriever = tokenFile{o.TokenRetriever}
		}),
	)
	if err != nil {
		return aws.Config{}, &fault.Error{
			Class: fault.Outage, Local: true, Cause: "no AWS credentials: the AWS configuration does not load: " + err.Error(),
			Fix: "check --profile, the AWS_* variables and the files in ~/.aws",
		}
	}
	return cfg, nil
}

// tokenFile gives a type to the SDK's failure to read a web-identity token.
type tokenFile struct {
	stscreds.IdentityTokenRetriever
}

func (f tokenFile) GetIdentityToken() ([]byte, error) {
	token, err := f.IdentityTokenRetriever.GetIdentityToken()
	if err != nil {
		return nil, &fault.Error{
			Class: fault.Outage, Local: true, Cause: "no AWS credentials: no web-identity token: " + err.Error(),
			Fix: "check what writes that file, and that this user may read it; it is used as soon as it appears",
		}
	}
	return token, nil
}

// credentialsError explains a provider's failure.
func credentialsError(err error) *fault.Error {
	if f, ok := errors.AsType[*fault.Error](err); ok {
		return f
	}
	// The SDK runs the command with sh -c, so that is the only program it looks for.
	if process, ok := errors.AsType[*processcreds.ProviderError](err); ok && errors.Is(process.Err, exec.ErrNotFound) {
		return &fault.Error{
			Class: fault.Outage, Local: true,
			Cause: "no AWS credentials: credential_process needs the shell sh, and there is none in PATH, as in the plugin's image",
			Fix: "run the plugin on the host under systemd, or give it an instance role, a web-identity token file, a credentials file " +
				"that something else renews, or a helper that serves AWS_CONTAINER_CREDENTIALS_FULL_URI or AWS_EC2_METADATA_SERVICE_ENDPOINT",
		}
	}
	return &fault.Error{
		Class: fault.Outage, Cause: "no AWS credentials: " + credentialsCause(err),
		Fix: "give this node an instance role, or set --profile, --role-arn or the AWS_* variables",
	}
}

// credentialsCause leaves out the messages that can quote a secret.
func credentialsCause(err error) string {
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		return "credential_process failed, or printed something other than credentials"
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		if api.ErrorCode() == "AccessDenied" {
			return "STS refused the role" + awsSays(api)
		}
		return fmt.Sprintf("their source answered %.80s", api.ErrorCode())
	}
	if _, ok := errors.AsType[*smithy.DeserializationError](err); ok {
		return "their source's answer could not be read"
	}
	return err.Error()
}
