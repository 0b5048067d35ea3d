// Package version says which build of Latchkey is running.
package version

import (
	"runtime/debug"
	"strings"
)

// Version is set by the linker in release builds.
var Version string

// Registry and FetchDigest are set by `make release` to the defaults that it gives its chart.
var Registry, FetchDigest string

// String returns the release's version or, after `go install`, the one that Go
// derived from the checkout. It is "devel" where there is neither.
func String() string {
	if Version != "" {
		return Version
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return strings.TrimPrefix(info.Main.Version, "v")
	}
	return "devel"
}
