package store

import (
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
)

// Listed is the names and versions that a filter picked in the cluster, at one version.
type Listed struct {
	Version  uint64
	Versions map[string]uint64
}

// maxSames bounds what a store remembers of its matches. One is of use only until the next bookmark.
const maxSames = 256

// same says that a filter picks the same at a later version as at one that the store had. The store's head doesn't move
// for that, since a create and a delete may be on their way. A watcher at the later version begins at the earlier one.
type same struct {
	span
	namespace string
	// selector is a hash, and zero for none.
	selector uint64
}

var selectorSeed = maphash.MakeSeed()

func selectorOf(f *Filter) uint64 {
	if f.Selector.Empty() {
		return 0
	}
	return maphash.Comparable(selectorSeed, [2]string{f.Selector.Labels, f.Selector.Fields})
}

// Match compares what a filter picks with the cluster's list of that. If the store has all that the list has, it
// returns a snapshot that is at least as new as the list. If not, events are on their way, or it is an ErrDrift.
func (s *Store) Match(f *Filter, listed *Listed) (*Snapshot, error) {
	snapshot := s.Snapshot(f)
	if snapshot == nil {
		return nil, s.ending()
	}
	if snapshot.Midway {
		return nil, nil
	}
	common := 0
	for _, o := range snapshot.Objects {
		switch version, isListed := listed.Versions[o.Key]; {
		case version == o.Version:
			common++
		case o.Version > listed.Version:
		case snapshot.Version >= listed.Version, isListed && version <= snapshot.Version:
			return nil, fmt.Errorf("%w: %q is not as we hold it", ErrDrift, o.Key)
		}
	}
	switch {
	case snapshot.Version >= listed.Version && common < len(listed.Versions):
		return snapshot, s.checkChangedSince(snapshot, listed)
	case snapshot.Version >= listed.Version:
		return snapshot, nil
	case common < len(listed.Versions), common < len(snapshot.Objects):
		return nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	found := same{span{snapshot.Version, listed.Version}, f.Namespace, selectorOf(f)}
	s.sames = append(s.sames[max(0, len(s.sames)-maxSames+1):], found)
	snapshot.Version = listed.Version
	return snapshot, nil
}

// checkChangedSince is an ErrDrift unless the log has a later change to each listed object that a snapshot lacks.
func (s *Store) checkChangedSince(snapshot *Snapshot, listed *Listed) error {
	missing := maps.Clone(listed.Versions)
	for _, o := range snapshot.Objects {
		delete(missing, o.Key)
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !s.log.covers(listed.Version) {
		return nil // the store has been listed since
	}
	for position := s.log.locate(listed.Version); position < s.log.end(); position++ {
		if old := s.log.at(position).old; old != nil {
			delete(missing, old.Key)
		}
	}
	for key := range missing {
		return fmt.Errorf("%w: no event came for %q", ErrDrift, key)
	}
	return nil
}

// sameAsLocked finds where a filter's watcher can begin, if the log has yet to reach its version or has passed over it.
func (s *Store) sameAsLocked(f *Filter, version uint64) (span, bool) {
	if version <= s.head && s.log.covers(version) {
		return span{}, false
	}
	selector := selectorOf(f)
	for _, each := range slices.Backward(s.sames) {
		holds := (each.namespace == "" || each.namespace == f.Namespace) && (each.selector == 0 || each.selector == selector)
		if holds && each.to == version && s.log.covers(each.from) {
			return each.span, true
		}
	}
	return span{}, false
}

// Narrow returns a copy with only what a filter picks.
func (s *Snapshot) Narrow(f *Filter) *Snapshot {
	narrow := *s
	narrow.Objects, narrow.size = nil, 0
	for _, o := range s.Objects {
		if f.Matches(o) {
			narrow.Objects, narrow.size = append(narrow.Objects, o), narrow.size+o.Size()
		}
	}
	return &narrow
}
