package main

import (
	"os"
	"runtime/debug"
)

const (
	// baseMemory, with the program's own pages, fits the 128 MiB that some
	// installers give the pod.
	baseMemory  = 96 << 20
	entryMemory = 1 << 10
)

// limitMemory keeps the daemon small, since being killed for memory would lose
// the caches. The limit is soft, and GOMEMLIMIT overrides it.
func limitMemory(s settings) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(baseMemory + int64(len(s.Keys))*int64(s.CacheSize)*entryMemory)
	}
}
