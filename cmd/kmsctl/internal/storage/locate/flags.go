// Package locate finds a cluster's etcd and its EncryptionConfiguration: from
// flags or, on a control-plane node, from kube-apiserver's manifest or unit.
package locate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// Flags say where etcd is. What they leave out comes from the node.
type Flags struct {
	Root, Manifests  string
	Snapshot         etcd.SnapshotFile
	Etcd             etcd.ServerOptions
	Prefix           string
	EncryptionConfig string
	// Node is what runs here. If it is nil, it is read when it is first needed.
	Node *deployment.Node

	takesSnapshot bool
}

// aliases are etcdctl's and kube-apiserver's names for the flags.
var aliases = map[string]string{
	"endpoints": "etcd-endpoints", "etcd-servers": "etcd-endpoints",
	"cacert": "etcd-cacert", "etcd-cafile": "etcd-cacert",
	"cert": "etcd-cert", "etcd-certfile": "etcd-cert",
	"key": "etcd-key", "etcd-keyfile": "etcd-key",
	"encryption-provider-config": "encryption-config",
}

// Add gives cmd the flags for a running etcd. Call it after the command has its
// own flags, whose names then win over an alias.
func (f *Flags) Add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Root, "root", "/", "the `folder` that holds the node's file system; ports are still this network's")
	flags.StringVar(&f.Manifests, "manifests", "", "the `folder` of static pods, below --root (default: the kubelet's)")
	flags.StringSliceVar(&f.Etcd.Endpoints, "etcd-endpoints", nil, "`URLs` of a running etcd (default: those of this node's kube-apiserver)")
	flags.StringVar(&f.Etcd.CAFile, "etcd-cacert", "", "`file` of the CA that signed etcd's certificate (default: kube-apiserver's)")
	flags.StringVar(&f.Etcd.CertFile, "etcd-cert", "", "`file` of the client certificate (default: kube-apiserver's)")
	flags.StringVar(&f.Etcd.KeyFile, "etcd-key", "", "`file` of the client certificate's key")
	flags.StringVar(&f.Prefix, "etcd-prefix", "", "kube-apiserver's `prefix` in etcd (default: this node's, or "+stored.DefaultPrefix+")")
	cobra.CheckErr(errors.Join(cmd.MarkFlagDirname("root"), cmd.MarkFlagDirname("manifests")))

	free := maps.Clone(aliases)
	maps.DeleteFunc(free, func(alias, _ string) bool { return flags.Lookup(alias) != nil })
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(free[name], name))
	})
	// An unset shell variable must not turn a command on some other etcd.
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if flags.Changed("etcd-endpoints") && len(f.Etcd.Endpoints) == 0 || f.takesSnapshot && flags.Changed("snapshot") && f.Snapshot.Path == "" {
			return errors.New("--snapshot or --etcd-endpoints is empty; give a value, or leave the flag out")
		}
		if flags.Changed("etcd-prefix") {
			f.Prefix = cmp.Or(f.Prefix, "/")
		}
		return f.check()
	}
}

// AddSnapshot gives cmd the flag --snapshot, which stands in for a running etcd.
func (f *Flags) AddSnapshot(cmd *cobra.Command) {
	f.takesSnapshot = true
	f.Snapshot.AddFlags(cmd.Flags())
}

func (f *Flags) check() error {
	switch info, err := os.Stat(f.Root); {
	case err != nil || !info.IsDir():
		return fmt.Errorf("--root %s is not a folder; name the one that holds the node's etc/kubernetes", f.Root)
	case f.Snapshot.Path != "" && len(f.Etcd.Endpoints) > 0:
		return errors.New("give one of --snapshot FILE and --etcd-endpoints URL")
	case f.Snapshot.Path != "" && f.hasCertificates():
		return errors.New("--etcd-cacert, --etcd-cert and --etcd-key go with --etcd-endpoints, not --snapshot")
	}
	return nil
}

func (f *Flags) hasCertificates() bool { return f.Etcd.CAFile+f.Etcd.CertFile+f.Etcd.KeyFile != "" }

// Tree returns the node's file system.
func (f *Flags) Tree() nodefs.Tree { return nodefs.Tree(cmp.Or(f.Root, "/")) }

// ErrNoAPIServer says that the flags leave something out, and that no
// kube-apiserver was found on this machine to supply it.
var ErrNoAPIServer = errors.New("found no kube-apiserver")

func (f *Flags) apiServer() (*deployment.APIServer, error) {
	manifests := f.Tree().ManifestsDir(f.Manifests)
	var unread []error
	if f.Node == nil {
		loaded := f.Tree().Load(manifests, deployment.Options{}, new(finding.Report))
		f.Node, unread = nodefs.Merge(loaded.Nodes), loaded.Unread
	}
	if f.Node.APIServer != nil {
		return f.Node.APIServer, nil
	}
	err := fmt.Errorf("%w in %s or among the systemd units", ErrNoAPIServer, f.Tree().Name(manifests))
	if len(unread) > 0 {
		err = fmt.Errorf("%w (%w)", err, unread[0])
	}
	return nil, err
}

// hostFile returns where to open the file that one of kube-apiserver's flags names.
func (f *Flags) hostFile(server *deployment.APIServer, flag deployment.Word, instead string) (string, error) {
	file, mounted := nodefs.OnHost(server.Process, flag.Text)
	if !mounted {
		return "", fmt.Errorf("%s: this flag of kube-apiserver names no file of the host; give %s", flag.Pos, instead)
	}
	return f.Tree().Real(file), nil
}
