// Package recent keeps what a consumer is likely to come back for within a moment.
package recent

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// maxEntries is above the fifty lists that Argo CD pages through at once.
	maxEntries = 128
	// maxAge is how long a consumer may take from one request to the next.
	maxAge = time.Minute
)

type entry[V any] struct {
	value V
	added time.Time
}

// Map holds its latest entries for about a minute. It is safe for concurrent use. Unlike the
// library's expirable cache it has no goroutine, which nothing could stop: its owner calls Sweep.
type Map[K comparable, V any] struct{ entries *lru.Cache[K, entry[V]] }

// NewMap returns an empty map.
func NewMap[K comparable, V any]() *Map[K, V] {
	entries, _ := lru.New[K, entry[V]](maxEntries) // fails only for a size below 1
	return &Map[K, V]{entries}
}

// Put adds an entry, or renews it.
func (m *Map[K, V]) Put(key K, value V) { m.entries.Add(key, entry[V]{value, time.Now()}) }

// Get does not renew the entry.
func (m *Map[K, V]) Get(key K) (V, bool) {
	found, ok := m.entries.Peek(key)
	return found.value, ok
}

// Remove drops an entry.
func (m *Map[K, V]) Remove(key K) { m.entries.Remove(key) }

// Sweep drops the entries that are past their age.
func (m *Map[K, V]) Sweep() {
	for {
		key, oldest, ok := m.entries.GetOldest()
		if !ok || time.Since(oldest.added) < maxAge {
			return
		}
		m.entries.Remove(key)
	}
}
