// Package releases holds what is true of each release of Kubernetes, kops,
// kubeadm and Cluster API, for the commands that write and check deployments.
package releases

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

// Version is a release of Kubernetes or kops. The zero Version is unknown, and
// sorts before every release.
type Version struct{ Major, Minor, Patch int }

// ParseVersion reads 1.34, 1.34.3 or v1.34.3. It drops a suffix such as -rc.1
// or +k3s1, and takes a missing patch number as 0.
func ParseVersion(s string) (Version, error) {
	text := strings.ToLower(usertext.Tidy(s))
	v, err := version.ParseGeneric(text)
	// The library takes anything for a suffix, such as the letter of 1.3O.
	suffix := strings.TrimLeft(text, "v.0123456789")
	if err != nil || v.Major() == 0 || len(v.Components()) > 3 || slices.Max(v.Components()) > 9999 || suffix != "" && !strings.ContainsAny(suffix[:1], "-+_x") {
		return Version{}, fmt.Errorf("%q is not a version; write it as 1.34 or v1.34.3", s)
	}
	return Version{int(v.Major()), int(v.Minor()), int(v.Patch())}, nil
}

// Release returns the first version of the minor release 1.minor.
func Release(minor int) Version { return Version{Major: 1, Minor: minor} }

// IsZero reports whether the version is unknown.
func (v Version) IsZero() bool { return v == Version{} }

// AtLeast reports whether v is other or later.
func (v Version) AtLeast(other Version) bool {
	return cmp.Or(v.Major-other.Major, v.Minor-other.Minor, v.Patch-other.Patch) >= 0
}

// Before reports whether v is earlier than other.
func (v Version) Before(other Version) bool { return !v.AtLeast(other) }

// String returns the form 1.34.3.
func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch) }

// Short returns the form 1.34.
func (v Version) Short() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }
