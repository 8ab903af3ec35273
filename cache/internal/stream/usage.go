package stream

import (
	"context"
	"sync"
	"time"
)

// Usage records who needs a stream.
type Usage struct {
	// wanted is signalled at each Hold and Want.
	wanted chan struct{}
	// reused ends at Reuse.
	reused     context.Context
	markReused context.CancelFunc

	mu       sync.Mutex
	holders  int
	lastUsed time.Time
	demanded bool
}

func newUsage() *Usage {
	u := &Usage{wanted: make(chan struct{}, 1)}
	u.reused, u.markReused = context.WithCancel(context.Background())
	u.Want()
	return u
}

// Hold keeps the stream from being idle until Release.
func (u *Usage) Hold() {
	u.mu.Lock()
	u.holders++
	u.mu.Unlock()
	u.Want()
}

// Release undoes one Hold.
func (u *Usage) Release() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.holders--
	u.lastUsed = time.Now()
}

// Want says that a request would have used the stream, so that one which is unshared is tried again.
func (u *Usage) Want() {
	u.mu.Lock()
	u.lastUsed = time.Now()
	u.mu.Unlock()
	select {
	case u.wanted <- struct{}{}:
	default:
	}
}

// Reuse says that the stream has served a watch, or more than one read.
func (u *Usage) Reuse() { u.markReused() }

// IsReused reports whether Reuse has been called.
func (u *Usage) IsReused() bool { return u.reused.Err() != nil }

func (u *Usage) awaitReused(ctx context.Context) {
	select {
	case <-u.reused.Done():
	case <-ctx.Done():
	}
}

// Demand says that a consumer has asked for the stream's whole scope. Until then it
// exists only to take over narrower streams, and the cluster's refusal of it is no fault.
func (u *Usage) Demand() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.demanded = true
}

// IdleSince is when the stream was last used, or zero while it is held.
func (u *Usage) IdleSince() time.Time {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.holders > 0 {
		return time.Time{}
	}
	return u.lastUsed
}

func (u *Usage) isDemanded() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.demanded
}

// awaitWanted keeps an unshared stream from asking the cluster again for nobody.
func (u *Usage) awaitWanted(ctx context.Context) {
	if u.IdleSince().IsZero() {
		return
	}
	select {
	case <-u.wanted:
	case <-ctx.Done():
	}
}
