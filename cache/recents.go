package cache

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// maxRecents is above the fifty lists that Argo CD pages through at once.
	maxRecents = 128
	// recentAge is how long a consumer may take from one page to the next before the cluster has to finish its list.
	recentAge = time.Minute
)

type recent[V any] struct {
	value V
	used  time.Time
}

// recents holds what a consumer is likely to come back for within a moment.
type recents[K comparable, V any] struct{ entries *lru.Cache[K, recent[V]] }

func newRecents[K comparable, V any]() *recents[K, V] {
	entries, _ := lru.New[K, recent[V]](maxRecents) // fails only for a size below 1
	return &recents[K, V]{entries}
}

func (r *recents[K, V]) put(key K, value V) { r.entries.Add(key, recent[V]{value, time.Now()}) }

func (r *recents[K, V]) get(key K) (V, bool) {
	entry, ok := r.entries.Peek(key)
	return entry.value, ok
}

func (r *recents[K, V]) remove(key K) { r.entries.Remove(key) }

func (r *recents[K, V]) expire(now time.Time) {
	for {
		key, entry, ok := r.entries.GetOldest()
		if !ok || now.Sub(entry.used) < recentAge {
			return
		}
		r.entries.Remove(key)
	}
}
