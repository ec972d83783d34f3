// Package render checks the options of an installation, and renders its files.
package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// Options are the flags of kmsctl generate, as they were typed.
type Options struct {
	Image, Binary                string
	Kubernetes, Kops, ClusterAPI string
	KeyARNs                      []string
	Rootless, PodSecurityPolicy  bool
	KMSAPI                       string
	Env                          []string
	CABundle                     string
	SELinux                      bool
	Daemon                       DaemonFlags

	// These are for Stages alone.
	CurrentKeyARN, ManifestsDir string
	Prune, ToUpstream           bool
}

// Values for help and messages.
const (
	ExampleKey    = "arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab"
	ExampleImage  = "registry.example.com/aws-encryption-provider:v1"
	DefaultBinary = "/usr/bin/aws-encryption-provider"
)

// A Plan is a command line that has been checked: all that the templates need.
type Plan struct {
	target           Target
	Kubernetes, Kops releases.Version
	KopsAssumed      bool
	ClusterAPI       string
	Image, Binary    string
	Args             []string // the daemon's
	Socket           string
	Group            string // who may open the socket, besides root
	Health           health
	KeyID            string
	RoleName         string
	Env              map[string]string
	MemoryMiB        int
	// delivered holds each file that the plugin reads on a node, by name.
	delivered    map[string]delivery
	manifestPath string // of the plugin's pod

	NodePolicy Policy // for the identity that the plugin starts with
	KeyPolicy  Policy // for the one that calls KMS: the same, without a role

	Rootless, PodSecurityPolicy, SELinux      bool
	KMSv2, Alias, Replicas, Profile, Envelope bool

	Warnings config.Problems
}

// planner gathers a plan, and every problem on the way.
type planner struct {
	Plan
	options  *Options
	flags    DaemonFlags
	problems config.Problems

	arns             []keyname.Name // that --key may name, its present target first
	keks             [][]byte
	recipientsDigest string
}

func newPlanner(t Target, o *Options) *planner {
	p := &planner{options: o, flags: maps.Clone(o.Daemon)}
	p.target, p.Rootless, p.PodSecurityPolicy, p.SELinux = t, o.Rootless, o.PodSecurityPolicy, o.SELinux
	p.Env, p.delivered, p.manifestPath = map[string]string{}, map[string]delivery{}, releases.ManifestsDir+"/"+PodFile
	return p
}

func (p *planner) refuse(flag, cause, fix string) {
	p.problems = append(p.problems, config.Problem{Flag: "--" + flag, Cause: cause, Fix: fix})
}

func (p *planner) warn(flag, cause, fix string) {
	p.Warnings = append(p.Warnings, config.Problem{Flag: "--" + flag, Cause: cause, Fix: fix})
}

// New checks the options for a target. Its error is config.Problems.
func New(t Target, o *Options) (*Plan, error) {
	p := newPlanner(t, o)
	p.readVersions()
	if err := p.readInstallation(); err != nil {
		return nil, err
	}
	if p.Kubernetes.AtLeast(releases.KMSv1Disabled) && !p.KMSv2 {
		p.refuse("kms-api", "Kubernetes "+p.Kubernetes.Short()+" has KMS v1 turned off", "give v2, or leave the flag out")
		return nil, p.problems
	}
	return &p.Plan, nil
}

// readInstallation reads the options of a plugin that is new to its nodes.
func (p *planner) readInstallation() error {
	p.readProgram()
	if daemon, ok := p.readDaemonFlags(); ok {
		p.readSocket(daemon.Keys[0].Socket)
		p.readGroup(daemon)
		p.readHealth(daemon)
		p.readFiles(daemon)
		p.readKey(daemon)
		p.Profile, p.Envelope = daemon.Profile != "", daemon.Format == ciphertext.Envelope
		p.MemoryMiB, p.Env[memoryLimitVariable] = memoryMiB(daemon), memoryLimit(daemon)
		p.readEnvironment(daemon)
		p.refuseUnmountedFiles()
		if daemon.RecoveryRecipientsFile != "" && !p.Kubernetes.IsZero() && !p.KMSv2 {
			p.refuseRecipients()
		}
	}
	if len(p.problems) > 0 {
		return p.problems
	}
	p.Args, p.KeyID = p.flags.args(), p.wanted(0).KeyID()
	final, err := config.Parse(p.Args)
	p.addWarnings(final)
	return err
}

func (p *planner) addWarnings(daemon config.Config) {
	p.Warnings = append(p.Warnings, daemon.Warnings...)
	if daemon.Format == ciphertext.Envelope && daemon.KEKFile == "" {
		p.warn("format", "without --kek-file each node makes its own KEK, so what one writes while KMS is down the others cannot read, "+
			"and their lists of Secrets fail", "make a shared one with 'kmsctl kek', and give --kek-file")
	}
}

func (p *planner) readKMSAPI() {
	switch api := strings.ToLower(usertext.Tidy(p.options.KMSAPI)); {
	case api == "":
		p.KMSv2 = p.Kubernetes.AtLeast(releases.KMSv1Disabled)
	case api != "v1" && api != "v2":
		p.refuse("kms-api", fmt.Sprintf("%.80q is not a version of the KMS API", api), "give v1 or v2")
	case api == "v2" && p.Kubernetes.Before(releases.KMSv2Usable):
		p.refuse("kms-api", "KMS v2 needs Kubernetes "+releases.KMSv2Usable.Short(), "upgrade Kubernetes first")
	default:
		p.KMSv2 = api == "v2"
	}
}

