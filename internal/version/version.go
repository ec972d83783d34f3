// Package version names the build.
package version

import (
	"crypto/fips140"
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

// FIPS says which FIPS 140-3 module the program was built with and whether it
// runs in that mode, or is empty if neither applies.
func FIPS() string {
	mode := "off"
	switch {
	case fips140.Enforced():
		mode = "only"
	case fips140.Enabled():
		mode = "on"
	}
	switch module := fips140.Version(); {
	case module != "latest":
		return "Go Cryptographic Module " + module + ", fips140=" + mode
	case fips140.Enabled():
		return "no validated module, fips140=" + mode
	}
	return ""
}

// commit finds the commit at the end of a version from git describe or from go install.
var commit = regexp.MustCompile(`(?:^|-g?)([0-9a-f]{7})[0-9a-f]*([-+]dirty)?$`)

// Same reports whether two results of String name one release or one commit.
func Same(a, b string) bool {
	x, y := commit.FindStringSubmatch(a), commit.FindStringSubmatch(b)
	return a == b || x != nil && y != nil && x[1] == y[1]
}
