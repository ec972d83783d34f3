// Package version names the build.
package version

import (
	"regexp"
	"runtime/debug"
)

// stamp is set by the Makefile, through the linker.
var stamp string

// String returns the release or commit that this program was built from.
func String() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

// commit finds the commit at the end of a version from git describe or from go install.
var commit = regexp.MustCompile(`(?:^|-g?)([0-9a-f]{7})[0-9a-f]*([-+]dirty)?$`)

// Same reports whether two results of String name one release or one commit.
func Same(a, b string) bool {
	x, y := commit.FindStringSubmatch(a), commit.FindStringSubmatch(b)
	return a == b || x != nil && y != nil && x[1] == y[1]
}
