package opener

import (
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
)

// cacheSize is far above the seeds and KEKs of a cluster, which many objects
// share, and bounds the data keys of v1, which none do.
const cacheSize = 4096

// Cache does the work for each ciphertext once, and remembers failures too.
type Cache[V any] struct {
	entries *lru.Cache[string, func() (V, error)]
}

// NewCache returns an empty Cache.
func NewCache[V any]() Cache[V] {
	entries, _ := lru.New[string, func() (V, error)](cacheSize) // fails only for a size below 1
	return Cache[V]{entries}
}

// Get returns what open returned for key, and calls it if that is not known.
func (c Cache[V]) Get(key string, open func() (V, error)) (V, error) {
	entry, ok := c.entries.Get(key)
	if !ok {
		entry = sync.OnceValues(open)
		if earlier, raced, _ := c.entries.PeekOrAdd(key, entry); raced {
			entry = earlier
		}
	}
	return entry()
}
