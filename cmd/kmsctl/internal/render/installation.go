package render

import (
	"net"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// An Installation is a plugin as its files are to have it: all that the templates need.
type Installation struct {
	Target           Target
	Kubernetes, Kops releases.Version
	KopsAssumed      bool
	ClusterAPI       string
	Resources        []string // that a new cluster encrypts

	Image, Binary string
	ManifestPath  string   // of the plugin's pod or unit
	Args          []string // the daemon's
	Socket        string
	Group         string // who may open the socket, besides root
	Health        Health
	KeyID         string
	Env           map[string]string
	MemoryMiB     int
	// Delivered holds each file that the plugin reads on a node, by name.
	Delivered map[string]Delivery

	NodePolicy Policy // for the identity that the plugin starts with
	KeyPolicy  Policy // for the one that calls KMS: the same, without a role
	RoleName   string

	Rootless, PodSecurityPolicy, SELinux      bool
	KMSv2, Alias, Replicas, Profile, Envelope bool
	removed                                   bool // by a plan's last stage
}

// Loopback is where a node reaches its own plugin.
const Loopback = "127.0.0.1"

// Health says where the node reaches the daemon's HTTP port.
type Health struct {
	Host      string
	Port      int
	LivezPath string
}

// HealthOf returns where a daemon with that configuration is found.
func HealthOf(daemon config.Config) Health {
	// The daemon's parser has accepted both parts.
	host, port, _ := net.SplitHostPort(daemon.HealthAddr)
	number, _ := strconv.Atoi(port)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = Loopback
	}
	// The kubelet reads the path as part of a URL.
	return Health{host, number, (&url.URL{Path: daemon.LivezPath}).EscapedPath()}
}

// ReadyURL answers once the daemon can use its keys.
func (h Health) ReadyURL() string {
	return (&url.URL{Scheme: "http", Host: net.JoinHostPort(h.Host, strconv.Itoa(h.Port)), Path: "/readyz"}).String()
}

// MemoryMiB is what the daemon needs under its heaviest load (docs/performance.md),
// and 1 KiB for each entry of its caches.
func MemoryMiB(daemon config.Config) int { return 96 + (daemon.CacheSize*len(daemon.Keys)+1023)/1024 }

// Paths on a node.
const (
	ConfigDir      = "/etc/kubernetes/kms"
	RecipientsPath = ConfigDir + "/" + RecipientsFile
	KEKPath        = ConfigDir + "/" + KEKFile
	CABundlePath   = ConfigDir + "/" + CABundleFile
	AWSConfigDir   = "/root/.aws"
	// keyIDAnnotation lets kmsctl status show the key id, of which kube-apiserver publishes only a hash.
	keyIDAnnotation = "aws-encryption-provider/key-id"
)

// A Mount shows a host path to a pod, at the same path.
type Mount struct {
	Name, Path, Type string
	ReadOnly         bool
}

var profileMount = Mount{"aws-config", AWSConfigDir, "DirectoryOrCreate", true}

// A NodeFile is a generated file that goes onto each control-plane node.
type NodeFile struct {
	Name, Path, Mode, Group string
	Asset                   string // its name as a kops file asset
}

// Kubeadm reports whether the installer runs kubeadm.
func (p *Installation) Kubeadm() bool { return p.Target.Kubeadm }

// Seccomp reports whether this release's pods have a seccompProfile field.
func (p *Installation) Seccomp() bool { return p.Kubernetes.AtLeast(releases.SeccompField) }

// PriorityClass is the plugin pod's priority class.
func (p *Installation) PriorityClass() string { return releases.NodeCriticalClass }

// Priority is the number that PriorityClass stands for.
func (p *Installation) Priority() int { return releases.NodeCriticalPriority }

// KubeadmUser is the user of a kube-apiserver that kubeadm runs without root.
func (p *Installation) KubeadmUser() string { return releases.KubeadmAPIServerUser }

// KeyIDAnnotation names the pod's annotation that holds the key id.
func (p *Installation) KeyIDAnnotation() string { return keyIDAnnotation }

// SocketDir is the socket's folder.
func (p *Installation) SocketDir() string { return path.Dir(p.Socket) }

// ConfigPath is where a node keeps the EncryptionConfiguration.
func (p *Installation) ConfigPath() string { return ConfigDir + "/" + ConfigFile }

func (p *Installation) socketMount() Mount {
	return Mount{Name: "kms-socket", Path: p.SocketDir(), Type: "DirectoryOrCreate"}
}

