package store

import (
	"cmp"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// Replace brings the store to the state of a complete, newer list, and logs the difference.
// If the list contradicts the store it changes nothing, and says how.
//
// It works on a clone, which is right since the caller is the only writer. So readers go on meanwhile.
func (s *Store) Replace(list *wire.List) error {
	state, version := s.freeze(), wire.ParseVersion(list.ResourceVersion)
	switch {
	case state == nil:
		return s.ending()
	case version < state.Version:
		return fmt.Errorf("%w: from %d to %d", ErrRewound, state.Version, version)
	case !list.Type.Equal(s.typ):
		return ErrContent
	}
	changed, deleted, err := state.difference(list.Items)
	if err != nil {
		return err
	}
	if version == state.Version && (len(changed) > 0 || len(deleted) > 0 && !state.Midway) {
		return fmt.Errorf("%w: a list at version %d has other objects", ErrDrift, version)
	}
	entries, growth := state.apply(changed, deleted)
	return s.logGap(state.objects, growth, entries, version)
}

func (s *Store) ending() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.ended
}

// apply changes the clone. It returns the entries that say how, and the bytes that the objects have grown by.
func (z *frozen) apply(changed, deleted []*wire.Object) (entries []*entry, growth int64) {
	now := time.Now()
	log := func(kind entryKind, stamp uint64, before, after *wire.Object) {
		entries = append(entries, newEntry(kind, stamp, now, before, after))
	}
	// Deletions are stamped with the old head: we don't know their versions, and
	// a consumer that drops among them must come back to all that it hasn't seen.
	for _, old := range deleted {
		log(gapDeletion, z.Version, old, nil)
		growth -= z.objects.delete(old)
	}
	// Any change may be an exit from somebody's label or field selector.
	for _, o := range changed {
		if old, held := z.objects.byKey.Get(o); held {
			log(gapDeletion, z.Version, old, o)
		}
	}
	for _, o := range changed {
		old, _ := z.objects.byKey.Get(o)
		log(gapChange, o.Version, old, o)
		growth += z.objects.put(o)
	}
	return entries, growth
}

// publishStep is how many of a gap's entries are shown to the cursors under one hold of the lock.
const publishStep = 1024

func (s *Store) logGap(all objects, growth int64, entries []*entry, version uint64) error {
	s.mu.Lock()
	defer s.unlockAndWake()
	if s.ended != nil {
		return s.ended
	}
	now := time.Now()
	s.midway = false
	if len(entries) > 0 {
		s.arrived = now
	} else if version == s.head {
		return nil
	}
	entries = append(entries, newEntry(bookmark, version, now, nil, s.typ.Bookmark(wire.FormatVersion(version), false)))
	s.objects, s.bytes = all, s.bytes+growth
	s.opts.Charge(growth + s.log.append(entries...))
	s.log.gaps = append(s.log.gaps, span{s.head, version})
	s.head = version
	for s.readers.published+publishStep < s.log.end() {
		s.readers.publishUpTo(&s.log, s.readers.published+publishStep)
		s.unlockAndWake()
		s.mu.Lock()
	}
	if s.ended == nil {
		s.advanceLocked(version, now)
	}
	return s.ended
}

// difference returns the items that are new or changed, in version order,
// and the held objects that are gone. One whose name has a new UID is gone too.
func (z *frozen) difference(items []*wire.Object) (changed, deleted []*wire.Object, err error) {
	uids := make(map[string]string, len(items))
	for _, o := range items {
		uids[o.Key] = o.UID
		old, held := z.objects.byKey.Get(o)
		switch {
		case o.Version > z.Version:
			changed = append(changed, o)
		case !held || old.UID != o.UID || old.Version != o.Version:
			return nil, nil, fmt.Errorf("%w: no event came for %q at version %d", ErrDrift, o.Key, o.Version)
		case !old.SameContent(o):
			return nil, nil, ErrContent
		}
	}
	z.objects.byKey.Ascend(func(old *wire.Object) bool {
		if uid, listed := uids[old.Key]; !listed || uid != old.UID {
			deleted = append(deleted, old)
		}
		return true
	})
	SortByVersion(changed)
	return changed, deleted, nil
}

// SortByVersion puts objects in the order in which a consumer can resume from any of them.
func SortByVersion(objects []*wire.Object) {
	slices.SortStableFunc(objects, func(a, b *wire.Object) int { return cmp.Compare(a.Version, b.Version) })
}

func (s *Store) lookUp(o *wire.Object) *wire.Object {
	s.mu.RLock()
	defer s.mu.RUnlock()
	held, _ := s.objects.byKey.Get(o)
	return held
}

// Holds reports whether the store holds this very object.
func (s *Store) Holds(o *wire.Object) bool { return s.lookUp(o) == o }

// Reuse returns the store's copy of an object that it holds unchanged, so that listing again doesn't
// double the memory, and else the object itself with its size. A nil store holds none.
func (s *Store) Reuse(o *wire.Object) (kept *wire.Object, fresh int64) {
	if s != nil {
		if held := s.lookUp(o); held != nil && held.SameContent(o) {
			return held, int64(unsafe.Sizeof(held))
		}
	}
	return o, o.Size()
}
