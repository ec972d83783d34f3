// Package release makes the images, tarballs, packages, SBOM and checksums.
//
// Its output depends only on Options and on the bytes of the input files:
// never on the clock, the host, the user, the umask or a path.
package release

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
)

const (
	daemon      = "aws-encryption-provider"
	kmsctl      = "kmsctl"
	description = "Kubernetes KMS plugin for AWS KMS"
)

// imaged are the programs that have an image.
var imaged = []string{kmsctl, daemon}

var supported = []string{"darwin/amd64", "darwin/arm64", "linux/amd64", "linux/arm64"}

// Options are the inputs of a release.
type Options struct {
	Version   string    // as the programs print it
	FIPS      bool      // the programs are FIPS builds
	Time      time.Time // the date of every file
	Platforms []string  // OS/ARCH, in any order
	Image     string    // REGISTRY/NAME[:TAG]; only Push needs it
	Stage     string    // the folder that holds OS/ARCH/PROGRAM, and its notices after StageNotices
	Systemd   string    // the folder that holds the unit and its companions
}

// edition is the version in file names and the default tag, where a FIPS build
// and an ordinary one must not replace each other.
func (o Options) edition() string {
	if o.FIPS {
		return o.Version + "-fips"
	}
	return o.Version
}

// A Release is one version on a set of platforms.
type Release struct {
	opts      Options
	platforms []platform
	image     name.Tag
}

type platform struct{ os, arch string }

func (p platform) linux() bool { return p.os == "linux" }

func (p platform) programs() []string {
	if p.linux() {
		return []string{daemon, kmsctl}
	}
	return []string{kmsctl}
}

// New checks the options. It reads no file.
func New(opts Options) (*Release, error) {
	if !validVersion.MatchString(opts.Version) {
		return nil, fmt.Errorf("VERSION %q cannot be an image tag: use at most 128 letters, digits, dots, dashes and underscores, as in v1.2.3", opts.Version)
	}
	if len(opts.Platforms) == 0 {
		return nil, fmt.Errorf("PLATFORMS is empty: choose from %s", strings.Join(supported, " "))
	}
	opts.Time = opts.Time.UTC()
	r := &Release{opts: opts}
	for _, p := range slices.Compact(slices.Sorted(slices.Values(opts.Platforms))) {
		if !slices.Contains(supported, p) {
			return nil, fmt.Errorf("PLATFORMS names %q: choose from %s", p, strings.Join(supported, " "))
		}
		goos, arch, _ := strings.Cut(p, "/")
		r.platforms = append(r.platforms, platform{goos, arch})
	}
	var err error
	if r.image, err = imageName(opts.Image, opts.edition()); err != nil {
		return nil, err
	}
	return r, nil
}

// An artifact is one file of the release.
type artifact struct {
	name  string
	build func() ([]byte, error)
}

func (r *Release) artifacts() []artifact {
	all := []artifact{{r.fileName("sbom.cdx.json"), r.sbom}}
	for _, p := range r.platforms {
		base := r.fileName(p.os + "_" + p.arch)
		all = append(all, artifact{base + ".tar.gz", func() ([]byte, error) { return r.tarball(p, base) }})
		if p.linux() {
			all = append(all,
				artifact{base + ".deb", func() ([]byte, error) { return r.deb(p) }},
				artifact{base + ".rpm", func() ([]byte, error) { return r.rpm(p) }})
		}
	}
	if slices.ContainsFunc(r.platforms, platform.linux) {
		all = append(all, r.imageArtifacts()...)
	}
	slices.SortFunc(all, func(a, b artifact) int { return strings.Compare(a.name, b.name) })
	return all
}

func (r *Release) imageArtifacts() []artifact {
	var all []artifact
	for _, program := range imaged {
		suffix := "image.tar"
		if program != daemon {
			suffix = program + "-" + suffix
		}
		all = append(all, artifact{r.fileName(suffix), func() ([]byte, error) { return r.imageArchive(program) }})
	}
	return all
}

// WriteImages writes the images' archives into dir and returns their paths, the daemon's last.
func (r *Release) WriteImages(dir string) ([]string, error) {
	var paths []string
	for _, a := range r.imageArtifacts() {
		data, err := a.build()
		if err != nil {
			return nil, err
		}
		path, err := write(dir, a.name, data)
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// WriteAll writes every artifact into dir, then their checksums, whose path it
// returns. A run that fails leaves no checksums, so it cannot pass for a release.
func (r *Release) WriteAll(dir string) (string, error) {
	const checksums = "SHA256SUMS"
	if err := os.Remove(filepath.Join(dir, checksums)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	var sums []byte
	for _, a := range r.artifacts() {
		data, err := a.build()
		if err != nil {
			return "", fmt.Errorf("build %s: %w", a.name, err)
		}
		if _, err := write(dir, a.name, data); err != nil {
			return "", err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), a.name)
	}
	return write(dir, checksums, sums)
}

func (r *Release) fileName(suffix string) string {
	return daemon + "_" + r.opts.edition() + "_" + suffix
}

func (r *Release) program(p platform, name string) string {
	return filepath.Join(r.opts.Stage, p.os, p.arch, name)
}

func write(dir, name string, data []byte) (string, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	return path, os.WriteFile(path, data, 0o644)
}
