package render

import (
	"path"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// These methods give the templates what follows from a plan.

// Paths on a node.
const (
	configDir      = "/etc/kubernetes/kms"
	RecipientsPath = configDir + "/" + RecipientsFile
	KEKPath        = configDir + "/" + KEKFile
	CABundlePath   = configDir + "/" + CABundleFile
	awsConfigDir   = "/root/.aws"
	// keyIDAnnotation lets kmsctl status show the key id, of which kube-apiserver publishes only a hash.
	keyIDAnnotation = "aws-encryption-provider/key-id"
)

// A Mount shows a host path to a pod, at the same path.
type Mount struct {
	Name, Path, Type string
	ReadOnly         bool
}

var profileMount = Mount{"aws-config", awsConfigDir, "DirectoryOrCreate", true}

// A NodeFile is a generated file that goes onto each control-plane node.
type NodeFile struct {
	Name, Path, Mode, Group string
	Asset                   string // its name as a kops file asset
}

// Target is the name of the installer.
func (p *Plan) Target() string { return p.target.Name }

// Kubeadm reports whether the installer runs kubeadm.
func (p *Plan) Kubeadm() bool { return p.target.Kubeadm }

// Seccomp reports whether this release's pods have a seccompProfile field.
func (p *Plan) Seccomp() bool { return p.Kubernetes.AtLeast(releases.SeccompField) }

// PriorityClass is the plugin pod's priority class.
func (p *Plan) PriorityClass() string { return releases.NodeCriticalClass }

// Priority is the number that PriorityClass stands for.
func (p *Plan) Priority() int { return releases.NodeCriticalPriority }

// KubeadmUser is the user of a kube-apiserver that kubeadm runs without root.
func (p *Plan) KubeadmUser() string { return releases.KubeadmAPIServerUser }

// KeyIDAnnotation names the pod's annotation that holds the key id.
func (p *Plan) KeyIDAnnotation() string { return keyIDAnnotation }

// SocketDir is the socket's folder.
func (p *Plan) SocketDir() string { return path.Dir(p.Socket) }

// ConfigPath is where a node keeps the EncryptionConfiguration.
func (p *Plan) ConfigPath() string { return configDir + "/" + ConfigFile }

func (p *Plan) socketMount() Mount {
	return Mount{Name: "kms-socket", Path: p.SocketDir(), Type: "DirectoryOrCreate"}
}

// APIServerMounts are the folders that kube-apiserver needs.
func (p *Plan) APIServerMounts() []Mount {
	return []Mount{{Name: "kms-config", Path: configDir, Type: "DirectoryOrCreate"}, p.socketMount()}
}

// PluginMounts are the folders and files that the plugin needs.
func (p *Plan) PluginMounts() []Mount {
	mounts := []Mount{p.socketMount()}
	for _, d := range p.deliveries() {
		mounts = append(mounts, d.mount())
	}
	if p.Profile {
		mounts = append(mounts, profileMount)
	}
	return mounts
}

// NodeFiles ends with the file that starts the plugin, after those that it needs.
func (p *Plan) NodeFiles() []NodeFile {
	var files []NodeFile
	for _, d := range p.deliveries() {
		files = append(files, d.nodeFile())
	}
	if p.Patches() != "" {
		files = append(files, patchFile(p.Patches()))
	}
	if !p.target.Kops {
		config := NodeFile{Name: ConfigFile, Path: p.ConfigPath(), Mode: "0600", Group: "root"}
		if p.Group != "" {
			config.Mode, config.Group = "0640", p.Group
		}
		files = append(files, config)
	}
	if p.target.Unit {
		return append(files, NodeFile{Name: UnitFile, Path: "/etc/systemd/system/" + UnitFile, Mode: "0644", Group: "root"})
	}
	return append(files, NodeFile{PodFile, p.manifestPath, "0600", "root", "aws-encryption-provider"})
}

// RuntimeDirectory is the socket's folder relative to /run, or empty if it is elsewhere.
func (p *Plan) RuntimeDirectory() string {
	if dir, ok := strings.CutPrefix(strings.TrimPrefix(p.SocketDir(), "/var"), "/run/"); ok {
		return dir
	}
	return ""
}

// Schema is the apiVersion of the fragment for kubeadm or Cluster API.
func (p *Plan) Schema() string {
	if p.target.Name == ClusterAPI {
		return releases.ControlPlaneGroup + "/" + p.ClusterAPI
	}
	return releases.KubeadmSchema(p.Kubernetes)
}

// ExtraArgsIsList reports whether Schema takes extraArgs as a list, not a map.
func (p *Plan) ExtraArgsIsList() bool { return releases.ExtraArgsIsList(p.Schema()) }

// JoinPreflight is the check that kubeadm join must ignore, if there is one.
func (p *Plan) JoinPreflight() string {
	if p.Kubernetes.Before(releases.JoinAllowsManifests) {
		return releases.JoinPreflightCheck
	}
	return ""
}

// KopsRoles suits every kops that can run this Kubernetes, so that the files
// still arrive after an upgrade. A release ignores a role that it does not know.
func (p *Plan) KopsRoles() []string {
	roles := []string{releases.KopsRoleMaster, releases.KopsRoleControlPlane, releases.KopsRoleAPIServer}
	if p.Kubernetes.AtLeast(releases.KopsControlPlaneRole) {
		return roles[1:]
	}
	return roles
}

// KopsPolicyKeys holds only keys that the release knows, since it refuses others.
func (p *Plan) KopsPolicyKeys() []string {
	keys := p.kopsRoleNames()
	if p.target.embeds {
		keys[0] = "master" // the YAML form never took the new name
	}
	return keys
}

func (p *Plan) kopsRoleNames() []string {
	switch {
	case p.Kops.AtLeast(releases.KopsControlPlaneRole):
		return []string{"control-plane", "apiserver"}
	case p.Kops.AtLeast(releases.KopsAPIServerNodes):
		return []string{"master", "apiserver"}
	}
	return []string{"master"}
}

// KMSFailsLiveness reports whether the kubelet restarts kube-apiserver when the plugin fails.
func (p *Plan) KMSFailsLiveness() bool {
	return p.Kubernetes.Before(releases.LivezIgnoresKMS) || p.target.Kops && p.Kops.Before(releases.KopsLivez)
}

// excludedChecks leaves room for the providers that a later change adds.
func excludedChecks(providers int) []string { return releases.KMSHealthChecks(max(providers, 4)) }

// LivezWithoutKMS is the path for kube-apiserver's liveness and startup probes.
func (p *Plan) LivezWithoutKMS() string { return plan.Excluding("/livez", excludedChecks(1)) }

// Patches is the folder of kubeadm's patches, if one is needed and can be named.
func (p *Plan) Patches() string {
	if p.target.Kubeadm && p.KMSFailsLiveness() && p.Kubernetes.AtLeast(releases.KubeadmPatches) {
		return releases.LivenessPatchDir
	}
	return ""
}

func patchFile(dir string) NodeFile {
	return NodeFile{Name: PatchFile, Path: path.Join(dir, PatchFile), Mode: "0644", Group: "root"}
}
