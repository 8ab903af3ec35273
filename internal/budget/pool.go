package budget

import (
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// Pool is memory that requests hold for a short while, up to a limit of its own. Nobody waits for it, and
// nothing in it can be called in: who finds no room does without. It is safe for concurrent use.
//
//	hold := pool.NewHold()
//	defer hold.Close()
//	if hold.Take(size) { /* buffer it */ } else { /* stream it, or refuse */ }
type Pool struct {
	room   *semaphore.Weighted
	charge func(delta int64)
}

// NewPool returns a pool whose bytes count in the budget, and so come off every account's share.
func (b *Budget) NewPool(maxBytes int64) *Pool {
	return &Pool{semaphore.NewWeighted(maxBytes), b.Charge}
}

// NewSeparatePool returns a pool that counts in no budget, for bytes that must not push anything out of the cache.
func NewSeparatePool(maxBytes int64) *Pool {
	return &Pool{semaphore.NewWeighted(maxBytes), func(int64) {}}
}

// Hold is one request's part of a pool. It is safe for concurrent use.
type Hold struct {
	pool *Pool
	size atomic.Int64
}

// NewHold returns a hold on nothing yet.
func (p *Pool) NewHold() *Hold { return &Hold{pool: p} }

// Take adds bytes to the hold, or reports false if the pool has no room for them.
func (h *Hold) Take(size int64) bool {
	if !h.pool.room.TryAcquire(size) {
		return false
	}
	h.size.Add(size)
	h.pool.charge(size)
	return true
}

// Free gives some of the bytes back.
func (h *Hold) Free(size int64) {
	h.size.Add(-size)
	h.pool.charge(-size)
	h.pool.room.Release(size)
}

// Close gives all the bytes back.
func (h *Hold) Close() { h.Free(h.size.Load()) }
