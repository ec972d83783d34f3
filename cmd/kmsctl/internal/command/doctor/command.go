// Package doctor is the command kmsctl doctor.
package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/doctor"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/pod"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

type options struct {
	where     locate.Flags
	api       cluster.Options
	skipEtcd  bool
	versions  deployment.Options
	nodeImage string
	format    terminal.Format
	serve     bool
}

// Command returns kmsctl doctor.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Test the plugin on control-plane nodes, or a key before you install",
		Long: `Doctor finds the manifests of the control-plane node that it runs on, checks them
as 'kmsctl check' does, and then tests what is live: the socket, a KMS v1 and v2
round trip, health, who AWS thinks the plugin is, each key and replica, the
clock, and etcd's certificates. It calls AWS with the plugin's own flags,
environment and credential files, and says when it cannot.

It also answers whether this node will read everything after a restart: it opens
all that etcd holds through kube-apiserver's providers and their sockets, and each
wrapped key again under the flags in the plugin's files; where those are filled
in at start, give them here. On KMS v1 in the direct format, that makes two calls
to KMS for each object.

With --node-image it tests every control-plane node at once, from any machine
that has the cluster's kubeconfig. Each node gets a short-lived pod that is root
there, and the files that other flags name are the node's.

Against kubernetes-sigs/aws-encryption-provider it also warns of what a switch
would change. With --key and no plugin running it tests just that key, with this
shell's credentials.

It changes nothing on a node. A test that gets no answer ends within 15 seconds.

Exit status: 0 with no errors, 1 with some, 2 if it could not run.`,
		Example: `  # On a control-plane node
  sudo kmsctl doctor --kubeconfig /etc/kubernetes/admin.conf

  # Every control-plane node, from your own machine
  kmsctl doctor --context prod --node-image "$KMSCTL_IMAGE"

  # Before installing: may this node use the key, at home and in a replica?
  kmsctl doctor --key alias/k8s --region eu-west-1 --replica-regions eu-central-1

  # Before a move to another region: will these flags open what is stored?
  sudo kmsctl doctor --key "$NEW_KEY_ARN" --previous-key "$OLD_KEY_ARN"`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("doctor takes no argument; for another tree give --root %s, and for files use 'kmsctl check'", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.skipEtcd, "skip-etcd", false, "do not read etcd, as before the cluster exists; a pass then says nothing about stored data")
	flags.StringVar(&o.api.Kubeconfig, "kubeconfig", "", "kubeconfig `file` for --node-image; on a node, also test that every control-plane node has its mirror pod")
	flags.StringVar(&o.api.Context, "context", "", "kubeconfig context (default the current one)")
	pod.AddFlag(cmd, &o.nodeImage)
	flags.BoolVar(&o.serve, doctor.ServeFlag, false, "")
	config.AddFlags(flags, doctor.KeyFlags...)
	for _, name := range doctor.KeyFlags {
		flag := flags.Lookup(name)
		if flag.Usage = "with --key: " + flag.Usage; name == "key" {
			flag.Usage = "test this KMS `key`: id, ARN, alias or alias ARN"
		}
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions))
	}
	check.AddVersionFlags(cmd, &o.versions)
	o.format.AddFlag(cmd)
	o.where.Add(cmd)
	cobra.CheckErr(flags.MarkHidden(doctor.ServeFlag))
	return cmd
}

func (o options) run(cmd *cobra.Command) error {
	if o.serve {
		return doctor.Serve(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
	}
	wanted := doctor.Options{
		Root: o.where.Root, Manifests: o.where.Manifests, Etcd: o.where.Etcd, EtcdPrefix: o.where.Prefix, SkipEtcd: o.skipEtcd,
		Kubernetes: o.versions.Kubernetes, Kops: o.versions.Kops, Key: config.Given(cmd.Flags()),
	}
	maps.DeleteFunc(wanted.Key, func(name string, _ []string) bool { return !slices.Contains(doctor.KeyFlags, name) })
	if err := wanted.CheckKey(); err != nil {
		return err
	}
	if o.nodeImage != "" {
		return o.onEveryNode(cmd, wanted)
	}
	if o.api.Kubeconfig != "" || o.api.Context != "" {
		if err := o.api.CheckKubeconfig(); err != nil {
			return err
		}
		o.api.RetryFor = time.Second // a server that is down is a finding
		wanted.Cluster = &o.api
	}
	report, err := doctor.Examine(cmd.Context(), wanted)
	if report == nil {
		return err
	}
	return cmp.Or(err, report.Print(cmd.OutOrStdout(), o.format))
}

func (o options) onEveryNode(cmd *cobra.Command, wanted doctor.Options) error {
	switch {
	case cmd.Flags().Changed("root"):
		return errors.New("give one of --root and --node-image; a pod sees its node's files at /")
	case cmd.Flags().Changed("kubeconfig") && o.api.Kubeconfig == "":
		return errors.New("--kubeconfig is empty; name a file, or leave the flag out to use the default cluster")
	}
	o.api.Note = func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), terminal.Printable(line)) }
	o.api.RetryFor = 30 * time.Second
	c, err := cluster.Connect(cmd.Context(), o.api)
	if err != nil {
		return fmt.Errorf("%w; without an API server, run 'sudo kmsctl doctor' on a node", err)
	}
	nodes, err := c.ControlPlane(cmd.Context())
	if err != nil {
		return err
	} else if len(nodes) == 0 {
		return fmt.Errorf("no Node has the label %s, so there is none to test; a hosted control plane has no such nodes", cluster.ControlPlaneLabels[0])
	}
	pods := pod.New(c, o.nodeImage, o.api.Note)
	defer pods.Close()
	return printNodes(cmd.OutOrStdout(), o.format, doctor.ExamineNodes(cmd.Context(), nodes, pods.Run, wanted))
}
