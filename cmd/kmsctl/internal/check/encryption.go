package check

import (
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// strictConfig is the first release that refuses an EncryptionConfiguration with an unknown field.
var strictConfig = releases.Release(31)

func (c *checker) encryption() {
	if c.APIServer != nil {
		c.configFlag()
		c.serverFlags()
	}
	for _, config := range c.Configs {
		c.configFields(config)
		c.firstProviders(config)
		c.ignoredResources(config)
		for _, provider := range config.Rules.KMS() {
			c.providerVersion(provider)
		}
	}
}

// configFlag follows --encryption-provider-config to the host.
func (c *checker) configFlag() {
	flag, given := c.APIServer.ConfigFlag()
	if !given {
		severity, unless := c.ifMissing()
		if len(c.plugins)+len(c.Configs) == 0 {
			severity = finding.Warning
		}
		fix := "give kube-apiserver the flag encryption-provider-config with the file's path, and mount its folder"
		if c.Installer == deployment.Kops {
			fix = "run 'kops create secret encryptionconfig -f FILE', then set spec.encryptionConfig: true"
		}
		c.Add(finding.IdentityFirst, severity, flag.Pos, "Secrets are stored unencrypted: kube-apiserver has no --encryption-provider-config"+unless, fix)
		return
	}
	if !deployment.Known(flag.Text) || !path.IsAbs(flag.Text) {
		c.Notef("%s: not checked: whether kube-apiserver can see its EncryptionConfiguration, whose path is relative or filled in later", flag.Pos)
		return
	}
	const kopsFix = "put the file in /srv/kubernetes/kube-apiserver, or use spec.encryptionConfig: true"
	place, _, mounted := c.APIServer.Mounts.Resolve(flag.Text)
	if !mounted {
		fix := kopsFix
		if c.Installer != deployment.Kops {
			fix = c.mountAs("kms-config", deployment.Place{Path: flag.Text}, flag.Text)
		}
		c.notMounted(flag.Pos, "its EncryptionConfiguration", flag.Text, fix)
		return
	}
	if _, _, kept := c.APIServer.AfterUpgrade.Resolve(flag.Text); !kept && c.Installer == deployment.Kops {
		c.lostInUpgrade(flag.Pos, flag.Text, kopsFix)
	}
	written := slices.ContainsFunc(c.Files, func(f deployment.EmbeddedFile) bool { return f.Path == place.Path })
	if written || strings.Contains(c.Scripts, path.Base(place.Path)) || c.Spec.Get("encryptionConfig").True() {
		return
	}
	for _, config := range c.Configs {
		if file := config.Source.File; file != nil {
			c.Add(finding.SocketNotMounted, finding.Error, file.Entry.Get("path").Pos(),
				"the EncryptionConfiguration is written to "+file.Path+", but kube-apiserver reads "+place.String(), "set path: "+place.Path)
		}
	}
}

func (c *checker) configFields(config *deployment.EncryptionConfig) {
	flaws := config.Flaws(reflect.TypeFor[apiserverv1.EncryptionConfiguration](), "")
	c.AddFlaws(flaws, finding.ErrorIf(c.from(strictConfig)),
		"from Kubernetes "+strictConfig.Short()+" kube-apiserver does not start with that, and before it says nothing")
	header := config.Get("apiVersion").Text() + " " + config.Kind()
	if header != apiserverv1.SchemeGroupVersion.String()+" EncryptionConfiguration" && header != "v1 EncryptionConfig" {
		c.Add(finding.UnknownField, finding.Error, config.Get("apiVersion").Pos(), "kube-apiserver does not start with this apiVersion and kind",
			"write apiVersion: "+apiserverv1.SchemeGroupVersion.String()+" and kind: EncryptionConfiguration")
	}
	if !slices.ContainsFunc(flaws, func(flaw yamlfile.Flaw) bool { return flaw.WrongType }) {
		c.validate(config)
	}
}

// validate reports what kube-apiserver's own validation refuses.
func (c *checker) validate(config *deployment.EncryptionConfig) {
	refusals, tooLarge := encconfig.Validate(config.Node, c.reloads())
	if tooLarge != nil {
		c.Add(finding.Unreadable, finding.Error, tooLarge.Pos, tooLarge.Cause, "use a wildcard, or split the rule")
	}
	for _, refusal := range refusals {
		message := "kube-apiserver does not start with this configuration: " + refusal.Cause
		switch {
		case strings.HasSuffix(refusal.Field, ".endpoint"): // reported with the socket that it should name
		case config.FilledLater(refusal.At.Text()), refusal.At.Text() == plan.Placeholder:
			c.Notef("%s: not checked: %s, which is filled in later", refusal.At.Pos(), refusal.Field)
		case refusal.In(c.Kubernetes):
			c.Add(finding.ConfigRefused, finding.Error, refusal.At.Pos(), message, refusal.Fix)
		default:
			c.Add(finding.ConfigRefused, finding.Warning, refusal.At.Pos(), "from Kubernetes "+refusal.From.Short()+" "+message, refusal.Fix)
		}
	}
}

// firstProviders judges the first provider of each rule, which is the one that writes.
func (c *checker) firstProviders(config *deployment.EncryptionConfig) {
	forSecrets := config.Rules.For(encconfig.Secrets, c.Kubernetes)
	for i, rule := range config.Rules {
		if len(rule.Providers) == 0 {
			continue
		}
		writer, resources := rule.Providers[0], strings.Join(rule.Resources, ", ")
		writesSecrets := len(forSecrets) > 0 && forSecrets[0] == i
		switch at := writer.Entry.Pos(); {
		case writer.Kind.IsLocal():
			c.Notef("%s: new values are encrypted by %s, with a key in this file and not in KMS", at, writer.Kind)
		case writer.Kind != encconfig.Identity:
		case isReadStage(rule):
			c.Add(finding.IdentityFirst, finding.Warning, at, "this is the read stage of a plan, so "+resources+" are still written unencrypted",
				"go on with 'kmsctl rollout', which puts the kms provider first once every API server has it")
		case writesSecrets || len(rule.Providers) > 1: // identity alone exempts a resource on purpose
			c.Add(finding.IdentityFirst, finding.ErrorIf(writesSecrets), at, "identity is the first provider, so "+resources+" are written unencrypted",
				"put the kms provider first and identity last, once every API server has the kms provider")
		}
	}
	// A wildcard that only this release ignores is for ignoredResources to report.
	if len(config.Rules.For(encconfig.Secrets, encconfig.Newest)) == 0 {
		c.Add(finding.IdentityFirst, finding.Error, config.Get("resources").Pos(), "no rule covers secrets, so Secrets are written unencrypted",
			"add secrets, in the plural and in lower case, to the resources of the rule with the kms provider")
	}
}

// isReadStage reports whether identity is first on purpose, until every server knows the kms provider.
func isReadStage(rule encconfig.Rule) bool {
	return rule.Providers[0].Settings.Comment() == plan.ReadStageComment && len(encconfig.Rules{rule}.KMS()) > 0
}

func (c *checker) gate(name string) (on, set bool) {
	if c.APIServer == nil {
		return false, false
	}
	return c.APIServer.Gate(name)
}

func (c *checker) providerVersion(provider encconfig.Provider) {
	at := provider.Settings.Get("apiVersion").Pos()
	switch provider.Kind {
	case encconfig.KMSv1:
		on, set := c.gate("KMSv1")
		message := fmt.Sprintf("provider %q uses KMS v1, with which kube-apiserver does not start from Kubernetes %s unless the feature gate KMSv1 is on",
			provider.Name, releases.KMSv1Disabled.Short())
		fix := "set " + c.gateSyntax("KMSv1") + "; then put a provider with apiVersion: v2 and a new name before it, and run 'kmsctl migrate'. " +
			"Change this one to v2 in place only if nothing was ever stored with it"
		switch {
		case on:
		case set, c.from(releases.KMSv1Disabled):
			c.Add(finding.KMSv1Disabled, finding.ErrorIf(c.apiServerFullyKnown()), at, message, fix)
		case c.from(releases.Release(releases.KMSv1Disabled.Minor - 1)):
			c.Add(finding.KMSv1Disabled, finding.Warning, at, message, fix)
		}
	case encconfig.KMSv2:
		if c.before(releases.KMSv2Usable) {
			c.Add(finding.KMSv2Unsupported, finding.Error, at,
				fmt.Sprintf("provider %q uses KMS v2, which needs Kubernetes %s, and this is %s", provider.Name, releases.KMSv2Usable.Short(), c.Kubernetes.Short()),
				"remove apiVersion: v2, or upgrade Kubernetes first")
		} else if on, set := c.gate("KMSv2"); set && !on {
			c.Add(finding.KMSv2Unsupported, finding.Error, at, fmt.Sprintf("provider %q uses KMS v2, which the feature gate KMSv2=false turns off", provider.Name), "remove that feature gate")
		}
	}
}

func (c *checker) gateSyntax(gate string) string {
	switch c.Installer {
	case deployment.Kops:
		return "spec.kubeAPIServer.featureGates." + gate + `: "true"`
	case deployment.Kubeadm, deployment.ClusterAPI:
		return "feature-gates to " + gate + "=true in apiServer.extraArgs"
	}
	return "--feature-gates=" + gate + "=true on kube-apiserver"
}
