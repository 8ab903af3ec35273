package store

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/wire"
)

var (
	// ErrFellBehind ends a cursor whose next entry has been trimmed.
	ErrFellBehind = errors.New("the consumer reads too slowly, and has fallen behind the proxy's history")
	// ErrNotCovered is for a version before the history or inside a gap. Only the cluster can go on from there.
	ErrNotCovered = errors.New("the version is outside the proxy's history")
)

// Cursor is one consumer's place in the log. One goroutine reads it.
//
// Its reader changes it under the store's read lock, and everybody else needs the write lock.
type Cursor struct {
	store     *Store
	filter    *Filter
	interests []interest
	wake      chan struct{}
	// connection is a hash of the filter's.
	connection uint32
	// interrupted is nil until Interrupt is called.
	interrupted atomic.Pointer[error]
	// drained, which only the reader uses, is set when there is nothing to read until the next signal.
	drained bool

	position int
	// version is the latest that the consumer is known to have everything up to.
	version uint64
	// midway are the UIDs of the deletions that it has of the next version.
	midway []string
	// beforeBatch is the place from which the last batch would come again.
	beforeBatch place
	// parked cursors have read all that is published. The writer moves one
	// straight to the next entry that it wants, so others cost it nothing.
	parked bool
	// ahead cursors are at a version that the store hasn't reached, and have no position yet.
	ahead bool
	// lastReadEmpty is set if the last entries that it read had nothing for it.
	lastReadEmpty bool
	err           error
	// unread is the position, or -1 while the cursor is parked or ahead. Anybody may read it.
	unread atomic.Int64
}

func (c *Cursor) moveTo(position int, parked bool) {
	c.position, c.parked = position, parked
	if parked || c.ahead {
		position = -1
	}
	c.unread.Store(int64(position))
}

// place is a cursor's version and midway.
type place struct {
	version uint64
	midway  []string
}

func (s *Store) newCursor(f *Filter) *Cursor {
	return &Cursor{
		store: s, filter: f, interests: interestsOf(f), wake: make(chan struct{}, 1),
		connection: crc32.ChecksumIEEE([]byte(f.Connection)),
	}
}

func (s *Store) openLocked(c *Cursor, version uint64, position int) *Cursor {
	c.version, c.ahead = version, version > s.head
	c.moveTo(position, false)
	s.readers.add(c)
	return c
}

// Begin returns the present state and a cursor for what follows it, or nils if the store has ended.
func (s *Store) Begin(f *Filter) (*Snapshot, *Cursor) {
	cursor := s.newCursor(f)
	s.mu.Lock()
	state := s.freezeLocked()
	if state == nil {
		s.mu.Unlock()
		return nil, nil
	}
	s.openLocked(cursor, s.head, s.log.end())
	s.mu.Unlock()
	return state.snapshot(f), cursor
}

// Resume returns a cursor for what follows a version, or nil if the store doesn't cover it.
// The version may be ahead of the store.
func (s *Store) Resume(f *Filter, version uint64) *Cursor {
	cursor := s.newCursor(f)
	s.mu.Lock()
	defer s.mu.Unlock()
	passed, isSame := s.sameAsLocked(f, version)
	switch {
	case s.ended != nil:
		return nil
	case isSame:
		skipping := *f
		skipping.passed, cursor.filter = passed, &skipping
		s.openLocked(cursor, passed.from, s.log.locate(passed.from)).version = version
		return cursor
	case s.log.covers(version):
		return s.openLocked(cursor, version, s.log.locate(version))
	default:
		return nil
	}
}

// Close gives the cursor up.
func (c *Cursor) Close() {
	c.Interrupt(ErrNotCovered)
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	c.store.readers.remove(c)
}

func (c *Cursor) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Cursor) failLocked(err error) {
	c.err = err
	c.signal()
}

// Interrupt makes Read return the first cause that it is given, from now on. Any goroutine may call it.
func (c *Cursor) Interrupt(cause error) {
	c.interrupted.CompareAndSwap(nil, &cause)
	c.signal()
}

// IsInterrupted reports whether Interrupt or Close has been called.
func (c *Cursor) IsInterrupted() bool { return c.interrupted.Load() != nil }

// Read adds at least one event to an empty batch, waiting if it must, or returns an error.
func (c *Cursor) Read(ctx context.Context, batch *wire.Batch) error {
	for batch.Len() == 0 {
		if c.drained && !c.IsInterrupted() {
			select {
			case <-c.wake:
			case <-ctx.Done():
			}
		}
		c.drained = false
		if ctx.Err() != nil {
			return context.Cause(ctx) // the signal just taken may have been for an entry too
		}
		if cause := c.interrupted.Load(); cause != nil {
			return *cause
		}
		if err := c.fill(batch); err != nil {
			return err
		}
	}
	for !batch.Full() && c.unread.Load() >= 0 && ctx.Err() == nil {
		if c.fill(batch) != nil {
			break // it shows again at the next call
		}
	}
	return nil
}

