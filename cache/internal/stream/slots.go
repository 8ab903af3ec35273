package stream

import (
	"context"
	"sync"
	"time"
)

// slotPatience is how long a list may stall before it stops holding up the others.
const slotPatience = 5 * time.Second

// ListSlots limits the lists that run at once. An API server's restart makes every stream want one.
type ListSlots struct{ taken chan struct{} }

// NewListSlots returns that many slots, and at least one.
func NewListSlots(count int) *ListSlots { return &ListSlots{make(chan struct{}, max(1, count))} }

// listSlot is the right to list.
type listSlot struct {
	free    func()
	stalled *time.Timer
}

func (s *ListSlots) take(ctx context.Context) (*listSlot, error) {
	select {
	case s.taken <- struct{}{}:
		free := sync.OnceFunc(func() { <-s.taken })
		return &listSlot{free, time.AfterFunc(slotPatience, free)}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *listSlot) noteProgress() { l.stalled.Reset(slotPatience) }

func (l *listSlot) release() {
	l.stalled.Stop()
	l.free()
}
