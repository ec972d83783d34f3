// Package planner turns the flags of a wanted state into files: those of a new
// cluster with Install, and a plan for a running one with Change or ChangeNode.
package planner

import (
	"errors"
	"slices"

	"github.com/spf13/pflag"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
)

// Options are the flags of a wanted state, as they were typed.
type Options struct {
	// Target is how the plugin is installed. For a running cluster the zero Target leaves it to the files.
	Target render.Target

	Image, Binary                string
	Kubernetes, Kops, ClusterAPI string
	KeyARNs                      []string
	Resources                    []string
	Rootless, PodSecurityPolicy  bool
	KMSAPI                       string
	Env                          []string
	CABundle                     string
	SELinux                      bool
	Daemon                       DaemonFlags

	// These are for a running cluster alone.
	CurrentKeyARN, ManifestsDir string
	Prune, ToUpstream, Off      bool
	// RunningKubernetes is the release that the API reports, for files that name none.
	RunningKubernetes string
}

// RunningFlags are those that only a running cluster takes.
var RunningFlags = []string{"current-key-arn", "prune", "to-upstream", "off", "manifests"}

// AddFlags offers the flags that every target takes.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Image, "image", "", "the plugin's container image (required for a new plugin, except for systemd)")
	flags.StringVar(&o.Kubernetes, "kubernetes-version", "", "the control plane's version, such as 1.34.3 (required unless today's files say it)")
	flags.StringSliceVar(&o.KeyARNs, "key-arn", nil, "for the policy, the key ARN behind an alias or key id; repeat it for each key that an alias will name")
	flags.StringSliceVar(&o.Resources, "resources", nil, "`resources` to encrypt beside Secrets, such as configmaps, widgets.example.com, *.apps or *.*; with --off, the only ones to decrypt")
	flags.StringVar(&o.KMSAPI, "kms-api", "", "the KMS API's `version`, v1 or v2 (default: v2 if --kubernetes-version is 1.29 or later, or else today's, or v1)")
	flags.StringArrayVar(&o.Env, "env", nil, "`NAME=VALUE` for the plugin, such as HTTPS_PROXY or AWS_USE_FIPS_ENDPOINT; repeatable")
	flags.Var(fileName{&o.CABundle}, CABundleFlag, "a `file` of PEM certificates on this machine, for the plugin to trust instead of the usual roots")
	flags.StringVar(&o.CurrentKeyARN, "current-key-arn", "", "on a running cluster, the key `ARN` behind today's alias or key id")
	flags.BoolVar(&o.Prune, "prune", false, "on a running cluster, also drop each provider, key and context that only reads")
	flags.BoolVar(&o.ToUpstream, "to-upstream", false, "on a running cluster, --image or --binary is kubernetes-sigs/aws-encryption-provider")
	flags.BoolVar(&o.Off, "off", false, "on a running cluster, go back to plaintext, and remove the plugin once nothing uses it")
	o.Daemon = DaemonFlags{}
	o.Daemon.AddTo(flags)
}

// AddTargetFlags offers the flags that are particular to any of the targets.
func (o *Options) AddTargetFlags(flags *pflag.FlagSet, targets ...render.Target) {
	some := func(has func(render.Target) bool) bool { return slices.ContainsFunc(targets, has) }
	if some(func(t render.Target) bool { return t.Kops }) {
		flags.StringVar(&o.Kops, "kops-version", "", "the version of kops (default: that of Kubernetes, its lower bound)")
	}
	if some(func(t render.Target) bool { return !t.Kops }) {
		flags.BoolVar(&o.Rootless, "rootless", false, "kube-apiserver does not run as root: share the socket with the group in --socket-group")
	}
	if some(func(t render.Target) bool { return t.Name == render.ClusterAPI }) {
		flags.StringVar(&o.ClusterAPI, "cluster-api-version", defaultClusterAPI, "the API version of the KubeadmControlPlane: v1beta1 or v1beta2")
	}
	if some(func(t render.Target) bool { return t.Unit }) {
		flags.StringVar(&o.Binary, "binary", "", "where the daemon is on a node (default "+render.DefaultBinary+")")
	}
	if some(func(t render.Target) bool { return !t.Unit }) {
		flags.BoolVar(&o.SELinux, "selinux", false, "give the pod the label spc_t, for nodes that enforce SELinux")
		flags.BoolVar(&o.PodSecurityPolicy, "pod-security-policy", false, "add a PodSecurityPolicy and its binding (Kubernetes up to 1.24)")
	}
	if some(func(t render.Target) bool { return !t.ReplacesNodes() }) {
		flags.StringVar(&o.ManifestsDir, "manifests", "", "on a running cluster, the nodes' `folder` of static pods (default "+releases.ManifestsDir+")")
	}
}

// AddNodeFlags offers every flag that ChangeNode can use.
func (o *Options) AddNodeFlags(flags *pflag.FlagSet) {
	o.AddFlags(flags)
	o.AddTargetFlags(flags, slices.DeleteFunc(slices.Clone(render.Targets), render.Target.ReplacesNodes)...)
}

const defaultClusterAPI = "v1beta2"

// fileName is a flag that an unset shell variable must not turn off.
type fileName struct{ to *string }

func (f fileName) String() string { return *f.to }
func (fileName) Type() string     { return "string" }

func (f fileName) Set(name string) error {
	if *f.to = name; name == "" {
		return errors.New("it is empty; name a file, or leave it out")
	}
	return nil
}
