package cache

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/watchproxy/watchproxy/internal/source"
)

// Budget bounds the memory and the number of streams of all the caches that share it.
// Past it idle streams go first, then history, and then the largest stream.
type Budget struct {
	maxBytes, maxStreams int64
	bytes, streams       atomic.Int64

	// freeing is held while room is being made.
	freeing sync.Mutex
	mu      sync.Mutex
	caches  map[*Cache]struct{}
}

// NewBudget returns a budget with nothing spent.
func NewBudget(maxBytes int64, maxStreams int) *Budget {
	return &Budget{maxBytes: maxBytes, maxStreams: int64(maxStreams), caches: map[*Cache]struct{}{}}
}

// Bytes is what the caches hold.
func (b *Budget) Bytes() int64 { return b.bytes.Load() }

func (b *Budget) join(c *Cache) (leave func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.caches[c] = struct{}{}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.caches, c)
	}
}

func (b *Budget) charge(delta int64) { b.bytes.Add(delta) }

func (b *Budget) fits(size int64) bool { return b.bytes.Load()+size <= b.maxBytes }

func (b *Budget) takeStream() bool {
	if b.streams.Add(1) > b.maxStreams {
		b.returnStream()
		return false
	}
	return true
}

func (b *Budget) returnStream() { b.streams.Add(-1) }

func (b *Budget) allStreams() (all []*stream) {
	b.mu.Lock()
	caches := slices.Collect(maps.Keys(b.caches))
	b.mu.Unlock()
	for _, c := range caches {
		all = append(all, c.streams()...)
	}
	return all
}

// evictIdle retires idle streams, the longest unused first, until there is enough room.
func (b *Budget) evictIdle(enough func() bool) bool {
	type candidate struct {
		*stream
		used int64
	}
	var idle []candidate
	for _, s := range b.allStreams() {
		// A refused stream holds nothing, and is what remembers the refusal.
		if s.holders.Load() == 0 && (s.refusal() == nil || b.streams.Load() >= b.maxStreams) {
			idle = append(idle, candidate{s, s.used.Load().UnixNano()})
		}
	}
	slices.SortFunc(idle, func(a, b candidate) int { return cmp.Compare(a.used, b.used) })
	for _, s := range idle {
		if enough() {
			break
		}
		s.cache.retire(s.stream, errMoved)
	}
	return enough()
}

// makeRoomForStream reports whether one more stream may start.
func (b *Budget) makeRoomForStream() bool {
	return b.evictIdle(func() bool { return b.streams.Load() < b.maxStreams })
}

// makeRoom frees what no consumer will miss, and reports whether that was enough.
func (b *Budget) makeRoom() bool {
	within := func() bool { return b.fits(0) }
	if within() || b.evictIdle(within) {
		return true
	}
	for _, s := range b.allStreams() {
		if v, err := s.view(); err == nil {
			v.store.Trim(0)
		}
	}
	return within()
}

// relieve gets back within the budget after events have passed it.
func (b *Budget) relieve() {
	if b.fits(0) || !b.freeing.TryLock() {
		return
	}
	defer b.freeing.Unlock()
	if b.makeRoom() {
		return
	}
	var largest *stream
	var largestSize, total int64
	for _, s := range b.allStreams() {
		stats := s.stats()
		size := stats.Bytes + stats.HistoryBytes
		if total += size; size > largestSize {
			largest, largestSize = s, size
		}
	}
	// Otherwise the excess is a list under way, which will give up by itself.
	if total > b.maxBytes {
		largest.mu.Lock()
		defer largest.mu.Unlock()
		largest.loaded.bytes = largestSize
		largest.refuseLocked(Miss(source.CacheFull))
	}
}

// claim is the memory of a list that is under way.
type claim struct {
	budget  *Budget
	attempt int
	// bytes is the list's size so far, and charged the part of it that the budget still counts.
	bytes, charged int64
}

func (b *Budget) newClaim() *claim { return &claim{budget: b} }

func (c *claim) grow(attempt int, size int64) error {
	if attempt != c.attempt {
		c.release()
		c.attempt, c.bytes = attempt, 0
	}
	c.bytes, c.charged = c.bytes+size, c.charged+size
	c.budget.charge(size)
	if c.bytes > c.budget.maxBytes || !c.budget.makeRoom() {
		return Miss(source.CacheFull)
	}
	return nil
}

func (c *claim) release() {
	c.budget.charge(-c.charged)
	c.charged = 0
}
