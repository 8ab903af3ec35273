package store

import (
	"cmp"
	"iter"
	"runtime"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// interest indexes cursors by what they pin. An empty part matches any, and a node stands alone.
type interest struct{ namespace, name, node string }

type cursorSet map[*Cursor]struct{}

// readers are the open cursors, and how much of the log they have been shown.
type readers struct {
	byInterest map[interest]cursorSet
	// byNode is set if cursors that pin a node are indexed by it.
	byNode bool
	ahead  cursorSet
	count  int
	// unparked are the cursors to signal once the lock is free.
	unparked []*Cursor

	// published is the position that cursors may read up to, and version the latest whole one at that time.
	published int
	version   uint64
	// due is when the wake-ups so far will have been paid for; see pacePublishLocked.
	due     time.Time
	delayed *time.Timer
}

func (r *readers) interestOf(f *Filter) interest {
	if r.byNode && f.Node != "" {
		return interest{node: f.Node}
	}
	return interest{namespace: f.Namespace, name: f.Name}
}

func (r *readers) add(c *Cursor) {
	if r.byInterest == nil {
		r.byInterest, r.ahead = map[interest]cursorSet{}, cursorSet{}
	}
	key := r.interestOf(c.filter)
	if r.byInterest[key] == nil {
		r.byInterest[key] = cursorSet{}
	}
	r.byInterest[key][c] = struct{}{}
	r.count++
	if c.ahead {
		r.ahead[c] = struct{}{}
	}
}

func (r *readers) remove(c *Cursor) {
	key := r.interestOf(c.filter)
	r.count--
	delete(r.ahead, c)
	delete(r.byInterest[key], c)
	if len(r.byInterest[key]) == 0 {
		delete(r.byInterest, key)
	}
}

func (r *readers) all() iter.Seq[*Cursor] {
	return func(yield func(*Cursor) bool) {
		for _, set := range r.byInterest {
			for c := range set {
				if !yield(c) {
					return
				}
			}
		}
	}
}

// unpark moves the parked cursors that want an entry to it.
func (r *readers) unpark(e *entry, position int) {
	offer := func(set cursorSet) {
		for c := range set {
			if c.parked && c.position <= position && e.eventFor(c.filter) != "" {
				c.parked, c.position = false, position
				r.unparked = append(r.unparked, c)
			}
		}
	}
	if e.kind == bookmark {
		for _, set := range r.byInterest {
			offer(set)
		}
		return
	}
	o := cmp.Or(e.new, e.old)
	offer(r.byInterest[interest{}])
	offer(r.byInterest[interest{name: o.Name}])
	if o.Namespace != "" {
		offer(r.byInterest[interest{namespace: o.Namespace}])
		offer(r.byInterest[interest{namespace: o.Namespace, name: o.Name}])
	}
	for _, side := range [...]*wire.Object{e.old, e.new} {
		if r.byNode && side != nil && side.Field(query.NodeField) != "" {
			offer(r.byInterest[interest{node: side.Field(query.NodeField)}])
		}
	}
}

// A write to a consumer costs about the same whether it holds one event or many. So wake-ups are
// rationed: below the ration an event goes out at once, and above it events gather into batches.
const (
	// wakeCost allows a stream 12,500 wake-ups a second, which is about a third of a core.
	wakeCost = 80 * time.Microsecond
	// wakeBurst is the unused ration that carries over.
	wakeBurst = 200 * time.Millisecond
	// maxPublishDelay bounds the wait however many consumers there are.
	maxPublishDelay = 400 * time.Millisecond
)

func (s *Store) pacePublishLocked(now time.Time) {
	r := &s.readers
	switch {
	case r.delayed != nil:
	case !now.Before(r.due):
		s.publishLocked(now)
	default:
		r.delayed = time.AfterFunc(r.due.Sub(now), func() { s.opts.Go(s.publish) })
	}
}

func (s *Store) publish() {
	s.mu.Lock()
	defer s.unlockAndWake()
	s.publishLocked(time.Now())
}

// publishLocked shows cursors the whole log.
func (s *Store) publishLocked(now time.Time) {
	r := &s.readers
	if r.delayed != nil {
		r.delayed.Stop()
		r.delayed = nil
	}
	for ; r.published < s.log.end(); r.published++ {
		r.unpark(s.log.at(r.published), r.published)
	}
	r.version = wholeVersion(s.head, s.midway)
	for c := range r.ahead {
		if c.version > s.head {
			continue
		}
		delete(r.ahead, c)
		if !s.log.covers(c.version) {
			c.failLocked(ErrNotCovered)
			continue
		}
		c.ahead, c.position = false, s.log.locate(c.version)
		c.signal()
	}
	owed := max(r.due.Sub(now), -wakeBurst) + time.Duration(len(r.unparked))*wakeCost
	r.due = now.Add(min(owed, maxPublishDelay))
}

// unlockAndWake ends a write that may have published. A cursor that was signalled sooner would only wait for the lock.
func (s *Store) unlockAndWake() {
	unparked := s.readers.unparked
	s.readers.unparked = nil
	s.mu.Unlock()
	if len(unparked) <= wakeGroup {
		wake(unparked)
	} else {
		go wake(unparked) // it waits for nobody, and so needs no owner
	}
}

// wakeGroup is how many cursors are woken together. An HTTP/2 write passes through three goroutines, twice.
// In small groups each gets through them while its memory is in the CPU's cache.
const wakeGroup = 16

func wake(cursors []*Cursor) {
	// Those on one connection go together, so that their events share its writes.
	slices.SortFunc(cursors, func(a, b *Cursor) int { return cmp.Compare(a.connection, b.connection) })
	group := 0
	for i, c := range cursors {
		group++
		if group > wakeGroup && c.connection != cursors[i-1].connection {
			runtime.Gosched()
			group = 1
		}
		c.signal()
	}
}
