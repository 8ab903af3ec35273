package store

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"slices"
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
	store  *Store
	filter *Filter
	wake   chan struct{}
	// connection is a hash of the filter's.
	connection uint32
	// bound is the context whose end signals wake.
	bound  context.Context
	unbind func() bool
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
	err   error
}

// place is a cursor's version and midway.
type place struct {
	version uint64
	midway  []string
}

func (s *Store) openLocked(f *Filter, version uint64, position int) *Cursor {
	c := &Cursor{store: s, filter: f, wake: make(chan struct{}, 1), version: version, position: position, ahead: version > s.head}
	c.connection, c.unbind = crc32.ChecksumIEEE([]byte(f.Connection)), func() bool { return false }
	s.readers.add(c)
	return c
}

// Begin returns the present state and a cursor for what follows it, or nils if the store has ended.
func (s *Store) Begin(f *Filter) (*Snapshot, *Cursor) {
	s.mu.Lock()
	state := s.freezeLocked()
	if state == nil {
		s.mu.Unlock()
		return nil, nil
	}
	cursor := s.openLocked(f, s.head, s.log.end())
	s.mu.Unlock()
	return state.snapshot(f), cursor
}

// Resume returns a cursor for what follows a version, or nil if the store doesn't cover it.
// The version may be ahead of the store.
func (s *Store) Resume(f *Filter, version uint64) *Cursor {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended != nil || !s.log.covers(version) {
		return nil
	}
	return s.openLocked(f, version, s.log.locate(version))
}

// Close gives the cursor up.
func (c *Cursor) Close() {
	c.unbind()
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

// Read adds at least one event to an empty batch, waiting if it must, or returns an error.
func (c *Cursor) Read(ctx context.Context, batch *wire.Batch) error {
	// Waiting on one channel costs a fraction of a select, and is done for every consumer and event.
	if ctx != c.bound {
		c.unbind()
		c.bound, c.unbind = ctx, context.AfterFunc(ctx, c.signal)
	}
	for batch.Len() == 0 {
		if c.drained && ctx.Err() == nil {
			<-c.wake
		}
		if ctx.Err() != nil {
			c.drained = false // the signal just taken may have been for an entry too
			return context.Cause(ctx)
		}
		if err := c.fill(batch); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cursor) fill(batch *wire.Batch) error {
	s := c.store
	s.mu.RLock()
	defer s.mu.RUnlock()
	over := cmp.Or(s.ended, s.sealed)
	defer func() { c.drained = (c.parked || c.ahead) && c.err == nil && over == nil }()
	switch {
	case c.err != nil:
		return c.err
	case c.parked || c.ahead:
		return over
	case c.position < s.log.start:
		return ErrFellBehind
	}
	for ; c.position < s.readers.published && !batch.Full(); c.position++ {
		e := s.log.at(c.position)
		if batch.Len() == 0 {
			c.beforeBatch = c.placeBefore(e)
		}
		if whole := wholeVersion(e.version, e.midway); whole > c.version {
			c.version, c.midway = whole, nil
		}
		if eventType := e.eventFor(c.filter); eventType != "" {
			batch.Add(eventType, e.objectFor(eventType), e.arrived)
			if e.version > c.version {
				c.midway = append(c.midway, e.old.UID)
			}
		}
	}
	c.parked = c.position >= s.readers.published
	if c.parked && batch.Len() == 0 {
		return over
	}
	return nil
}

// placeBefore is the latest place from which an entry is still to come. The cursor's own
// version may be much older, and expired, since a parked cursor skips what it doesn't want.
func (c *Cursor) placeBefore(e *entry) place {
	switch {
	case e.kind == bookmark && e.version > c.version:
		return place{version: e.version}
	case e.kind == change && e.version-1 > c.version:
		return place{version: e.version - 1}
	default:
		return place{c.version, c.midway}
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

// Version is that of the cursor's place.
func (c *Cursor) Version() uint64 {
	version, _ := c.Place()
	return version
}

// Lag is how many entries the cursor has yet to read, and the age of the first. Any goroutine may ask.
func (c *Cursor) Lag() (entries int, age time.Duration) {
	s := c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.parked || c.ahead || c.position >= s.log.end() {
		return 0, 0
	}
	if len(s.log.entries) > 0 {
		age = time.Since(s.log.at(max(c.position, s.log.start)).arrived)
	}
	return s.log.end() - c.position, age
}
