package check

import (
	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
)

// AddVersionFlags gives cmd the flags that override the versions in the files.
func AddVersionFlags(cmd *cobra.Command, options *deployment.Options) {
	add := func(name string, version *releases.Version, usage string) {
		cmd.Flags().Func(name, usage, func(value string) (err error) {
			*version, err = releases.ParseVersion(value)
			return err
		})
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions))
	}
	add("kubernetes-version", &options.Kubernetes, "check for this `version` of Kubernetes, whatever the files say")
	add("kops-version", &options.Kops, "the `version` of kops; without it, any that can run the cluster's Kubernetes")
}
