package store

import (
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// Replay is a store that begins with no objects at a past version, and is given the events since.
// It has the history for watchers that resume from there, and never a whole state.
//
// A first change to an object says nothing of what it was before, which is needed to tell whether it has
// entered or left a selector. Unless the replay is told that, the change is unknown, and ends those cursors.
type Replay struct {
	*Store
	// unknownUpTo is the version of the last unknown change. The store's lock guards it.
	unknownUpTo uint64
}

// NewReplay returns a replay that begins after a version.
func NewReplay(t *wire.Type, version uint64, opts Options) *Replay {
	return &Replay{Store: New(&wire.List{Type: t, ResourceVersion: wire.FormatVersion(version)}, opts)}
}

// IsUnknown reports whether the event is a change to an object that the replay doesn't know.
func (r *Replay) IsUnknown(event wire.Event) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return event.Type == watch.Modified && !r.objects.byKey.Has(event.Object)
}

// Learn tells the replay of objects as they stand after its last event.
func (r *Replay) Learn(objects ...*wire.Object) {
	for _, o := range objects {
		r.learn(o)
	}
}

func (r *Replay) learn(o *wire.Object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended == nil && !r.objects.byKey.Has(o) {
		r.putLocked(o)
	}
}

// Apply takes in the next event.
func (r *Replay) Apply(event wire.Event) error {
	if r.IsUnknown(event) {
		r.noteUnknown(event.Object.Version)
	}
	// A deletion carries the object's last state.
	if event.Type == watch.Modified || event.Type == watch.Deleted {
		r.Learn(event.Object)
	}
	return r.Store.Apply(event)
}

func (r *Replay) noteUnknown(version uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unknownUpTo = version
	for c := range r.readers.all() {
		if c.version < version && c.filter.Selector.IsMutable() {
			c.failLocked(ErrNotCovered)
		}
	}
}

// Seal says that the replay has every event up to a version, and will get no more.
// Its cursors get err once they have read them, and new ones can still be opened.
func (r *Replay) Seal(version uint64, err error) {
	r.mu.Lock()
	defer r.unlockAndWake()
	r.head, r.midway, r.sealed = max(r.head, version), false, err
	r.publishLocked(time.Now())
	for c := range r.readers.all() {
		c.signal()
	}
}

// Reaches reports whether the replay has, or will have, some of what follows a version.
func (r *Replay) Reaches(version uint64) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.reachesLocked(version)
}

func (r *Replay) reachesLocked(version uint64) bool {
	return r.ended == nil && r.log.covers(version) && (r.sealed == nil || version < r.head)
}

// Resume returns a cursor for what follows a version, or nil. It reports whether the replay has any of that,
// since it may have it and yet not know what the filter needs.
func (r *Replay) Resume(f *Filter, version uint64) (cursor *Cursor, covered bool) {
	cursor = r.newCursor(f)
	r.mu.Lock()
	defer r.mu.Unlock()
	covered = r.reachesLocked(version)
	if !covered || version < r.unknownUpTo && f.Selector.IsMutable() {
		return nil, covered
	}
	return r.openLocked(cursor, version, r.log.locate(version)), true
}
