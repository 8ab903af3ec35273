package budget

import (
	"container/list"
	"context"
	"errors"
	"time"
)

// retryInterval is how often those who wait are looked at when nothing is freed: holders grow older, and stall.
const retryInterval = 250 * time.Millisecond

var (
	// ErrClosed is for a Part that was closed, or lost to another user.
	ErrClosed = errors.New("the memory is no longer held")
	// ErrTooLarge is for a Part that would have more than one may.
	ErrTooLarge = errors.New("no request may hold that much memory")
)

// queues are those who wait for Shares.
type queues struct {
	queued map[*share]struct{}
	// blocked is the bytes of the parts that wait, and growing those of them that have some.
	blocked int64
	growing list.List
	retry   *time.Timer
}

// wait is a part's place in its user's queue.
type wait struct {
	size    int64
	arrival uint64
	// amongGrowing is nil for a part that had no size.
	inQueue, amongGrowing *list.Element
	done                  chan error
}

// Await adds bytes to the part once there is room. The user who holds least goes first. One goroutine may wait.
//
// A crowd can't fill the room and then wait for each other: when all who hold some are waiting, the largest goes on
// past the limit. So does work that is larger than the whole room, once it is alone.
func (p *Part) Await(ctx context.Context, size int64) error {
	s, w := p.shares, &wait{size: size, done: make(chan error, 1)}
	s.update(func(*[]Holder) {
		if p.over {
			w.done <- ErrClosed
			return
		}
		if p.isTooLargeLocked(size) {
			w.done <- ErrTooLarge
			return
		}
		user := s.shareLocked(p.user)
		s.arrivals++
		p.wait, w.arrival, s.blocked, s.queued[user] = w, s.arrivals, s.blocked+p.size, struct{}{}
		if p.size > 0 { // what has begun is finished first
			w.inQueue, w.amongGrowing = user.waiting.PushFront(p), s.growing.PushBack(p)
		} else {
			w.inQueue = user.waiting.PushBack(p)
		}
	})
	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
		s.update(func(*[]Holder) { p.endWaitLocked(context.Cause(ctx)) })
		return <-w.done
	}
}

func (p *Part) endWaitLocked(err error) {
	s, w := p.shares, p.wait
	if w == nil {
		return
	}
	user := s.users[p.user]
	if user.waiting.Remove(w.inQueue); user.waiting.Len() == 0 {
		delete(s.queued, user)
	}
	if w.amongGrowing != nil {
		s.growing.Remove(w.amongGrowing)
	}
	p.wait, s.blocked = nil, s.blocked-p.size
	if err == nil {
		p.resizeLocked(p.size + w.size)
		s.arrivals++
		p.began, user.served = time.Now(), s.arrivals
	}
	s.forgetIfEmptyLocked(user)
	w.done <- err
}

func (s *Shares) dispatchLocked(ended *[]Holder) {
	for len(s.queued) > 0 {
		p := s.nextLocked()
		switch {
		case s.makeRoomLocked(p, p.wait.size, ended):
		case s.blocked == s.used:
			p = s.largestWaitingLocked(p)
		default:
			if s.retry == nil {
				s.retry = time.AfterFunc(retryInterval, func() { s.update(s.retryLocked) })
			}
			return
		}
		p.endWaitLocked(nil)
	}
}

// retryLocked ends a stalled holder if that keeps another user from finishing their oldest work. Such work may need
// more than its user is sure of, and would otherwise wait for as long as the holder may stall.
func (s *Shares) retryLocked(ended *[]Holder) {
	s.retry = nil
	for place := s.growing.Front(); place != nil; place = place.Next() {
		waiter := place.Value.(*Part)
		if waiter.place == nil || waiter.place.Prev() != nil {
			continue
		}
		for _, user := range s.users {
			if p := s.newestToEndLocked(user, true); p != nil && user.User != waiter.user {
				p.closeLocked()
				*ended = append(*ended, p.holder)
				return
			}
		}
	}
}

// nextLocked has users who hold the same take turns, so that a long queue is not ahead of a newcomer for good.
func (s *Shares) nextLocked() (next *Part) {
	var least int64
	var earliest uint64
	for user := range s.queued {
		p := user.waiting.Front().Value.(*Part)
		if since := max(p.wait.arrival, user.served); next == nil || user.held < least || user.held == least && since < earliest {
			next, least, earliest = p, user.held, since
		}
	}
	return next
}

func (s *Shares) largestWaitingLocked(largest *Part) *Part {
	for place := s.growing.Front(); place != nil; place = place.Next() {
		if p := place.Value.(*Part); p.size > largest.size {
			largest = p
		}
	}
	return largest
}
