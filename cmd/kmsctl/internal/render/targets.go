package render

import (
	"slices"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
)

// The names of the generated files.
const (
	PodFile        = "aws-encryption-provider.yaml"
	UnitFile       = "aws-encryption-provider.service"
	ConfigFile     = "encryption-config.yaml"
	RecipientsFile = "recovery-recipients.txt"
	KEKFile        = "shared-keks.txt"
	CABundleFile   = "ca-bundle.pem"
	PatchFile      = releases.LivenessPatchFile
	NodePolicyFile = "iam-policy.json"
	RolePolicyFile = "role-policy.json"
	PSPFile        = "pod-security-policy.yaml"
	StepsFile      = "STEPS.md"
)

// Values for help and messages.
const (
	ExampleKey    = "arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab"
	ExampleImage  = "registry.example.com/aws-encryption-provider:v1"
	DefaultBinary = "/usr/bin/aws-encryption-provider"
)

// A Target is one way to install the plugin.
type Target struct {
	Name     string
	Summary  string
	Example  string // flags that show what is particular to it
	fragment string // the installer's own file, if there is an installer
	Embeds   bool   // the fragment holds the files that go onto a node
	Kops     bool   // kops runs kube-apiserver
	Kubeadm  bool   // kubeadm runs kube-apiserver
	Unit     bool   // the plugin is a systemd service, not a static pod
}

// ReplacesNodes reports whether the installer owns the nodes' files.
func (t Target) ReplacesNodes() bool { return t.Kops || t.Embeds }

// TargetNamed returns one of Targets.
func TargetNamed(name string) Target {
	return Targets[slices.IndexFunc(Targets, func(t Target) bool { return t.Name == name })]
}

// ClusterAPI names the target for Cluster API.
const ClusterAPI = "cluster-api"

// Targets lists every way to install the plugin.
var Targets = []Target{
	{
		Name: "kops", Summary: "Write the fields of a kops Cluster",
		Example: "--kops-version 1.34", fragment: "cluster.yaml", Embeds: true, Kops: true,
	},
	{
		Name: "terraform", Summary: "Write the arguments of Terraform's kops_cluster",
		Example: "--kops-version 1.34", fragment: "kops-cluster.tf", Kops: true,
	},
	{
		Name: "kubeadm", Summary: "Write a static pod and kubeadm's configuration",
		Example: "--rootless", fragment: "kubeadm.yaml", Kubeadm: true,
	},
	{
		Name: ClusterAPI, Summary: "Write the fields of a KubeadmControlPlane",
		Example: "--cluster-api-version v1beta1", fragment: "control-plane.yaml", Embeds: true, Kubeadm: true,
	},
	{
		Name: "systemd", Summary: "Write a systemd service",
		Example: "--binary /usr/local/bin/aws-encryption-provider", Unit: true,
	},
	{
		Name: "pod", Summary: "Write a static pod, for any other installer",
		Example: "--encryption-context cluster=prod --env HTTPS_PROXY=http://proxy.example.com:3128",
	},
}
