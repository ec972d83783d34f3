package release

import (
	"regexp"
	"strings"
)

var (
	validVersion = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)
	// What `git describe --tags --dirty` prints: a release, perhaps a
	// pre-release, perhaps commits since, perhaps changes since.
	described  = regexp.MustCompile(`^v?(\d+\.\d+\.\d+)(?:-(.+?))??(?:-(\d+-g[0-9a-f]+(?:-dirty)?|dirty))?$`)
	separators = strings.NewReplacer("-", ".", "_", ".")
)

// packageVersion spells a version so that dpkg and rpm both order it rightly:
// a pre-release before its release, and later commits after it.
func packageVersion(version string) string {
	m := described.FindStringSubmatch(version)
	if m == nil {
		return "0.0.0+" + separators.Replace(version)
	}
	spelt, pre, since := m[1], m[2], m[3]
	if pre != "" {
		spelt += "~" + separators.Replace(pre)
	}
	if since != "" {
		spelt += "+" + separators.Replace(since)
	}
	return spelt
}
