package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/setup"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// testKeys calls AWS as a daemon with these settings would, in this process's environment.
func testKeys(ctx context.Context, settings config.Config, c candidate) *finding.Report {
	reports := make([]finding.Report, 1+len(settings.Keys))
	var wg sync.WaitGroup
	for i, key := range settings.Keys {
		if i == 0 {
			wg.Go(func() { testIdentity(ctx, setup.AWS(settings, key), c.Pos, &reports[0]) })
		}
		wg.Go(func() {
			if current := testKey(ctx, settings, key, c.Pos, &reports[1+i]); current.IsARN() && len(c.KEKs.Wrapped) > 0 {
				testKEKs(ctx, settings, key, current, c, &reports[1+i])
			}
		})
	}
	wg.Wait()
	for i := range reports[1:] {
		reports[0].Merge(&reports[1+i])
	}
	return &reports[0]
}

// AWS refuses a signature that is five minutes off.
const (
	skewTolerated = time.Minute
	skewRefused   = 5 * time.Minute
)

func testIdentity(ctx context.Context, options awskms.Options, at yamlfile.Pos, report *finding.Report) {
	client, err := awskms.New(options)
	var who awskms.Identity
	if err == nil {
		defer client.Close()
		who, err = client.Identity(ctx)
	}
	if err != nil {
		// The plugin needs no route to STS, so the tests of the keys decide.
		report.Add(finding.AWSIdentity, finding.Warning, at, "cannot tell who AWS thinks we are: "+err.Error(),
			"give the plugin valid credentials; if it has them, open this node's route to STS, which only doctor needs")
		report.Notef("not checked: the clock, since STS gave no answer to compare it with")
		return
	}
	report.Passf(finding.AWSIdentity, "AWS knows us as %s", who.ARN)
	skew, side := who.Skew.Abs().Round(time.Second), "behind"
	if who.Skew < 0 {
		side = "ahead of"
	}
	if skew < skewTolerated {
		report.Passf(finding.ClockSkew, "the clock is within a minute of AWS's")
		return
	}
	report.Add(finding.ClockSkew, finding.ErrorIf(skew >= skewRefused), yamlfile.Pos{},
		fmt.Sprintf("this node's clock is %s %s AWS's, which refuses a signature that is %s off", skew, side, skewRefused),
		"repair time synchronisation; 'chronyc tracking' or 'timedatectl' shows its state")
}

// attempt is one region's answer to an Encrypt and a Decrypt.
type attempt struct {
	region string
	target keyname.Name // the key that answered
	err    error
}

func try(ctx context.Context, settings config.Config, key config.Key, region string) attempt {
	options := setup.AWS(settings, key)
	options.ReplicaRegions = nil // so that none can stand in
	if region != "" {
		options.Key, options.Region = key.Name.In(region).String(), region
	}
	client, err := awskms.New(options)
	if err != nil {
		return attempt{err: err}
	}
	defer client.Close()
	if settings.Format == ciphertext.Envelope {
		key.Context = ciphertext.KEKContext(key.Context)
	}
	result, err := client.Probe(ctx, key.Context)
	target, _ := keyname.Parse(result.KeyARN)
	return attempt{result.Region, target, err}
}

// testKey tests the home region and each replica. It returns the key that works at home, if one does.
func testKey(ctx context.Context, settings config.Config, key config.Key, at yamlfile.Pos, report *finding.Report) keyname.Name {
	regions := append([]string{""}, settings.ReplicaRegions...)
	attempts := make([]attempt, len(regions))
	var wg sync.WaitGroup
	for i, region := range regions {
		wg.Go(func() { attempts[i] = try(ctx, settings, key, region) })
	}
	wg.Wait()

	if home := attempts[0].target; key.Name.IsAlias() && home.IsARN() && len(regions) > 1 {
		if !home.MultiRegion() {
			report.Add(finding.KeyAccess, finding.Error, at,
				fmt.Sprintf("%s names a single-Region key, which has no replica in %s", key.Name, strings.Join(settings.ReplicaRegions, ", ")),
				"use a multi-Region key, or remove --replica-regions")
			attempts = attempts[:1]
		}
		for i, a := range attempts {
			there := fmt.Sprintf("%s in %s", key.Name, regions[i])
			switch {
			case a.err == nil && !keyname.Same(a.target, home):
				report.Add(finding.KeyAccess, finding.Error, at,
					fmt.Sprintf("%s names %s, which is no replica of %s; a plugin that starts while the home region is down would write under it", there, a.target, home),
					"point the alias at "+home.In(regions[i]).String())
			case !fault.ClassOf(a.err).IsRefusal():
				continue
			}
			// A daemon that has reached home falls back on the key's ARN.
			attempts[i] = try(ctx, settings, config.Key{Name: home, Context: key.Context}, regions[i])
			if a.err != nil && attempts[i].err == nil {
				report.Add(finding.KeyAccess, finding.Warning, at, "there is no "+there+" that names the replica, so a plugin that starts while the home region is down cannot encrypt there",
					"create or update the alias, for "+home.In(regions[i]).String())
			}
		}
	}

	for _, a := range attempts {
		switch {
		case a.err != nil:
			f := fault.Of(a.err)
			where := cmp.Or(f.Key, key.Name.String())
			if f.Region != "" {
				where += " in " + f.Region
			}
			report.Add(finding.KeyAccess, finding.Error, at, fmt.Sprintf("%s with %s: %s", f.Op, where, f.Cause),
				cmp.Or(f.Fix, "enable the key, and allow this node's role kms:Encrypt and kms:Decrypt on it"))
		case key.Name.IsAlias():
			report.Passf(finding.KeyAccess, "%s, the key of %s, allows Encrypt and Decrypt in %s", a.target, key.Name, a.region)
		default:
			report.Passf(finding.KeyAccess, "%s allows Encrypt and Decrypt in %s", key.Name.In(a.region), a.region)
		}
	}
	return attempts[0].target
}
