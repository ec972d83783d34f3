package keyring

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/fault"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
)

const (
	maxKEKs = 4096
	// maxLeases bounds the earlier keys that are probed. Material under a
	// further key is not cached.
	maxLeases = 64
)

// store holds what KMS has decrypted, on lease from the KMS key that did it.
type store struct {
	grace time.Duration

	mu     sync.Mutex
	caches []*cache
	leases map[string]*lease // by key ARN
	// purges tells an unwrap that began before a purge from one after it.
	purges uint64
	// refused are the earlier keys whose home region said no.
	refused map[string]bool
}

// lease is a KMS key's consent to the use of its cached material.
type lease struct {
	key       string
	succeeded time.Time
	failing   bool
	entries   int
	sample    sample
}

// sample is a blob to probe a key with.
type sample struct {
	blob    []byte
	context map[string]string
}

// cache holds the plaintexts of one encryption context, up to its own bound.
type cache struct {
	context map[string]string
	prefix  [sha256.Size]byte
	entries *simplelru.LRU[slot, entry] // nil if the bound is 0
}

// slot is the hash of an encryption context and a whole blob.
type slot [sha256.Size]byte

type entry struct {
	plaintext []byte
	lease     *lease
}

func newStore(grace time.Duration) *store {
	return &store{grace: grace, leases: make(map[string]*lease), refused: make(map[string]bool)}
}

func (s *store) newCache(size int, context map[string]string) *cache {
	// fmt quotes each name and value, and sorts the names.
	c := &cache{context: context, prefix: sha256.Sum256(fmt.Appendf(nil, "%q", context))}
	if size > 0 {
		c.entries, _ = simplelru.NewLRU(size, func(_ slot, e entry) { // fails only for a size below 1
			if e.lease.entries--; e.lease.entries == 0 {
				delete(s.leases, e.lease.key)
			}
		})
		s.caches = append(s.caches, c)
	}
	return c
}

func (c *cache) slot(blob []byte) slot {
	h := sha256.New()
	h.Write(c.prefix[:])
	h.Write(blob)
	var sum slot
	h.Sum(sum[:0])
	return sum
}

func (s *store) epoch() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.purges
}

// get returns a plaintext that the caller must not change.
func (s *store) get(c *cache, at slot) ([]byte, bool) {
	if c.entries == nil {
		return nil, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e, ok := c.entries.Get(at)
	if !ok || s.expired(e.lease) {
		return nil, false
	}
	return e.plaintext, true
}

// put keeps the answer to a request that began in epoch, unless there has
// been a purge since.
func (s *store) put(c *cache, at slot, epoch uint64, read awskms.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if epoch != s.purges {
		return
	}
	if !read.Replica {
		delete(s.refused, read.KeyARN)
	}
	if c.entries == nil || c.entries.Contains(at) {
		return
	}
	l := s.leases[read.KeyARN]
	if l == nil || s.expired(l) {
		if len(s.leases) >= maxLeases {
			return
		}
		l = &lease{key: read.KeyARN, succeeded: time.Now(), sample: sample{slices.Clone(read.Blob), c.context}}
		s.leases[l.key] = l
	}
	l.entries++
	c.entries.Add(at, entry{slices.Clone(read.Plaintext), l})
}

// report applies a probe of key, which failed with err if that is not nil.
func (s *store) report(key string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch l := s.leases[key]; {
	case fault.ClassOf(err).Refusal():
		s.purge(key)
	case l == nil:
	case err == nil:
		l.succeeded, l.failing = time.Now(), false
	default:
		l.failing = true
		s.expired(l)
	}
}

// refuse purges an earlier key that its home region refused, and remembers
// that until the same region decrypts under it again.
func (s *store) refuse(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refused[key] = true
	s.purge(key)
}

func (s *store) isRefused(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refused[key]
}

func (s *store) samples() map[string]sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	samples := make(map[string]sample, len(s.leases))
	for key, l := range s.leases {
		samples[key] = l.sample
	}
	return samples
}

func (s *store) count(c *cache) int {
	if c.entries == nil {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return c.entries.Len()
}

// expired reports whether l has run out, and then drops its material. The
// caller holds mu.
func (s *store) expired(l *lease) bool {
	if !l.failing || time.Since(l.succeeded) < s.grace {
		return false
	}
	s.drop(l)
	return true
}

func (s *store) purge(key string) {
	s.purges++
	if l := s.leases[key]; l != nil {
		s.drop(l)
	}
}

func (s *store) drop(l *lease) {
	for _, c := range s.caches {
		for _, at := range c.entries.Keys() {
			if e, _ := c.entries.Peek(at); e.lease == l {
				c.entries.Remove(at)
			}
		}
	}
}
