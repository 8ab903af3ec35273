package stream

import (
	"context"
	"sync"
	"time"
)

// slotStallTimeout is how long a list may stall before it stops holding up the others.
const slotStallTimeout = 5 * time.Second

// ListSlots limits the lists that run at once. An API server's restart makes every stream want one.
type ListSlots struct {
	taken chan struct{}
	// forConsumers is taken first by the lists of single reads, so that a stream never queues behind many of them.
	forConsumers chan struct{}
}

// NewListSlots returns that many slots, and at least one.
func NewListSlots(count int) *ListSlots {
	return &ListSlots{make(chan struct{}, max(1, count)), make(chan struct{}, max(1, count-1))}
}

// listSlot is the right to list.
type listSlot struct {
	free    func()
	stalled *time.Timer
	// forConsumer is not freed by a stall, or a hung server would get ever more lists.
	forConsumer chan struct{}
}

func (s *ListSlots) take(ctx context.Context) (*listSlot, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	select {
	case s.taken <- struct{}{}:
		free := sync.OnceFunc(func() { <-s.taken })
		return &listSlot{free: free, stalled: time.AfterFunc(slotStallTimeout, free)}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *ListSlots) takeForConsumer(ctx context.Context) (*listSlot, error) {
	select {
	case s.forConsumers <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	slot, err := s.take(ctx)
	if err != nil {
		<-s.forConsumers
		return nil, err
	}
	slot.forConsumer = s.forConsumers
	return slot, nil
}

func (l *listSlot) noteProgress() { l.stalled.Reset(slotStallTimeout) }

func (l *listSlot) release() {
	l.stalled.Stop()
	l.free()
	if l.forConsumer != nil {
		<-l.forConsumer
	}
}
