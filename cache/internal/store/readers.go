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

// interest indexes cursors by what their objects must have. An empty part matches any.
// The writer only looks these up: it runs no selector, however many there are.
type interest struct {
	namespace, name string
	anchor          query.Term
}

// interestsOf returns at least one interest. They differ only in the namespace.
func interestsOf(f *Filter) []interest {
	one := interest{namespace: f.Namespace, name: f.Name}
	if f.Name == "" {
		one.anchor = f.Selector.Anchor()
	}
	if f.Namespace != "" || f.Namespaces == nil {
		return []interest{one}
	}
	one.namespace = "/" // which no object has, for the bookmarks of a cursor with no namespaces
	all := []interest{one}
	for _, one.namespace = range f.Namespaces.Sorted() {
		all = append(all, one)
	}
	return all
}

type cursorSet map[*Cursor]struct{}

// readers are the open cursors, and how much of the log they have been shown.
type readers struct {
	byInterest map[interest]cursorSet
	// labels and fields count the cursors that are anchored by each key.
	labels, fields map[string]int
	ahead          cursorSet
	count          int
	// unparked are the cursors to signal once the lock is free.
	unparked []*Cursor
	// writes counts those of them that are likely to have something to send.
	writes int

	// published is the position up to which cursors have been woken, and version the latest whole one at that time.
	published int
	version   uint64
	// due is when the wake-ups so far will have been paid for; see pacePublishLocked.
	due     time.Time
	delayed *time.Timer
}

func (r *readers) add(c *Cursor) {
	if r.byInterest == nil {
		r.byInterest, r.ahead = map[interest]cursorSet{}, cursorSet{}
		r.labels, r.fields = map[string]int{}, map[string]int{}
	}
	for _, key := range c.interests {
		if r.byInterest[key] == nil {
			r.byInterest[key] = cursorSet{}
		}
		r.byInterest[key][c] = struct{}{}
	}
	r.countAnchor(c.interests[0].anchor, 1)
	if c.ahead {
		r.ahead[c] = struct{}{}
	}
}

func (r *readers) remove(c *Cursor) {
	r.countAnchor(c.interests[0].anchor, -1)
	delete(r.ahead, c)
	for _, key := range c.interests {
		delete(r.byInterest[key], c)
		if len(r.byInterest[key]) == 0 {
			delete(r.byInterest, key)
		}
	}
}

func (r *readers) countAnchor(anchor query.Term, delta int) {
	r.count += delta
	counts := r.labels
	if anchor.IsField {
		counts = r.fields
	}
	counts[anchor.Key] += delta
	if counts[anchor.Key] == 0 || anchor.Key == "" {
		delete(counts, anchor.Key)
	}
}

func (r *readers) all() iter.Seq[*Cursor] {
	return func(yield func(*Cursor) bool) {
		for key, set := range r.byInterest {
			for c := range set {
				if key == c.interests[0] && !yield(c) {
					return
				}
			}
		}
	}
}

// unpark moves the parked cursors that may want an entry to it.
func (r *readers) unpark(e *entry, position int) {
	offer := func(set cursorSet) {
		for c := range set {
			if c.parked && c.position <= position && (e.kind != bookmark || c.filter.Bookmarks) {
				c.moveTo(position, false)
				r.unparked = append(r.unparked, c)
				if !c.lastReadEmpty {
					r.writes++
				}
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
	offerInAndAcross := func(key interest) {
		offer(r.byInterest[key])
		if o.Namespace != "" {
			key.namespace = o.Namespace
			offer(r.byInterest[key])
		}
	}
	offerInAndAcross(interest{})
	offerInAndAcross(interest{name: o.Name})
	for _, side := range [...]*wire.Object{e.old, e.new} {
		if side == nil {
			continue
		}
		for field := range r.fields {
			offerInAndAcross(interest{anchor: query.Term{IsField: true, Key: field, Value: side.Field(field)}})
		}
		for _, label := range side.Labels {
			if r.labels[label.Key] > 0 {
				offerInAndAcross(interest{anchor: query.Term{Key: label.Key, Value: label.Value}})
			}
		}
	}
}

// publishUpTo shows cursors the log up to a position.
func (r *readers) publishUpTo(log *history, position int) {
	for ; r.published < position; r.published++ {
		r.unpark(log.at(r.published), r.published)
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
	maxPublishDelay = 150 * time.Millisecond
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
	r.publishUpTo(&s.log, s.log.end())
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
		c.ahead = false
		c.moveTo(s.log.locate(c.version), false)
		c.signal()
	}
	owed := max(r.due.Sub(now), -wakeBurst) + time.Duration(r.writes)*wakeCost
	r.due, r.writes = now.Add(min(owed, maxPublishDelay)), 0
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
