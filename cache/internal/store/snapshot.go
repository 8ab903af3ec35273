package store

import (
	"cmp"
	"fmt"
	"time"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Filter is what one consumer asks for.
type Filter struct {
	// Namespace, Name and Node are "" unless the path or the selector allows only one.
	Namespace, Name, Node string
	Selector              query.Selector
	Bookmarks             bool
	// ListedAt is the version of a list that the consumer has been given, and so has every change of.
	ListedAt uint64
	// Connection is the same for consumers that share one.
	Connection string
}

// NewFilter picks what a selector does, in the namespace of a request's path.
func NewFilter(namespace string, selector query.Selector) *Filter {
	return &Filter{
		Namespace: cmp.Or(namespace, selector.Pinned(query.NamespaceField)),
		Name:      selector.Pinned(query.NameField), Node: selector.Pinned(query.NodeField), Selector: selector,
	}
}

// Matches reports whether the consumer asks for the object.
func (f *Filter) Matches(o *wire.Object) bool {
	return (f.Namespace == "" || f.Namespace == o.Namespace) && f.Selector.Matches(o)
}

// Snapshot is objects at one version, in storage order.
type Snapshot struct {
	Type    *wire.Type
	Version uint64
	// Arrived is when the newest of its facts reached the proxy.
	Arrived time.Time
	Objects []*wire.Object
	// Midway is set if more deletions of this version may be to come. A consumer
	// that took the snapshot and watched from its version would never hear of them.
	Midway bool
}

// frozen is a store's objects at one moment. Freezing takes constant
// time, so no consumer's selector scans under the store's lock.
type frozen struct {
	Snapshot
	objects       objects
	clusterScoped bool
}

// freezeLocked needs the write lock, since a clone changes its original.
func (s *Store) freezeLocked() *frozen {
	if s.ended != nil {
		return nil
	}
	empty := Snapshot{Type: s.typ, Version: s.head, Arrived: s.arrived, Midway: s.midway}
	return &frozen{empty, s.objects.clone(), s.opts.ClusterScoped}
}

// freeze returns nil if the store has ended.
func (s *Store) freeze() *frozen {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.freezeLocked()
}

func (z *frozen) snapshot(f *Filter) *Snapshot {
	snapshot := z.Snapshot
	z.objects.scan(f, z.clusterScoped, func(o *wire.Object) bool {
		snapshot.Objects = append(snapshot.Objects, o)
		return true
	})
	return &snapshot
}

// Snapshot returns the objects that the filter matches, or nil if the store has ended.
func (s *Store) Snapshot(f *Filter) *Snapshot {
	state := s.freeze()
	if state == nil {
		return nil
	}
	return state.snapshot(f)
}

// Exceeds reports whether the objects that the filter matches come to more than size.
func (s *Store) Exceeds(f *Filter, size int64) bool {
	state := s.freeze()
	if state == nil {
		return false
	}
	state.objects.scan(f, state.clusterScoped, func(o *wire.Object) bool {
		size -= o.Size()
		return size >= 0
	})
	return size < 0
}

// Compare checks a snapshot of the whole store against a list, whose items may be metadata alone.
func (s *Store) Compare(snapshot *Snapshot, list *wire.List) error {
	held := make(map[string]*wire.Object, len(snapshot.Objects))
	for _, o := range snapshot.Objects {
		held[o.Key] = o
	}
	for _, o := range list.Items {
		ours := held[o.Key]
		if ours == nil || ours.UID != o.UID || ours.Version != o.Version {
			return fmt.Errorf("%w: %q is not as we hold it", ErrDrift, o.Key)
		}
		if list.Type.Format == snapshot.Type.Format && !ours.SameContent(o) {
			return ErrContent
		}
		delete(held, o.Key)
	}

	// The snapshot may have been taken between deletions that share its version.
	s.mu.RLock()
	defer s.mu.RUnlock()
	for position := s.log.locate(snapshot.Version); position < s.log.end() && s.log.at(position).version == snapshot.Version; position++ {
		if e := s.log.at(position); e.new == nil {
			delete(held, e.old.Key)
		}
	}
	for key := range held {
		return fmt.Errorf("%w: %q is gone", ErrDrift, key)
	}
	return nil
}
