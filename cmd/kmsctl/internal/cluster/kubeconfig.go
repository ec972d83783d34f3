package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"mvdan.cc/sh/v3/syntax"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/version"
)

func loadingRules(path string) *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	rules.MigrationRules = nil // they would copy files in the home directory
	return rules
}

// loadKubeconfig finds the cluster as kubectl does, except that a file named on
// the command line never falls back to the cluster that this pod runs in.
func loadKubeconfig(path, context string) (*rest.Config, error) {
	rules, overrides := loadingRules(path), &clientcmd.ConfigOverrides{CurrentContext: context}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	if path != "" {
		file, err := rules.Load()
		if err != nil {
			return nil, fmt.Errorf("read --kubeconfig: %w", err)
		}
		loader = clientcmd.NewNonInteractiveClientConfig(*file, context, overrides, rules)
	}
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is selected; give --kubeconfig FILE, and --context if the file has no current-context")
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	config.UserAgent = "kmsctl/" + version.String()
	return config, nil
}

// kubectlFor names the context even where it is the current one, which may change.
func kubectlFor(path, context string) string {
	if file, err := loadingRules(path).Load(); err == nil && context == "" {
		context = file.CurrentContext
	}
	command := "kubectl"
	for _, flag := range [][2]string{{"--kubeconfig", path}, {"--context", context}} {
		if word, err := syntax.Quote(flag[1], syntax.LangBash); err == nil && flag[1] != "" {
			command += " " + flag[0] + "=" + word
		}
	}
	return command
}

// CheckKubeconfig fails if the options select no cluster. It calls none.
func (o Options) CheckKubeconfig() error {
	_, err := loadKubeconfig(o.Kubeconfig, o.Context)
	return err
}

func contextNames(path string) []string {
	file, err := loadingRules(path).Load()
	if err != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(file.Contexts))
}
