package planner

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func withProxy(f files, name, password string) files {
	return f.replacing(name, "    command:", "    env: [{name: HTTPS_PROXY, value: 'http://me:"+password+"@proxy.example.com:3128'}]\n    command:")
}

// A plan that is the same whatever the secrets are can neither hold one nor allow a guess at one.
func TestAPlanDoesNotDependOnTheNodesSecrets(t *testing.T) {
	const password, otherKey = "Winter!1987%40x9", "YW5vdGhlciBsb2NhbCBrZXkgb2YgMzIgYnl0ZXMuLi4="
	nodeWith := func(password, key string) files {
		today := node(rule("secrets", kms("v1", "one", "a"), aescbc) + rule("configmaps", aescbc))
		today[configPath] = strings.ReplaceAll(today[configPath], localKey, key)
		return withProxy(withProxy(today, pluginPath, password), serverPath, password)
	}
	today, redacted := nodeWith(password, localKey), files{}
	for name, content := range today {
		redacted[name] = string(plan.Redact([]byte(content)))
	}
	flags := []string{"--key=" + keyB, "--kms-api=v2", "--env=NO_PROXY=.internal"}
	result := today.change(t, flags...)
	for _, other := range []files{nodeWith("guess", otherKey), redacted} {
		same := other.change(t, flags...)
		must.Equal(t, "the plan", same.text(plan.PlanFile), result.text(plan.PlanFile))
		must.Equal(t, "the warnings", fmt.Sprint(same.Warnings, same.CarriesSecret), fmt.Sprint(result.Warnings, false))
	}
	after := today.after(t, result)
	must.Contain(t, after[pluginPath], password, keyB)
	must.Contain(t, after[configPath], localKey)
	for _, f := range result.Files {
		if !f.Private {
			lacks(t, f.Content, "1987", localKey)
		}
	}
}

func TestOnlyATypedPasswordTravelsInAPlan(t *testing.T) {
	today := withProxy(files{serverPath: server("1.34.3")}, serverPath, "inherited")
	today.refuses(t, "proxy has a password", install...)
	node(secretsOnA, "--kms-endpoint=https://me:password@kms.example.com").refuses(t, "holds a login", "--debug")
	must.Equal(t, "without a proxy", today.change(t, append(install, "--env=HTTPS_PROXY=")...).CarriesSecret, false)
	typed := today.change(t, append(install, "--env=HTTPS_PROXY=http://me:typed@proxy.example.com")...)
	must.Equal(t, "with a typed one", typed.CarriesSecret, true)
	must.Contain(t, fmt.Sprint(typed.Warnings), "scripts carry it")
}
