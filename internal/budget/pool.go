package budget

import (
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// Pool is memory that only adds speed, up to a limit of its own. Nobody waits for it, and
// nothing in it can be called in: who finds no room does without. It is safe for concurrent use.
//
//	hold := pool.NewHold()
//	defer hold.Close()
//	if hold.Take(size) { /* buffer it */ } else { /* stream it */ }
type Pool struct{ room *semaphore.Weighted }

// NewPool returns a pool that counts in no budget, and so pushes nothing out of the cache.
func NewPool(maxBytes int64) *Pool { return &Pool{semaphore.NewWeighted(maxBytes)} }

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
	return true
}

// Close gives all the bytes back.
func (h *Hold) Close() { h.pool.room.Release(h.size.Swap(0)) }
