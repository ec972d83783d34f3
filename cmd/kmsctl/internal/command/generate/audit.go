package generate

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster/audit"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/census"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/locate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

const (
	auditFile         = "audit.yaml"
	auditAlertFile    = "audit-alert.yaml"
	exampleAuditImage = "registry.example.com/aws-encryption-provider:kmsctl-v1"
)

// kubeadmEtcd is where kubeadm and Cluster API put etcd.
var kubeadmEtcd = etcd.ServerOptions{
	Endpoints: []string{"https://127.0.0.1:2379"},
	CAFile:    "/etc/kubernetes/pki/etcd/ca.crt",
	CertFile:  "/etc/kubernetes/pki/apiserver-etcd-client.crt",
	KeyFile:   "/etc/kubernetes/pki/apiserver-etcd-client.key",
}

type auditOptions struct {
	audit.Job
	node  locate.Flags
	out   string
	force bool
}

func auditCommand() *cobra.Command {
	var o auditOptions
	cmd := &cobra.Command{
		Use:   "audit --key KEY_ARN --image IMAGE [--out DIR]",
		Short: "A CronJob that proves each day what is encrypted, with its RBAC and an alert",
		Long: `Write a CronJob that runs "kmsctl status --require-key" on a control-plane node
each day, its RBAC, and a Prometheus alert. It mounts etcd's three TLS files,
which equal cluster-admin, and nothing else.

With --rewrite, each run first rewrites the objects that are stale, as they are
after the key has rotated under --track-key-material. It then may also list, get
and patch the resources.

Their paths and etcd's address come from the flags, then from this node's
kube-apiserver, and otherwise are kubeadm's.`,
		Example: `  kmsctl generate audit --image ` + exampleAuditImage + ` --out audit \
    --key ` + render.ExampleKey + `

  # For kops, away from its nodes
  kmsctl generate audit --image ` + exampleAuditImage + ` --out audit \
    --key ` + render.ExampleKey + ` \
    --etcd-endpoints https://127.0.0.1:4001 \
    --etcd-cacert /srv/kubernetes/kube-apiserver/etcd-ca.crt \
    --etcd-cert /srv/kubernetes/kube-apiserver/etcd-client.crt \
    --etcd-key /srv/kubernetes/kube-apiserver/etcd-client.key`,
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     cobra.NoFileCompletions,
		RunE:                  func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Key, "key", "", "the `ARN` of the key that everything must be under (required)")
	flags.StringVar(&o.Image, "image", "", "kmsctl's container image, which 'make push' tags kmsctl-TAG (required)")
	flags.StringSliceVar(&o.Resources, "resources", []string{"secrets"}, "resources, as the encryption configuration names them")
	flags.StringSliceVar(&o.Servers, "servers", nil, "`URLs` of the individual API servers (default those that the job can find)")
	flags.BoolVar(&o.Rewrite, "rewrite", false, "have each run rewrite stale objects before its proof")
	cluster.AddQuotaFlag(cmd, &o.EtcdQuota)
	flags.StringVar(&o.out, "out", "", "write the files into this `folder` instead of printing them")
	flags.BoolVar(&o.force, "force", false, "replace files that are already in that folder")
	o.node.Add(cmd)
	ownFlagsOnly(cmd)
	return cmd
}

func (o *auditOptions) run(cmd *cobra.Command) error {
	if err := errors.Join(o.readClaim(), o.findEtcd(cmd.ErrOrStderr())); err != nil {
		return err
	}
	manifests, err := o.Manifests()
	if err != nil {
		return err
	}
	if o.out == "" {
		// The alert is no Kubernetes object, and the stream must be one that kubectl takes.
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s---\n# File: %s\n%s\n", manifests, auditAlertFile, render.PrefixLines("# ", audit.Alert))
		return err
	}
	if err := render.Write(o.out, []render.Output{{Name: auditFile, Content: manifests}, {Name: auditAlertFile, Content: audit.Alert}}, o.force); err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), `wrote %s, for kubectl apply -f
wrote %s, for Prometheus's rule_files

The alert fires until a run has passed. To run it at once:
  kubectl --context "$CONTEXT" -n %s create job --from=cronjob/%[4]s "%[4]s-$(date +%%s)"
`, terminal.Printable(filepath.Join(o.out, auditFile)), terminal.Printable(filepath.Join(o.out, auditAlertFile)), cluster.AuditNamespace, cluster.AuditName)
	return err
}

func (o *auditOptions) readClaim() error {
	var errs []error
	if key, err := census.ParseKey(o.Key); err != nil {
		errs = append(errs, fmt.Errorf("--key: %w", err))
	} else {
		o.Key = key.String()
	}
	o.Image = usertext.Tidy(o.Image)
	if _, err := name.ParseReference(o.Image); err != nil {
		errs = append(errs, fmt.Errorf("--image: %.200q is not an image reference; give kmsctl's, such as %s", o.Image, exampleAuditImage))
	}
	if o.Resources = census.ParseResources(o.Resources); len(o.Resources) == 0 {
		errs = append(errs, errors.New("--resources is empty; name at least one, such as secrets"))
	}
	var err error
	o.Servers, err = cluster.ParseServers(o.Servers)
	return errors.Join(append(errs, err)...)
}

func (o *auditOptions) findEtcd(stderr io.Writer) error {
	var err error
	o.Etcd, o.Prefix, err = o.node.OnHost()
	if errors.Is(err, locate.ErrNoAPIServer) {
		err = nil
		if len(o.Etcd.Endpoints) == 0 {
			o.Etcd.Endpoints = kubeadmEtcd.Endpoints
			terminal.Warn(stderr, "this is no control-plane node, so etcd is taken to be where kubeadm puts it; for another installer see --help")
		}
		if strings.Contains(strings.Join(o.Etcd.Endpoints, ""), "https://") {
			o.Etcd.CAFile, o.Etcd.CertFile, o.Etcd.KeyFile =
				cmp.Or(o.Etcd.CAFile, kubeadmEtcd.CAFile), cmp.Or(o.Etcd.CertFile, kubeadmEtcd.CertFile), cmp.Or(o.Etcd.KeyFile, kubeadmEtcd.KeyFile)
		}
	}
	for _, file := range []*string{&o.Etcd.CAFile, &o.Etcd.CertFile, &o.Etcd.KeyFile} {
		if *file = usertext.Tidy(*file); *file != "" && (!path.IsAbs(*file) || path.Clean(*file) != *file || strings.Contains(*file, ":")) {
			err = errors.Join(err, fmt.Errorf("%.200q cannot be mounted; give each of etcd's files by its full path on the nodes, with no colon", *file))
		}
	}
	return err
}
