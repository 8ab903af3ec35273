package fair

import (
	"context"
	"errors"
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

// Quota is all that one request has of Memory.Lists. It is a single part however many goroutines fill it, so a
// request that waits for more is known to be waiting, and the crowd's largest can be let through.
type Quota struct {
	request Request
	timeout time.Duration
	part    *budget.Part
	// turn is held by the one goroutine that may wait on the part.
	turn chan struct{}
}

// NewQuota returns one that the caller must close. The timeout is the request's own, or zero.
func (m *Memory) NewQuota(r Request, timeout time.Duration) *Quota {
	return &Quota{request: r, timeout: timeout, part: m.Lists.NewPart(r.User(), r), turn: make(chan struct{}, 1)}
}

// Close gives back what its holds have left.
func (q *Quota) Close() { q.part.Close() }

// Hold is the memory of one list or document. It is safe for concurrent use.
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
	ctx, cancel := WithPatience(ctx, q.timeout)
	defer cancel()
	select {
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
	case <-ctx.Done():
		return NoMemory(q.request.User())
	}
	q.part.Move(q.request.User())
	switch err := q.part.Await(ctx, size); {
	case errors.Is(err, budget.ErrTooLarge):
		return err
	case err != nil:
		return NoMemory(q.request.User())
	}
	h.size.Add(size)
	return nil
}

// Close gives all the bytes back. The hold may be used again.
func (h *Hold) Close() { h.quota.part.Free(h.size.Swap(0)) }
