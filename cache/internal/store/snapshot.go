package store

import (
	"cmp"
	"time"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Filter is what one consumer asks for.
type Filter struct {
	// Namespace, Name and Node are "" unless the path or the selector allows only one.
	Namespace, Name, Node string
	// Namespaces is nil unless only some are asked for.
	Namespaces *query.Namespaces
	Selector   query.Selector
	Bookmarks  bool
	// ListedAt is the version of a list that the consumer has been given, and so has every change of.
	ListedAt uint64
	// Connection is the same for consumers that share one.
	Connection string
	// passed has the versions after from, up to and with to, of objects that came and went before the consumer began.
	passed span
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
	return (f.Namespace == "" || f.Namespace == o.Namespace) && f.Namespaces.Has(o.Namespace) && f.Selector.Matches(o)
}

// holds reports whether the consumer has, or is to have, this version of an object. That may be nil.
func (f *Filter) holds(o *wire.Object) bool {
	return o != nil && (o.Version <= f.passed.from || o.Version > f.passed.to) && f.Matches(o)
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

	// These are for Hold.
	pins       *pins
	mark, size int64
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
	empty := Snapshot{Type: s.typ, Version: s.head, Arrived: s.arrived, Midway: s.midway, pins: s.pins, mark: s.log.taken}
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
		snapshot.size += o.Size()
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
