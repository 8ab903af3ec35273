package lister

import (
	"slices"

	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/source"
)

// Readable returns a running stream that holds all that a request asks for, or nil. It starts none.
func (l *Lister) Readable(r *registry.Request) *stream.Stream {
	return mostLive(l.streams.Running(r))
}

// MayHold reports whether any readable stream could hold the object that a request names. It looks at no object.
func (l *Lister) MayHold(r *registry.Request) bool {
	return l.Readable(r) != nil || mostLive(l.streams.Selections(r)) != nil
}

// Holder returns the stream to Get from, or nil. One that holds only a selection will do if the object is in it.
func (l *Lister) Holder(r *registry.Request) *stream.Stream {
	whole := l.Readable(r)
	if whole != nil && whole.View().Live() {
		return whole
	}
	holders := slices.DeleteFunc(l.streams.Selections(r), func(s *stream.Stream) bool {
		_, err := find(s.View(), r)
		return err != nil
	})
	if whole != nil {
		holders = slices.Insert(holders, 0, whole)
	}
	return mostLive(holders)
}

// mostLive returns the first stream that is live, or else the first that has old data, or nil.
func mostLive(streams []*stream.Stream) *stream.Stream {
	var outOfContact *stream.Stream
	for _, s := range streams {
		switch v := s.View(); {
		case v.Err() != nil || v.MayLag():
		case v.Live():
			return s
		case outOfContact == nil:
			outOfContact = s
		}
	}
	return outOfContact
}

// Get returns a page with the one object that the request's selector names, from its Holder.
// Every error is a source.Miss. That includes an object that isn't held: only the cluster says 404.
func (l *Lister) Get(s *stream.Stream, r *registry.Request) (*Page, error) {
	// Under a kcp wildcard, names repeat.
	if l.streams.IsWildcard(r.Collection) {
		return nil, source.Miss(source.SingleObject)
	}
	s.Want()
	v := s.View()
	snapshot, err := find(v, r)
	if err != nil {
		return nil, err
	}
	return listing{Request: r, view: v}.page(snapshot, snapshot.Objects), nil
}

// find returns a snapshot of just the object that a request names.
func find(v stream.View, r *registry.Request) (*store.Snapshot, error) {
	if err := v.Err(); err != nil {
		return nil, err
	}
	if v.MayLag() {
		return nil, source.Miss(source.NotCurrent)
	}
	snapshot := v.Store.Snapshot(store.NewFilter(r.Namespace, r.Selector))
	switch {
	case snapshot == nil:
		return nil, source.Miss(source.StreamDown)
	case snapshot.Midway && r.ResourceVersion != "0":
		return nil, source.Miss(source.NotCurrent)
	// A path without a namespace names no object that has one.
	case len(snapshot.Objects) != 1 || snapshot.Objects[0].Namespace != r.Namespace:
		return nil, source.Miss(source.NotHeld)
	default:
		return snapshot, nil
	}
}
