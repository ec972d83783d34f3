package render

import (
	"cmp"
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
)

// encryptionConfig writes a stage's rules. It leaves out today's comments, in which an old key may linger.
func (s *stager) encryptionConfig(rules state.BoundRules) (string, error) {
	config := yamlfile.Map("apiVersion", "apiserver.config.k8s.io/v1", "kind", "EncryptionConfiguration")
	add := func(resources []string, providers []state.BoundProvider, toBeEncrypted bool) {
		entry := yamlfile.Map()
		for _, resource := range resources {
			entry.Append("resources", yamlfile.Text(resource))
		}
		for i, provider := range providers {
			entry.Append("providers", s.providerEntry(provider, i == 0 && toBeEncrypted))
		}
		config.Append("resources", entry)
	}
	for i := 0; i < len(rules); i++ {
		rule := rules[i]
		if !rule.Borrows || !rule.HasKMS() {
			add(rule.Resources, rule.Providers, !s.Route.Final().Rules[i].Writer().IsIdentity())
			continue
		}
		// A resource has the providers of all the rules that name it, in their order.
		i++
		lender, onlyIdentity := rules[i], []state.BoundProvider{state.Identity}
		if !rule.Writer().Same(lender.Writer()) {
			add(rule.Resources, onlyIdentity, false)
		}
		add(slices.Concat(lender.Resources, rule.Resources), lender.Providers, false)
		if rule.Writer().Same(lender.Writer()) && rule.Has(state.Identity) && !lender.Has(state.Identity) {
			add(rule.Resources, onlyIdentity, false)
		}
	}
	return yamlfile.Marshal(config)
}

func (s *stager) providerEntry(provider state.BoundProvider, writesOnlyForNow bool) yamlfile.Draft {
	switch {
	case provider.New:
		return yamlfile.Map().Set("kms", s.newKMSProvider(provider))
	case !provider.IsIdentity():
		return provider.Entry.Draft().Bare()
	case writesOnlyForNow:
		return yamlfile.Map().Set("identity", yamlfile.Map().WithComment(plan.ReadStageComment))
	}
	return yamlfile.Map().Set("identity", yamlfile.Map())
}

// newKMSProvider takes its settings from the provider that it replaces, if there is one.
func (s *stager) newKMSProvider(provider state.BoundProvider) yamlfile.Draft {
	kms, replaced := yamlfile.Map(), provider.Entry.Get("kms")
	if provider.Kind == encconfig.KMSv2 {
		kms.Set("apiVersion", yamlfile.Text("v2"))
	}
	kms.Set("name", yamlfile.Text(provider.Name)).Set("endpoint", yamlfile.Text(cmp.Or(replaced.Get("endpoint").Text(), s.server.endpoint)))
	if size := replaced.Get("cachesize"); size.Exists() && provider.Kind == encconfig.KMSv1 {
		kms.Set("cachesize", size.Draft().Bare())
	}
	return kms.Set("timeout", yamlfile.Text(cmp.Or(replaced.Get("timeout").Text(), "3s")))
}
