package store

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// Replace brings the store to the state of a complete, newer list, and logs the difference.
// If the list contradicts the store it changes nothing, and says how.
func (s *Store) Replace(list *wire.List) error {
	s.mu.Lock()
	defer s.unlockAndWake()
	version, now := wire.ParseVersion(list.ResourceVersion), time.Now()
	switch {
	case s.ended != nil:
		return s.ended
	case version < s.head:
		return fmt.Errorf("%w: from %d to %d", ErrRewound, s.head, version)
	case !list.Type.Equal(s.typ):
		return ErrContent
	}
	changed, deleted, err := s.differenceLocked(list.Items)
	if err != nil {
		return err
	}
	if version == s.head && (len(changed) > 0 || len(deleted) > 0 && !s.midway) {
		return fmt.Errorf("%w: a list at version %d has other objects", ErrDrift, version)
	}
	s.midway = false
	if version == s.head && len(deleted) == 0 {
		return nil
	}

	// Deletions are stamped with the old head: we don't know their versions, and
	// a consumer that drops among them must come back to all that it hasn't seen.
	log := func(kind entryKind, stamp uint64, before, after *wire.Object) {
		s.opts.Charge(s.log.append(&entry{kind: kind, version: stamp, arrived: now, old: before, new: after}))
		s.arrived = now
	}
	for _, old := range deleted {
		log(gapDeletion, s.head, old, nil)
		s.deleteLocked(old)
	}
	// Any change may be an exit from somebody's label or field selector.
	for _, o := range changed {
		if old, held := s.objects.byKey.Get(o); held {
			log(gapDeletion, s.head, old, o)
		}
	}
	for _, o := range changed {
		old, _ := s.objects.byKey.Get(o)
		log(gapChange, o.Version, old, o)
		s.putLocked(o)
	}
	s.opts.Charge(s.log.append(&entry{kind: bookmark, version: version, arrived: now, new: s.typ.Bookmark(list.ResourceVersion, false)}))
	s.log.gaps = append(s.log.gaps, span{s.head, version})
	s.advanceLocked(version, now)
	return nil
}

// differenceLocked returns the items that are new or changed, in version order,
// and the held objects that are gone. One whose name has a new UID is gone too.
func (s *Store) differenceLocked(items []*wire.Object) (changed, deleted []*wire.Object, err error) {
	uids := make(map[string]string, len(items))
	for _, o := range items {
		uids[o.Key] = o.UID
		old, held := s.objects.byKey.Get(o)
		switch {
		case o.Version > s.head:
			changed = append(changed, o)
		case !held || old.UID != o.UID || old.Version != o.Version:
			return nil, nil, fmt.Errorf("%w: no event came for %q at version %d", ErrDrift, o.Key, o.Version)
		case !old.SameContent(o):
			return nil, nil, ErrContent
		}
	}
	s.objects.byKey.Ascend(func(old *wire.Object) bool {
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

// Holds reports whether the store holds this very object.
func (s *Store) Holds(o *wire.Object) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	held, _ := s.objects.byKey.Get(o)
	return held == o
}

// Reuse replaces each item that the store holds unchanged with the store's copy, so that
// listing again doesn't double the memory. It returns the size of the others. A nil store holds none.
func (s *Store) Reuse(items []*wire.Object) (fresh int64) {
	if s == nil {
		for _, o := range items {
			fresh += o.Size()
		}
		return fresh
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	for i, o := range items {
		if old, held := s.objects.byKey.Get(o); held && old.SameContent(o) {
			items[i] = old
		} else {
			fresh += o.Size()
		}
	}
	return fresh
}
