// Package store holds the objects of one stream and the log of their changes, and hands out
// cursors into that log. It has one writer, which never waits for a reader, and makes no requests.
//
// A cursor that is read to the end has seen every change since its start, in version order.
// Where that can't be, because the cursor fell off the log or the log was found wrong, it gets an error.
package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// The ways that upstream can contradict a store. Each means that its consumers hold something wrong.
var (
	ErrDrift   = errors.New("the cluster's objects are not those that its events described")
	ErrRewound = errors.New("the cluster's version went backwards, as after a restore")
	ErrContent = errors.New("objects changed with no new version, as after a change to their CRD")
)

// Options describe a store.
type Options struct {
	// HistoryAge and HistoryBytes bound the log.
	HistoryAge   time.Duration
	HistoryBytes int64
	// VersionsRepeat is set if several deletions may share a version.
	VersionsRepeat bool
	// ClusterScoped is set if an object's key is its name, and IndexByNode if objects are selected by spec.nodeName.
	ClusterScoped, IndexByNode bool
	// Charge is told of every change in the store's size.
	Charge func(delta int64)
	// Go runs the work of the store's timer, and keeps a panic there from ending the process.
	Go func(task func())
}

// Store is the state and history of one collection.
type Store struct {
	// ID tells this store from every other in the process.
	ID uint64

	typ  *wire.Type
	opts Options

	mu      sync.RWMutex
	objects objects
	bytes   int64
	head    uint64
	// midway is set after a deletion that more of its version may follow.
	// Until something later comes, the state may be one that the cluster never had.
	midway bool
	// arrived is when the newest object or deletion reached us.
	arrived time.Time
	// moved is closed when head moves. It is nil while nobody waits for that.
	moved   chan struct{}
	log     history
	sames   []same
	readers readers
	pins    *pins
	ended   error
	// sealed is what cursors get at the end of the log of a replay that is complete.
	sealed error
}

var lastID atomic.Uint64

// New makes a store from a complete list.
func New(list *wire.List, opts Options) *Store {
	s := &Store{ID: lastID.Add(1), opts: opts, typ: list.Type, pins: &pins{}, arrived: time.Now()}
	s.head = wire.ParseVersion(list.ResourceVersion)
	s.log.floor, s.readers.version = s.head, s.head
	s.objects = newObjects(opts.IndexByNode)
	for _, o := range list.Items {
		s.putLocked(o)
	}
	return s
}

func (s *Store) putLocked(o *wire.Object) {
	delta := s.objects.put(o)
	s.bytes += delta
	s.opts.Charge(delta)
}

func (s *Store) deleteLocked(o *wire.Object) {
	freed := s.objects.delete(o)
	s.bytes -= freed
	s.opts.Charge(-freed)
}

// Apply takes in an event from upstream. It returns ErrDrift for one that can't follow those before it.
func (s *Store) Apply(event wire.Event) error {
	s.mu.Lock()
	defer s.unlockAndWake()
	if s.ended != nil {
		return s.ended
	}
	o, now := event.Object, time.Now()
	if event.Type == watch.Bookmark {
		s.bookmarkLocked(o, now)
		return nil
	}

	old, held := s.objects.byKey.Get(o)
	if o.Version < s.head || held == (event.Type == watch.Added) || held && old.UID != o.UID {
		return fmt.Errorf("%w: %s for %q at version %d", ErrDrift, event.Type, o.Key, o.Version)
	}
	var e *entry
	if event.Type == watch.Deleted {
		e = newEntry(change, o.Version, now, old, nil)
		e.gone.Store(o)
		e.midway = s.opts.VersionsRepeat
		s.deleteLocked(old)
	} else {
		e = newEntry(change, o.Version, now, old, o)
		s.putLocked(o)
	}
	s.arrived, s.midway = now, e.midway
	s.opts.Charge(s.log.append(e))
	s.advanceLocked(o.Version, now)
	return nil
}

// bookmarkSpacing keeps the bookmarks that most-recent reads draw from waking every consumer.
const bookmarkSpacing = 10 * time.Second

func (s *Store) bookmarkLocked(o *wire.Object, now time.Time) {
	if o.Version < s.head || o.Version == s.head && s.midway {
		return
	}
	s.midway = false
	if now.Sub(s.log.lastBookmark) >= bookmarkSpacing {
		s.log.lastBookmark = now
		s.opts.Charge(s.log.append(newEntry(bookmark, o.Version, now, nil, o)))
	}
	s.advanceLocked(o.Version, now)
}

func (s *Store) advanceLocked(version uint64, now time.Time) {
	s.head = version
	s.signalMovedLocked()
	s.pacePublishLocked(now)
	s.trimLocked(now, s.opts.HistoryBytes)
}

func (s *Store) signalMovedLocked() {
	if s.moved != nil {
		close(s.moved)
		s.moved = nil
	}
}

// Type is that of the store's objects.
func (s *Store) Type() *wire.Type { return s.typ }

// Head is the version that the store is at.
func (s *Store) Head() uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.head
}

// IsMidway reports whether more deletions of the store's version may be to come.
func (s *Store) IsMidway() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.midway
}

// Await reports whether the store reached a version within the limit, and before ctx ended.
func (s *Store) Await(ctx context.Context, version uint64, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		s.mu.Lock()
		if reached := s.head >= version; reached || s.ended != nil {
			defer s.mu.Unlock()
			return s.ended == nil
		}
		if s.moved == nil {
			s.moved = make(chan struct{})
		}
		moved := s.moved
		s.mu.Unlock()
		select {
		case <-moved:
		case <-ctx.Done():
			return false
		}
	}
}

// Interrupt ends the open cursors at once with err. The store goes on.
func (s *Store) Interrupt(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.readers.all() {
		c.failLocked(err)
	}
}

// End closes the store. Its cursors get err once they have read what the log holds.
func (s *Store) End(err error) {
	s.mu.Lock()
	defer s.unlockAndWake()
	if s.ended != nil {
		return
	}
	s.ended = err
	s.opts.Charge(-s.bytes - s.log.bytes)
	s.pins.noteDropped(s.bytes + s.log.bytes)
	s.objects = newObjects(false)
	s.signalMovedLocked()
	for c := range s.readers.all() {
		c.signal()
	}
	s.publishLocked(time.Now()) // last, since the store may be ending because this panics
}

// Stats is the size of a store.
type Stats struct {
	Head                uint64
	Objects, Cursors    int
	Bytes, HistoryBytes int64
}

// Stats measures the store.
func (s *Store) Stats() Stats {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return Stats{Head: s.head, Objects: s.objects.byKey.Len(), Cursors: s.readers.count, Bytes: s.bytes, HistoryBytes: s.log.bytes}
}