// APIServerMounts are the folders that kube-apiserver needs.
func (p *Installation) APIServerMounts() []Mount {
	return []Mount{{Name: "kms-config", Path: ConfigDir, Type: "DirectoryOrCreate"}, p.socketMount()}
}

// PluginMounts are the folders and files that the plugin needs.
func (p *Installation) PluginMounts() []Mount {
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
func (p *Installation) NodeFiles() []NodeFile {
	var files []NodeFile
	for _, d := range p.deliveries() {
		files = append(files, d.nodeFile())
	}
	if p.Patches() != "" {
		files = append(files, patchFile(p.Patches()))
	}
	if !p.Target.Kops {
		config := NodeFile{Name: ConfigFile, Path: p.ConfigPath(), Mode: "0600", Group: "root"}
		if p.Group != "" {
			config.Mode, config.Group = "0640", p.Group
		}
		files = append(files, config)
	}
	if p.removed {
		return files
	}
	if p.Target.Unit {
		return append(files, NodeFile{Name: UnitFile, Path: "/etc/systemd/system/" + UnitFile, Mode: "0644", Group: "root"})
	}
	return append(files, NodeFile{PodFile, p.ManifestPath, "0600", "root", "aws-encryption-provider"})
}

// RuntimeDirectory is the socket's folder relative to /run, or empty if it is elsewhere.
func (p *Installation) RuntimeDirectory() string {
	if dir, ok := strings.CutPrefix(strings.TrimPrefix(p.SocketDir(), "/var"), "/run/"); ok {
		return dir
	}
	return ""
}

// Schema is the apiVersion of the fragment for kubeadm or Cluster API.
func (p *Installation) Schema() string {
	if p.Target.Name == ClusterAPI {
		return releases.ControlPlaneGroup + "/" + p.ClusterAPI
	}
	return releases.KubeadmSchema(p.Kubernetes)
}

// ExtraArgsIsList reports whether Schema takes extraArgs as a list, not a map.
func (p *Installation) ExtraArgsIsList() bool { return releases.ExtraArgsIsList(p.Schema()) }

// JoinPreflight is the check that kubeadm join must ignore, if there is one.
func (p *Installation) JoinPreflight() string {
	if p.Kubernetes.Before(releases.JoinAllowsManifests) {
		return releases.JoinPreflightCheck
	}
	return ""
}

// KopsRoles suits every kops that can run this Kubernetes, so that the files
// still arrive after an upgrade. A release ignores a role that it does not know.
func (p *Installation) KopsRoles() []string {
	roles := []string{releases.KopsRoleMaster, releases.KopsRoleControlPlane, releases.KopsRoleAPIServer}
	if p.Kubernetes.AtLeast(releases.KopsControlPlaneRole) {
		return roles[1:]
	}
	return roles
}

// KopsPolicyKeys holds only keys that the release knows, since it refuses others.
func (p *Installation) KopsPolicyKeys() []string {
	keys := p.kopsRoleNames()
	if p.Target.Embeds {
		keys[0] = "master" // the YAML form never took the new name
	}
	return keys
}

func (p *Installation) kopsRoleNames() []string {
	switch {
	case p.Kops.AtLeast(releases.KopsControlPlaneRole):
		return []string{"control-plane", "apiserver"}
	case p.Kops.AtLeast(releases.KopsAPIServerNodes):
		return []string{"master", "apiserver"}
	}
	return []string{"master"}
}

// KMSFailsLiveness reports whether the kubelet restarts kube-apiserver when the plugin fails.
func (p *Installation) KMSFailsLiveness() bool {
	return p.Kubernetes.Before(releases.LivezIgnoresKMS) || p.Target.Kops && p.Kops.Before(releases.KopsLivez)
}

// excludedChecks leaves room for the providers that a later change adds.
func excludedChecks(providers int) []string { return releases.KMSHealthChecks(max(providers, 4)) }

// LivezWithoutKMS is the path for kube-apiserver's liveness and startup probes.
func (p *Installation) LivezWithoutKMS() string { return plan.Excluding("/livez", excludedChecks(1)) }

// Patches is the folder of kubeadm's patches, if one is needed and can be named.
func (p *Installation) Patches() string {
	if p.Target.Kubeadm && p.KMSFailsLiveness() && p.Kubernetes.AtLeast(releases.KubeadmPatches) {
		return releases.LivenessPatchDir
	}
	return ""
}

func patchFile(dir string) NodeFile {
	return NodeFile{Name: PatchFile, Path: path.Join(dir, PatchFile), Mode: "0644", Group: "root"}
}
