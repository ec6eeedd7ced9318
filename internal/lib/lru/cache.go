// Package lru is a cache whose bound is the total weight of its entries.
package lru

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// A Cache drops its least recently used entries to stay within a limit. It is
// safe for concurrent use.
type Cache[K comparable, V any] struct {
	mu      sync.Mutex
	entries *simplelru.LRU[K, entry[V]]
	spare   int
}

type entry[V any] struct {
	value  V
	weight int
}

// New returns an empty cache. The unit of limit is the caller's.
func New[K comparable, V any](limit int) *Cache[K, V] {
	c := &Cache[K, V]{spare: limit}
	c.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ K, e entry[V]) { c.spare += e.weight })
	return c
}

// Get returns the value under key.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.entries.Get(key)
	return e.value, ok
}

// Put stores value under key. An entry heavier than the limit stays until the next Put.
func (c *Cache[K, V]) Put(key K, value V, weight int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(key)
	for c.spare < weight && c.entries.Len() > 0 {
		c.entries.RemoveOldest()
	}
	c.entries.Add(key, entry[V]{value, weight})
	c.spare -= weight
}

// Keys returns the keys, the least recently used first.
func (c *Cache[K, V]) Keys() []K {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries.Keys()
}

// Remove drops the value under key.
func (c *Cache[K, V]) Remove(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(key)
}
