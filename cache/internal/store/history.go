package store

import (
	"sort"
	"sync/atomic"
	"time"
	"unsafe"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/wire"
)

type entryKind uint8

const (
	// change is an event that upstream sent.
	change entryKind = iota
	bookmark
	// A gap's difference is logged in two halves, because what a cursor sees as DELETED
	// depends on its selector, and all of that must come first.
	gapDeletion
	gapChange
)

// entry is one step of the log: an object before and after.
type entry struct {
	kind entryKind
	// midway is set for a deletion that more of its version may follow.
	midway   bool
	version  uint64
	arrived  time.Time
	old, new *wire.Object
	// gone is the body of the DELETED event. For a selector's exit it is made when first needed.
	gone atomic.Pointer[wire.Object]
	size int64
}

// eventFor returns what a cursor with this filter makes of the entry, or "" for nothing.
func (e *entry) eventFor(f *Filter) watch.EventType {
	if e.kind == bookmark {
		if f.Bookmarks && e.version >= f.passed.to {
			return watch.Bookmark
		}
		return ""
	}
	before, after := f.holds(e.old), f.holds(e.new)
	switch {
	case e.kind == change && e.version <= f.ListedAt:
		return ""
	case before && !after && e.kind != gapChange:
		return watch.Deleted
	case !after || e.kind == gapDeletion:
		return ""
	case before:
		return watch.Modified
	default:
		return watch.Added
	}
}

func (e *entry) objectFor(eventType watch.EventType) *wire.Object {
	if eventType != watch.Deleted {
		return e.new
	}
	if e.gone.Load() == nil {
		e.gone.Store(e.old.Restamped(e.version))
	}
	return e.gone.Load()
}

// wholeVersion is the latest version that is known to be complete, at a given one.
func wholeVersion(version uint64, midway bool) uint64 {
	if midway {
		return version - 1
	}
	return version
}

// span is the versions strictly between two others.
type span struct{ from, to uint64 }

// history is the log. A position counts entries from the log's beginning, trimmed ones included.
type history struct {
	entries []*entry
	// start is the position of entries[0].
	start int
	// bytes is what the entries hold, and taken what all that were ever appended did.
	bytes, taken int64
	// floor is the oldest version after which the log has everything.
	floor        uint64
	gaps         []span
	lastBookmark time.Time
}

func (h *history) end() int { return h.start + len(h.entries) }

func (h *history) at(position int) *entry { return h.entries[position-h.start] }

// newEntry counts the old object. The new one is counted with the state, until a later entry has it as old.
func newEntry(kind entryKind, version uint64, arrived time.Time, before, after *wire.Object) *entry {
	e := &entry{kind: kind, version: version, arrived: arrived, old: before, new: after}
	e.size = int64(unsafe.Sizeof(*e))
	// The first half of a change in a gap leaves its old object to the second.
	if before != nil && (kind != gapDeletion || after == nil) {
		e.size += before.Size()
	}
	if before != nil && after == nil {
		e.size += before.Size()
	}
	return e
}

// append returns the bytes that the entries add.
func (h *history) append(entries ...*entry) (size int64) {
	for _, e := range entries {
		size += e.size
	}
	h.entries = append(h.entries, entries...)
	h.bytes, h.taken = h.bytes+size, h.taken+size
	return size
}

// covers reports whether the log has everything after a version.
func (h *history) covers(version uint64) bool {
	for _, gap := range h.gaps {
		// Whoever has such a version may have seen objects that we never knew.
		if gap.from < version && version < gap.to {
			return false
		}
	}
	return version >= h.floor
}

// locate returns the position for a consumer that is at a covered version.
func (h *history) locate(version uint64) int {
	first := sort.Search(len(h.entries), func(i int) bool { return h.entries[i].version >= version })
	next, changes := first, 0
	// A gap's deletions are stamped with the version before it, and are news to a consumer at that version.
	for ; next < len(h.entries) && h.entries[next].version == version && h.entries[next].kind != gapDeletion; next++ {
		if h.entries[next].kind == change {
			changes++
		}
	}
	// At the floor, the version's earlier deletions may have been trimmed.
	if changes > 1 || changes > 0 && version == h.floor && h.entries[first].midway {
		return h.start + first // there is no telling which of them the consumer has
	}
	return h.start + next
}

// dropFirst returns the bytes that it frees.
func (h *history) dropFirst() int64 {
	e := h.entries[0]
	h.entries[0] = nil
	h.entries, h.start, h.bytes = h.entries[1:], h.start+1, h.bytes-e.size

	h.floor = max(h.floor, e.version)
	sharesVersion := e.kind == change && len(h.entries) > 0 && h.entries[0].kind == change && h.entries[0].version == e.version
	if sharesVersion || e.kind == gapDeletion {
		h.floor = e.version + 1
	}
	return e.size
}

const (
	// Entries outlive the byte limit for a moment, so that a burst doesn't push out the readers that it woke.
	changeGrace = time.Second
	// A gap's difference comes all at once, and every open cursor has to read it.
	gapGrace = 30 * time.Second
)

func (s *Store) trimLocked(now time.Time, maxBytes int64) {
	h := &s.log
	for h.start < s.readers.published {
		e, grace := h.entries[0], changeGrace
		if e.kind == gapDeletion || e.kind == gapChange {
			grace = gapGrace
		}
		if age := now.Sub(e.arrived); age < grace || age < s.opts.HistoryAge && h.bytes <= maxBytes {
			break
		}
		freed := h.dropFirst()
		s.opts.Charge(-freed)
		s.pins.noteDropped(freed)
	}
	for len(h.gaps) > 0 && h.gaps[0].to <= h.floor {
		h.gaps = h.gaps[1:]
	}
}

// Trim drops the history that is past its age, and what it can of that past maxBytes.
func (s *Store) Trim(maxBytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended == nil {
		s.trimLocked(time.Now(), maxBytes)
	}
}

// Covers reports whether a consumer at a version can go on from this store.
func (s *Store) Covers(version uint64) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.ended == nil && s.log.covers(version)
}