func (p *planner) readVersions() {
	const flag = "kubernetes-version"
	p.ClusterAPI = strings.TrimSpace(p.options.ClusterAPI)
	if p.target.Name == ClusterAPI && p.ClusterAPI != "v1beta1" && p.ClusterAPI != "v1beta2" {
		p.refuse("cluster-api-version", fmt.Sprintf("%q is not an API version that can be written", p.ClusterAPI),
			"give v1beta1 (Cluster API 1.0 to 1.10) or v1beta2 (from 1.11)")
	}
	if p.Kubernetes = p.readVersion(flag, p.options.Kubernetes); p.Kubernetes.IsZero() {
		return
	}
	p.readKMSAPI()
	oldest := releases.EncryptionConfigStable
	if p.target.Kubeadm {
		oldest = releases.KubeadmV1beta2
	}
	if p.Kubernetes.Before(oldest) {
		p.refuse(flag, p.Kubernetes.Short()+" is too old for "+p.target.Name, "upgrade to "+oldest.Short()+" or later")
	}
	if p.PodSecurityPolicy && p.Kubernetes.AtLeast(releases.PodSecurityPolicyRemoved) {
		p.refuse("pod-security-policy", "Kubernetes "+p.Kubernetes.Short()+" has no such API",
			"remove the flag, and leave kube-system privileged or unlabelled for Pod Security Admission")
	}
	if p.Rootless && p.target.Kubeadm && p.Kubernetes.Before(releases.RootlessControlPlane) {
		p.refuse("rootless", "kubeadm "+p.Kubernetes.Short()+" always runs kube-apiserver as root",
			"remove the flag, or upgrade to "+releases.RootlessControlPlane.Short())
	}

	oldestKops := releases.Release(p.Kubernetes.Minor)
	if p.Kops = oldestKops; p.options.Kops == "" {
		p.KopsAssumed = oldestKops.Before(releases.KopsControlPlaneRole) // nothing has changed since
		return
	}
	if p.Kops = p.readVersion("kops-version", p.options.Kops); !p.Kops.IsZero() && p.Kops.Before(oldestKops) {
		p.refuse("kops-version", "kops "+p.Kops.Short()+" cannot run Kubernetes "+p.Kubernetes.Short(), "give what 'kops version' prints")
	}
}

func (p *planner) readVersion(flag, text string) releases.Version {
	v, err := releases.ParseVersion(text)
	switch {
	case text == "":
		p.refuse(flag, "it is missing", "give the control plane's, such as 1.34.3")
	case err != nil || v.Major != 1:
		p.refuse(flag, fmt.Sprintf("%.80q is not a release", text), "write it as 1.34 or v1.34.3")
	default:
		return v
	}
	return releases.Version{}
}

func (p *planner) readProgram() {
	if p.target.Unit {
		p.Binary = cmp.Or(p.options.Binary, DefaultBinary)
		if !path.IsAbs(p.Binary) || strings.HasSuffix(p.Binary, "/") || hasAwkwardCharacter(p.Binary, `"'\$`) {
			p.refuse("binary", fmt.Sprintf("systemd cannot run %.200q", p.Binary), "give the program's absolute path, without quotes, \\ or $")
		}
		return
	}
	const fix = "give the plugin's image, such as " + ExampleImage
	p.Image = usertext.Tidy(p.options.Image)
	if p.Image == "" {
		p.refuse("image", "it is missing", fix)
	} else if _, err := name.ParseReference(p.Image); err != nil {
		p.refuse("image", fmt.Sprintf("%.200q is not an image reference", p.Image), fix)
	}
}

func (p *planner) readDaemonFlags() (daemon config.Config, ok bool) {
	socket := config.DefaultSocket
	if p.target.Kops {
		socket = releases.KopsSocket
	}
	p.flags.setDefault("listen", socket)
	p.flags.setDefault("health-port", defaultHealthAddr)

	return p.parseDaemonFlags()
}

// parseDaemonFlags has the daemon's parser judge the flags that pass through.
func (p *planner) parseDaemonFlags() (daemon config.Config, ok bool) {
	before := len(p.problems)
	for _, flag := range slices.Sorted(maps.Keys(p.flags)) {
		if !utf8.ValidString(strings.Join(p.flags[flag], " ")) {
			p.refuse(flag, "it is not UTF-8, which Kubernetes and KMS need", "retype it")
		}
	}
	daemon, err := config.Parse(p.flags.args())
	var problems config.Problems
	switch {
	case len(usertext.TidyList(strings.Split(strings.Join(p.options.Daemon["key"], ","), ","))) > 1:
		p.refuse("key", "an installation is written for one key", "name the one that encrypts, and earlier ones in --previous-key")
	case errors.As(err, &problems):
		p.problems = append(p.problems, problems...)
	case len(p.options.Daemon["encryption-context"]) > 1:
		p.refuse("encryption-context", "the daemon would use only the first", "give it once, as name=value,name=value")
	}
	return daemon, len(p.problems) == before
}
