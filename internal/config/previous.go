package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
)

// The limits keep a search of every key under every context within the time
// that kube-apiserver gives a call.
const (
	maxPreviousKeys     = 8
	maxPreviousContexts = 8
)

// readPrevious reads the keys and contexts that are only ever used to read.
func (p *parser) readPrevious() {
	const fixARN = "give the key's ARN (arn:aws:kms:REGION:ACCOUNT:key/ID), as kmsctl inspect shows it"
	keys := items(p.previousKeys)
	if len(p.previousKeys) > 0 && len(keys) == 0 {
		p.refuse("previous-key", "no key is given", fixARN+", or remove the flag")
	}
	for _, key := range p.each(keys) {
		switch name, err := keyname.Parse(key); {
		case err != nil:
			p.refuse("previous-key", err.Error(), fixARN)
		case !name.IsKeyARN():
			p.refuse("previous-key", quote(key)+" does not name one key and its region", fixARN)
		case !slices.Contains(p.PreviousKeys, name):
			p.checkPreviousKey(name)
			p.PreviousKeys = append(p.PreviousKeys, name)
		}
	}
	for _, text := range p.each(p.previousContexts) {
		p.PreviousContexts = append(p.PreviousContexts, p.readContext("previous-encryption-context", text))
	}

	const fixMany = "migrate the data, and remove those that kmsctl inspect no longer finds"
	if len(p.PreviousKeys) > maxPreviousKeys {
		p.refuse("previous-key", "more than 8 keys are given", fixMany)
	}
	if len(p.previousContexts) > maxPreviousContexts {
		p.refuse("previous-encryption-context", "more than 8 contexts are given", fixMany)
	}
}

// checkPreviousKey refuses a second way to a key, which would answer after the
// first had refused.
func (p *parser) checkPreviousKey(name keyname.Name) {
	for _, earlier := range p.PreviousKeys {
		if keyname.Same(name, earlier) {
			p.refuse("previous-key", name.String()+" is a replica of "+earlier.String(), "give one of them, which reads the data of both")
		}
	}
	elsewhere := false
	for _, key := range p.Keys {
		home := cmp.Or(key.Name.Region, p.Region)
		if keyname.Same(name, key.Name) && name.MultiRegion() && name.Region != home {
			p.refuse("previous-key", name.String()+" is a replica of --key, and would be a way round a refusal of that key",
				"remove it, since --key reads what any replica wrote; for failover use --replica-regions")
		}
		elsewhere = elsewhere || home != "" && name.Region != home
	}
	if elsewhere && p.Endpoint != "" && !strings.Contains(p.Endpoint, "{region}") {
		p.warn("kms-endpoint", "this one URL also gets the calls for "+name.String()+", and an endpoint of AWS serves only its own region",
			"put {region} in it, or remove it and use private DNS")
	}
}

// HasPreviousContext reports whether stored data may be under a context other
// than the one that its key writes with.
func (c Config) HasPreviousContext() bool {
	return len(c.PreviousContexts) > 0 || len(c.Keys) > 0 && c.Keys[0].FormerContext != nil
}
