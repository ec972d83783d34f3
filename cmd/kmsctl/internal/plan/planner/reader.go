package planner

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
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/state"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// A reader turns the options into an installation, and gathers every problem on the way.
type reader struct {
	render.Installation
	options            Options
	flags              DaemonFlags
	problems, warnings config.Problems

	arns             []keyname.Name // that --key may name, its present target first
	keks             [][]byte
	recipientsDigest string
}

func newReader(o Options) *reader {
	r := &reader{options: o, flags: DaemonFlags{}}
	maps.Copy(r.flags, o.Daemon)
	r.Target, r.Rootless, r.PodSecurityPolicy, r.SELinux = o.Target, o.Rootless, o.PodSecurityPolicy, o.SELinux
	r.Env, r.Delivered, r.ManifestPath = map[string]string{}, map[string]render.Delivery{}, releases.ManifestsDir+"/"+render.PodFile
	return r
}

func (r *reader) refuse(flag, cause, fix string) {
	r.problems = append(r.problems, config.Problem{Flag: "--" + flag, Cause: cause, Fix: fix})
}

func (r *reader) warn(flag, cause, fix string) {
	r.warnings = append(r.warnings, config.Problem{Flag: "--" + flag, Cause: cause, Fix: fix})
}

// Install returns the files of a new cluster, with the steps last.
func Install(o Options) (files []render.Output, warnings config.Problems, err error) {
	r := newReader(o)
	r.readVersions()
	r.readResources()
	if err := r.readInstallation(); err != nil {
		return nil, nil, err
	}
	if r.Kubernetes.AtLeast(releases.KMSv1Disabled) && !r.KMSv2 {
		r.refuse("kms-api", "Kubernetes "+r.Kubernetes.Short()+" has KMS v1 turned off", "give v2, or leave the flag out")
		return nil, nil, r.problems
	}
	r.Resources = withSecrets(r.Resources)
	files, err = render.Render(&r.Installation)
	return files, r.warnings, err
}

// readInstallation reads the options of a plugin that is new to its nodes.
func (r *reader) readInstallation() error {
	r.readProgram()
	if daemon, ok := r.readDaemonFlags(); ok {
		r.readSocket(daemon.Keys[0].Socket)
		r.readGroup(daemon)
		r.readHealth(daemon)
		r.readFiles(daemon)
		r.readKey(daemon)
		r.Profile, r.Envelope = daemon.Profile != "", daemon.Format == ciphertext.Envelope
		r.MemoryMiB, r.Env[memoryLimitVariable] = render.MemoryMiB(daemon), memoryLimit(daemon)
		r.readEnvironment(daemon)
		r.refuseUnmountedFiles()
		if daemon.RecoveryRecipientsFile != "" && !r.Kubernetes.IsZero() && !r.KMSv2 {
			r.refuseRecipients()
		}
	}
	if len(r.problems) > 0 {
		return r.problems
	}
	plugin := r.wanted(state.NewPluginSetup(config.Values(r.flags)), 0)
	r.Args, r.KeyID = plugin.Flags.Args(), plugin.KeyID(0)
	r.addWarnings(plugin.Config)
	return plugin.Problem
}

func (r *reader) addWarnings(daemon config.Config) {
	r.warnings = append(r.warnings, daemon.Warnings...)
	if daemon.Format == ciphertext.Envelope && daemon.KEKFile == "" {
		r.warn("format", "without --kek-file each node makes its own KEK, so what one writes while KMS is down the others cannot read, "+
			"and their lists of Secrets fail", "make a shared one with 'kmsctl kek', and give --kek-file")
	}
}

func (r *reader) readProgram() {
	if r.Target.Unit {
		r.Binary = cmp.Or(r.options.Binary, render.DefaultBinary)
		if !path.IsAbs(r.Binary) || strings.HasSuffix(r.Binary, "/") || hasAwkwardCharacter(r.Binary, `"'\$`) {
			r.refuse("binary", fmt.Sprintf("systemd cannot run %.200q", r.Binary), "give the program's absolute path, without quotes, \\ or $")
		}
		return
	}
	const fix = "give the plugin's image, such as " + render.ExampleImage
	r.Image = usertext.Tidy(r.options.Image)
	if r.Image == "" {
		r.refuse("image", "it is missing", fix)
	} else if _, err := name.ParseReference(r.Image); err != nil {
		r.refuse("image", fmt.Sprintf("%.200q is not an image reference", r.Image), fix)
	}
}

func (r *reader) readDaemonFlags() (daemon config.Config, ok bool) {
	socket := config.DefaultSocket
	if r.Target.Kops {
		socket = releases.KopsSocket
	}
	r.flags.setDefault("listen", socket)
	r.flags.setDefault("health-port", defaultHealthAddr)

	return r.parseDaemonFlags()
}

// parseDaemonFlags has the daemon's parser judge the flags that pass through.
func (r *reader) parseDaemonFlags() (daemon config.Config, ok bool) {
	before := len(r.problems)
	for _, flag := range slices.Sorted(maps.Keys(r.flags)) {
		if !utf8.ValidString(strings.Join(r.flags[flag], " ")) {
			r.refuse(flag, "it is not UTF-8, which Kubernetes and KMS need", "retype it")
		}
	}
	daemon, err := config.Parse(r.flags.args())
	var problems config.Problems
	switch {
	case len(usertext.TidyList(strings.Split(strings.Join(r.options.Daemon["key"], ","), ","))) > 1:
		r.refuse("key", "an installation is written for one key", "name the one that encrypts, and earlier ones in --previous-key")
	case errors.As(err, &problems):
		r.problems = append(r.problems, problems...)
	case len(r.options.Daemon["encryption-context"]) > 1:
		r.refuse("encryption-context", "the daemon would use only the first", "give it once, as name=value,name=value")
	}
	return daemon, len(r.problems) == before
}
