// Package recent keeps what a consumer is likely to come back for within a moment, as spare memory of the budget.
package recent

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/watchproxy/watchproxy/internal/budget"
)

const (
	// maxEntries is above the fifty lists that Argo CD pages through at once.
	maxEntries = 128
	// maxAge is how long a consumer may take from one request to the next.
	maxAge = time.Minute
)

type entry[V any] struct {
	value   V
	added   time.Time
	loan    *budget.Loan
	release func()
}

// Map holds its latest entries for about a minute, or until the budget needs their memory. It is safe for concurrent
// use. Unlike the library's expirable cache it has no goroutine, which nothing could stop: its owner calls Sweep.
type Map[K comparable, V any] struct {
	account *budget.Account
	// count charges a loan for a value, until release.
	count func(V, *budget.Loan) (release func())

	mu      sync.Mutex
	entries *simplelru.LRU[K, *entry[V]]
	closed  bool
}

// NewMap returns an empty map, whose values are counted by count until the function that it returns is called.
func NewMap[K comparable, V any](account *budget.Account, count func(V, *budget.Loan) func()) *Map[K, V] {
	entries, _ := simplelru.NewLRU(maxEntries, func(_ K, e *entry[V]) { // fails only for a size below 1
		e.release()
		e.loan.Close()
	})
	return &Map[K, V]{account: account, count: count, entries: entries}
}

// Put adds an entry, in place of any that has the key.
func (m *Map[K, V]) Put(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return
	}
	m.entries.Remove(key)
	e := &entry[V]{value: value, added: time.Now(), loan: m.account.Lend(budget.Spare, func() { m.Remove(key) })}
	e.release = m.count(value, e.loan)
	m.entries.Add(key, e)
}

// Get does not renew the entry.
func (m *Map[K, V]) Get(key K) (value V, found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e, found := m.entries.Peek(key); found {
		return e.value, true
	}
	return value, false
}

// Remove drops an entry.
func (m *Map[K, V]) Remove(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries.Remove(key)
}

// Sweep drops the entries that are past their age.
func (m *Map[K, V]) Sweep() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for {
		_, oldest, found := m.entries.GetOldest()
		if !found || time.Since(oldest.added) < maxAge {
			return
		}
		m.entries.RemoveOldest()
	}
}

// Close drops all entries, and takes no more.
func (m *Map[K, V]) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	m.entries.Purge()
}
