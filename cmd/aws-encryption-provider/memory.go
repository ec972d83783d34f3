package main

import (
	"os"
	"runtime/debug"
)

const (
	// baseMemory leaves room, beside the program's own pages, in the 128 MiB
	// that some installers give the pod.
	baseMemory  = 64 << 20
	entryMemory = 1 << 10
	ballastSize = 4 << 20
)

// ballast is never touched, so it is not resident. It makes the collector wait
// for that much more garbage: with a heap this small it would otherwise run
// every few hundred requests. Unlike a higher GOGC, it does not grow with the
// cache.
var ballast []byte //nolint:unused // only its size matters

// tuneCollector also makes the collector work harder during a flood of
// requests, since being killed for memory would lose the caches. That limit is
// soft, and GOMEMLIMIT overrides it.
func tuneCollector(s settings) {
	ballast = make([]byte, ballastSize)
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(baseMemory + ballastSize + int64(len(s.Keys))*int64(s.CacheSize)*entryMemory)
	}
}
