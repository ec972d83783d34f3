// Package check is kmsctl check, which judges the files that install the plugin.
package check

import (
	"cmp"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// Command returns kmsctl check.
func Command() *cobra.Command {
	var options deployment.Options
	var format terminal.Format
	cmd := &cobra.Command{
		Use:   "check PATH...",
		Short: "Find mistakes in the files that install the plugin",
		Long: `Check reads pods, systemd units, an EncryptionConfiguration, a kops Cluster, a
kubeadm configuration or a KubeadmControlPlane, and the files embedded in them.
For a kube-apiserver in a workload it also reads the Secret or ConfigMap that
holds its EncryptionConfiguration.

It follows the socket through both pods' mounts to the host, and gives each
mistake's file, line, cause and fix. It needs no network.

A PATH is a file, a folder, or - for standard input. One file may have 4 MiB and
100 levels of nesting.

Exit status: 0 with no errors, 1 with some, 2 if a file could not be read, or
if the files hold neither a plugin nor an EncryptionConfiguration.`,
		Example: `  # A kubeadm node
  kmsctl check /etc/kubernetes/manifests /etc/kubernetes/kms/encryption-config.yaml

  # A kops cluster, straight from the state store
  kops get --name demo.k8s.local -o yaml | kmsctl check - encryption-config.yaml --kops-version 1.34

  # What would an upgrade break?
  kmsctl check deploy/ --kubernetes-version 1.34 -o json`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				return errors.New("name a file or a folder, as in: kmsctl check /etc/kubernetes")
			}
			inputs, err := deployment.List(paths, cmd.InOrStdin())
			if err != nil {
				return errors.New(terminal.Printable(err.Error()))
			}
			task := terminal.Begin(cmd.Context(), "reading files", len(inputs))
			defer task.End()
			options.FileRead = func() { task.Add(1) }
			var report finding.Report
			loaded := deployment.Load(inputs, options, &report)
			if len(loaded.Nodes) == 0 && len(loaded.Unread) == 0 {
				return nothingToCheck(len(inputs), &report)
			}
			check.Run(loaded, options, &report)
			task.End()
			err = cmp.Or(check.Incomplete(loaded), report.Print(cmd.OutOrStdout(), format))
			if err == nil && !slices.ContainsFunc(loaded.Nodes, func(n *deployment.Node) bool { return len(n.Plugins)+len(n.Configs) > 0 }) {
				return errors.New("the files hold neither the plugin nor an EncryptionConfiguration, so there is no verdict; name them too")
			}
			return err
		},
	}
	check.AddVersionFlags(cmd, &options)
	format.AddFlag(cmd)
	return cmd
}

func nothingToCheck(files int, report *finding.Report) error {
	message := "nothing to check in " + terminal.Plural(files, "file") + "; name the plugin's pod, the EncryptionConfiguration, " +
		"and kube-apiserver's pod or the kops, kubeadm or Cluster API file"
	for _, f := range report.Findings {
		message += "\n" + terminal.Printable(f.File+": "+f.Message+" ["+string(f.ID)+"]")
	}
	for _, note := range report.Notes {
		message += "\n" + terminal.Printable(note)
	}
	return errors.New(message)
}
