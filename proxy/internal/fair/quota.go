package fair

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/budget"
)

// Request is what a Quota belongs to.
type Request interface {
	budget.Holder
	// User may change, once the cluster has said who it is.
	User() budget.User
}

// Quota is all that one request has of Memory.Lists, or of Memory.Work. It is a single part however many answers and
// goroutines fill it. With two, a request could hold one and wait for the other, and nobody would see it as waiting.
type Quota struct {
	request Request
	// patience bounds each wait, unless it is zero.
	patience time.Duration
	part     *budget.Part
	// turn is held by the one goroutine that may wait on the part.
	turn        chan struct{}
	hasReserved atomic.Bool

	mu sync.Mutex
	// waited is the time of the waits that are over. waitBegan is zero between them.
	waited    time.Duration
	waitBegan time.Time
}

// NewListQuota returns one that the caller must close. The timeout is the request's own, or zero.
func (m *Memory) NewListQuota(r Request, timeout time.Duration) *Quota {
	return newQuota(m.Lists, r, patienceFor(timeout))
}

// NewWorkQuota is likewise, but waits for as long as a context lets it.
func (m *Memory) NewWorkQuota(r Request) *Quota { return newQuota(m.Work, r, 0) }

func newQuota(of *budget.Shares, r Request, patience time.Duration) *Quota {
	return &Quota{request: r, patience: patience, part: of.NewPart(r.User(), r), turn: make(chan struct{}, 1)}
}

// Close gives back what its holds have left. It may be called on nil.
func (q *Quota) Close() {
	if q != nil {
		q.part.Close()
	}
}

// takeTurn takes one that is free even if ctx has ended, or memory would be blamed for whatever ended it.
func (q *Quota) takeTurn(ctx context.Context) bool {
	select {
	case q.turn <- struct{}{}:
		return true
	default:
	}
	select {
	case q.turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (q *Quota) noteWait(began time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waited, q.waitBegan = q.waitedLocked(), began
}

func (q *Quota) waitedLocked() time.Duration {
	if q.waitBegan.IsZero() {
		return q.waited
	}
	return q.waited + time.Since(q.waitBegan)
}

// Hold is the memory of one list, document or body. It is safe for concurrent use.
type Hold struct {
	quota *Quota
	size  atomic.Int64
}

// NewHold returns a hold on nothing yet.
func (q *Quota) NewHold() *Hold { return &Hold{quota: q} }

// Take adds bytes at once, or reports false. It is for work that can do without.
func (h *Hold) Take(size int64) bool {
	q := h.quota
	q.part.Move(q.request.User())
	if !q.part.Take(size) {
		return false
	}
	h.size.Add(size)
	return true
}

// Await adds bytes in the user's turn. The error is budget.ErrTooLarge, which no wait would cure, or a *Refusal.
func (h *Hold) Await(ctx context.Context, size int64) error {
	q := h.quota
	if q.patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, q.patience)
		defer cancel()
	}
	if !q.takeTurn(ctx) {
		return h.Refusal()
	}
	defer func() { <-q.turn }()
	q.noteWait(time.Now())
	defer q.noteWait(time.Time{})
	q.part.Move(q.request.User())
	switch err := q.part.Await(ctx, size); {
	case errors.Is(err, budget.ErrTooLarge):
		return err
	case err != nil:
		return h.Refusal()
	}
	h.size.Add(size)
	return nil
}

// Reserve is Await for the buffers of work that is about to begin, so that a crowd waits before it has any.
// It is only for a request's first piece of work, and one that could never have that much goes without.
func (h *Hold) Reserve(ctx context.Context, size int64) error {
	if h.quota.hasReserved.Swap(true) {
		return nil
	}
	if err := h.Await(ctx, size); !errors.Is(err, budget.ErrTooLarge) {
		return err
	}
	return nil
}

// Waited is how long the whole request has waited so far.
func (h *Hold) Waited() time.Duration {
	h.quota.mu.Lock()
	defer h.quota.mu.Unlock()
	return h.quota.waitedLocked()
}

// Refusal is the error for a request that has waited too long.
func (h *Hold) Refusal() error { return NoMemory(h.quota.request.User()) }

// Close gives all the bytes back. The hold may be used again.
func (h *Hold) Close() { h.quota.part.Free(h.size.Swap(0)) }