// window is how many entries a cursor takes from the log at once.
const window = 64

// fill runs the consumer's selector between two holds of the lock, and never under it.
func (c *Cursor) fill(batch *wire.Batch) error {
	var room [window]*entry
	entries, err := c.take(room[:0])
	if len(entries) == 0 {
		return err
	}
	at, read := place{c.version, c.midway}, 0
	for ; read < len(entries) && !batch.Full(); read++ {
		e := entries[read]
		if batch.Len() == 0 {
			c.beforeBatch = at.before(e)
		}
		if whole := wholeVersion(e.version, e.midway); whole > at.version {
			at = place{version: whole}
		}
		if eventType := e.eventFor(c.filter); eventType != "" {
			o := e.objectFor(eventType)
			if began := c.filter.passed.to; o.Version < began { // a gap's deletion, which must not take it back
				o = o.Restamped(began)
			}
			batch.Add(eventType, o, e.arrived)
			if e.version > at.version {
				at.midway = append(at.midway, e.old.UID)
			}
		}
	}

	c.store.mu.RLock()
	defer c.store.mu.RUnlock()
	c.version, c.midway, c.lastReadEmpty = at.version, at.midway, batch.Len() == 0
	c.advanceLocked(read)
	return nil
}

// take appends the entries that are next. If there are none it returns why no more will come, or nil.
func (c *Cursor) take(entries []*entry) ([]*entry, error) {
	s := c.store
	s.mu.RLock()
	defer s.mu.RUnlock()
	switch {
	case c.err != nil:
		return nil, c.err
	case c.parked || c.ahead:
	case c.position < s.log.start:
		return nil, ErrFellBehind
	case c.position < s.readers.published:
		// Its write is paid for, so it takes along what has come since it was woken.
		for position := c.position; position < s.log.end() && len(entries) < window; position++ {
			entries = append(entries, s.log.at(position))
		}
	}
	if len(entries) > 0 {
		return entries, nil
	}
	c.advanceLocked(0)
	return nil, cmp.Or(s.ended, s.sealed)
}

func (c *Cursor) advanceLocked(entries int) {
	s := c.store
	if !c.parked && !c.ahead {
		c.moveTo(c.position+entries, c.position+entries >= s.readers.published)
	}
	c.drained = (c.parked || c.ahead) && c.err == nil && s.ended == nil && s.sealed == nil
}

// before is the latest place from which an entry is still to come. A cursor's own
// version may be much older, and expired, since a parked cursor skips what it doesn't want.
func (p place) before(e *entry) place {
	switch {
	case e.kind == bookmark && e.version > p.version:
		return place{version: e.version}
	case e.kind == change && e.version-1 > p.version:
		return place{version: e.version - 1}
	default:
		return p
	}
}

// Unread takes back the last batch, so that Place gives the place before it. The cursor can't be read again.
func (c *Cursor) Unread() {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	c.version, c.midway, c.err = c.beforeBatch.version, c.beforeBatch.midway, ErrNotCovered
}

// Place is where the consumer can resume, once it has been sent all that Read gave.
// If more deletions of that version may be to come, midway has the UIDs of those that it has.
func (c *Cursor) Place() (version uint64, midway []string) {
	c.store.mu.RLock()
	defer c.store.mu.RUnlock()
	switch published := c.store.readers.version; {
	case c.parked && c.err == nil && published > c.version:
		return published, nil
	case c.midway != nil:
		return c.version + 1, slices.Clone(c.midway)
	default:
		return c.version, nil
	}
}

// IsAhead reports whether the cursor waits for the store to reach its version.
func (c *Cursor) IsAhead() bool {
	c.store.mu.RLock()
	defer c.store.mu.RUnlock()
	return c.ahead
}

// Version is that of the cursor's place.
func (c *Cursor) Version() uint64 {
	version, _ := c.Place()
	return version
}

// Lag is how many entries the cursor has yet to read, and the age of the first. Any goroutine may ask.
func (c *Cursor) Lag() (entries int, age time.Duration) {
	s := c.store
	position := int(c.unread.Load())
	if position < 0 {
		return 0, 0
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if position >= s.log.end() {
		return 0, 0
	}
	if len(s.log.entries) > 0 {
		age = time.Since(s.log.at(max(position, s.log.start)).arrived)
	}
	return s.log.end() - position, age
}
