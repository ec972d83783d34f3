package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// An admissionRule is the part of a webhook's or a policy's rule that is the
// same in every API version.
type admissionRule struct {
	Operations []string `json:"operations"`
	APIGroups  []string `json:"apiGroups"`
	Resources  []string `json:"resources"`
}

// covers errs towards yes: it ignores selectors and versions, and the group of a
// resource that is named, since a rule also matches its equivalents elsewhere.
func (r admissionRule) covers(res Resource) bool {
	has := func(list []string, values ...string) bool {
		return slices.ContainsFunc(list, func(item string) bool { return slices.Contains(values, item) })
	}
	if !has(r.Operations, "UPDATE", "*") {
		return false
	}
	return has(r.Resources, res.name, res.name+"/*") || has(r.Resources, "*", "*/*") && has(r.APIGroups, res.group, "*")
}

// mutators are the cluster's mutating webhooks and policies, which could make
// even an empty patch change an object.
type mutators struct {
	rules   []admissionRule
	unknown error // why there may be others
}

func findMutators(ctx context.Context, c *catalog, s *Survey) mutators {
	if s.Unread() != "" || !s.counted {
		return mutators{unknown: errors.New("an API server that was not read may load some from files")}
	}
	for _, server := range s.Servers {
		if server.metrics.mutatesFromFiles {
			return mutators{unknown: fmt.Errorf("%s loads some from files", server.Address)}
		}
	}
	resources, err := c.in(ctx, "admissionregistration.k8s.io")
	if err != nil {
		return mutators{unknown: err}
	}
	var m mutators
	for _, res := range resources {
		if res.name != "mutatingwebhookconfigurations" && res.name != "mutatingadmissionpolicies" {
			continue
		}
		var list struct {
			Items []struct {
				Webhooks []struct{ Rules []admissionRule }
				Spec     struct {
					MatchConstraints struct{ ResourceRules []admissionRule }
				}
			}
		}
		if err := c.api.once(ctx, get(res.path(""), &list)); err != nil {
			return mutators{unknown: err}
		}
		for _, item := range list.Items {
			m.rules = append(m.rules, item.Spec.MatchConstraints.ResourceRules...)
			for _, webhook := range item.Webhooks {
				m.rules = append(m.rules, webhook.Rules...)
			}
		}
	}
	return m
}

// risk says why updates of res might be changed, or is empty.
func (m mutators) risk(res Resource) string {
	switch {
	case res.String() == "pods":
		// DefaultTolerationSeconds, for one, is on by default, and no API lists it.
		return "kube-apiserver's built-in admission can change them"
	case m.unknown != nil:
		return fmt.Sprintf("mutating webhooks and policies could not be listed (%v)", m.unknown)
	case slices.ContainsFunc(m.rules, func(r admissionRule) bool { return r.covers(res) }):
		return "a mutating webhook or policy covers their updates"
	}
	return ""
}
